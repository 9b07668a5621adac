"""Finds the runs that the user means, on this machine or else on the clusters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ctk.clusters import profile as profiles
from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project, project_key
from ctk.runs import projects, records, sync
from ctk.runs.model import Run
from ctk.runs.records import Entry, RunRecord, RunRef, SubmittedJob

_CHOICES_SHOWN = 10


def find(ref: RunRef, *, find_others: bool = False) -> RunRecord:
    """Like `find_cached`, but an ended run is checked: another laptop may have resumed it.

    With `find_others`, the same call to its cluster brings the records of other laptops' runs.
    """
    record = find_cached(ref)
    if record.run.cluster not in profiles.names_with_local():
        sync.all_clusters(is_needed=not record.settled)  # its cluster may have a new name
        record = find_cached(record.run)
    if record.settled or find_others:
        sync.check(record, find_others=find_others)
    return record


def find_cached(ref: RunRef) -> RunRecord:
    """Find a run by id, by a unique start of one, or by Slurm job id. None is the latest."""
    if ref is None:
        return _latest(Project.find().root)
    text = ref.id if isinstance(ref, Run) else str(ref).strip()
    if not (found := _matching(text)):
        sync.all_clusters(is_needed=True)
        found = _matching(text)
    if not found:
        named = (entry for entry in records.entries() if entry.run_id.startswith(text or "-"))
        missing = UsageError(f"there is no run '{text}'.", "`ctk status --all` lists them.")
        raise next(filter(None, map(Entry.damage, named)), missing)
    if len(found) > 1:
        choices = ", ".join(f"{record.run.id} (on {record.run.cluster})" for record in found)
        raise UsageError(f"'{text}' could be {choices}.", "Give more of the run's id.")
    return found[0]


def job_of(record: RunRecord) -> SubmittedJob:
    """What was submitted. If this machine's copy is lost or damaged, it takes the cluster's."""
    try:
        return record.job()
    except stored.Unreadable:
        sync.renew([record], Cluster(record.run.cluster))
        return record.job()


def readable(entries: Sequence[Entry]) -> Iterator[RunRecord]:
    """Load these records, and name those that are damaged."""
    for entry in entries:
        if record := entry.load():
            yield record
        elif error := entry.damage():
            messages.warn(f"skipping a run: {error.cause}")


def _latest(root: Path) -> RunRecord:
    """A run that this machine started comes first, so that two laptops cannot confuse a script."""
    key = project_key(root)
    started_here = (entry for entry in records.entries() if entry.project == key)
    if latest := _first_own(started_here) or _first_own(projects.entries_of(root)):
        return latest
    sync.all_clusters(is_needed=True)
    if latest := next(readable(projects.entries_of(root)), None):
        return latest
    raise CtkError(f"{root} has no runs yet.", "`ctk status --all` lists every project's.")


def _first_own(entries: Iterable[Entry]) -> RunRecord | None:
    for entry in entries:
        record = entry.load()
        if not record and entry.damage():  # to pass over it would choose a run that was not meant
            record = find_cached(entry.run_id)
        if record and record.is_own:
            return record
    return None


def _matching(text: str) -> list[RunRecord]:
    if text.isdigit():
        # A run in a held allocation has only the allocation's job id.
        with_own_job = (record for record in records.newest_first() if not record.run.allocation)
        found = [r for r in with_own_job if text in (r.run.job_id, *r.earlier_jobs)]
        return list({record.run.cluster: record for record in reversed(found)}.values())
    named = [entry for entry in records.entries() if entry.run_id.startswith(text or "-")]
    return list(filter(None, map(Entry.load, named[:_CHOICES_SHOWN])))
