"""`ctk forget`: deletes runs that the user no longer wants, fetched or not."""

from __future__ import annotations

from collections.abc import Callable

from ctk.clusters import profile as profiles
from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable, UsageError
from ctk.maintenance import cleanup
from ctk.maintenance.cleanup import Garbage
from ctk.runs import lookup, records, sync
from ctk.runs.model import Run
from ctk.runs.records import Entry, RunRecord
from ctk.runs.results import fetch
from ctk.runs.state import status
from ctk.runs.submitting import chains


@public()
def forget(
    *runs: Run | str | int, confirm: Callable[[list[Garbage]], bool] | None = None
) -> list[Garbage]:
    """Delete runs that have ended: their folders on the cluster, and their records.

    `confirm` is shown the list first. What was fetched stays, and `gc` then frees their code.
    """
    if not runs or None in runs:
        raise UsageError("name the runs to forget.", "`ctk runs` lists them.")
    chosen = list({item.folder: item for item in map(_find, runs)}.values())
    found = [_describe(record) for record in chosen]
    if confirm and not confirm(found):
        return found

    for record, item in zip(chosen, found, strict=True):
        if isinstance(record, RunRecord) and (cluster := _cluster_of(record)):
            runs_there = [record, *_unfinished_local_runs(cluster)]
            cleanup.remove(cluster, record.run_folder.root, [item], runs_there)
        else:
            item.removed = True
        if item.removed:
            record.discard()
    if kept := [item.path for item in found if not item.removed]:
        raise CtkError(
            f"{', '.join(kept)} could not be removed: a job that waits or runs may be using it.",
            "Wait for that job or cancel it, then try again.",
        )
    return found


def _find(ref: Run | str | int) -> RunRecord | Entry:
    """Of a run whose record is damaged, and which no cluster has, there is only the entry."""
    try:
        return lookup.find(lookup.only_one(lookup.namesakes(ref)))
    except stored.Unreadable:
        start = ref.id if isinstance(ref, Run) else str(ref).strip()
        return next(entry for entry in records.entries() if entry.run_id.startswith(start))


def _unfinished_local_runs(cluster: Cluster) -> list[RunRecord]:
    """On this machine there is no queue that would say which folders are in use."""
    if not cluster.is_local:
        return []
    local = [record for record in records.newest_first() if record.run.cluster == cluster.name]
    status.refresh(local, cluster)
    return [record for record in local if record.run.is_active]


def _cluster_of(record: RunRecord) -> Cluster | None:
    """Return None if its profile was removed. Only the record is left to delete then."""
    name = record.run.cluster
    return Cluster(name) if name in profiles.names_with_local() else None


def _describe(record: RunRecord | Entry) -> Garbage:
    if isinstance(record, Entry):
        return Garbage(path=str(record.folder), size=0, why="damaged record of a run")
    title = f"run {record.run.id} ({record.run.name})"
    if not (cluster := _cluster_of(record)):
        why = f"record of {title}, whose cluster has no profile"
        return Garbage(path=str(record.folder), size=0, why=why)
    sync.renew([record], cluster)
    status.refresh([record], cluster)
    if record.run.is_active:
        raise CtkError(
            f"{title} is still {record.run.state}.", f"`ctk cancel {record.run.id}` ends it."
        )
    why = f"{title}, {record.run.state}"
    readers = [each.run for each in chains.readers_of(record.run)]
    if reader := next((each for each in readers if each.is_active), None):
        raise CtkError(
            f"run {reader.id} ({reader.name}) is {reader.state}, and needs the files of {title}.",
            f"Wait for it, or end it with `ctk cancel {reader.id}`.",
        )
    chains.ended_with(record.run)
    if readers:
        why += f", NEEDED to resume {messages.abbreviated([each.id for each in readers])}"
    if count := _count_unfetched(record, cluster):
        why += f", with {count:,} file(s) NOT FETCHED"
    return cleanup.measure(cluster, {record.run.folder: why})[0]


def _count_unfetched(record: RunRecord, cluster: Cluster) -> int:
    try:
        return len(fetch.unfetched(record, cluster))
    except Unreachable:
        raise
    except CtkError:  # its folder is gone already
        return 0
