"""Finds the runs that the user means, on this machine or else on the clusters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ctk.clusters import profile as profiles
from ctk.clusters.cluster import Cluster
from ctk.common import messages, shell, stored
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
    """Find a run by id, by a unique start of one, by Slurm job id or by name. None is the latest.

    A name may come to mean a newer run, so whoever asks twice passes the run the second time.
    """
    found = find_all(ref)
    if len(found) == 1:
        return found[0]
    # An interrupted `--from NAME` has left a run of that name, and has to mean the same again.
    chosen = max(found, key=lambda each: (each.confirmed or each.submission > 1, each.is_own))
    time = chosen.run.submitted_at.astimezone().strftime("%Y-%m-%d %H:%M")
    messages.say_once(
        f"{len(found)} runs are named '{chosen.run.name}'. Taking {chosen.run.id}, of {time}."
    )
    return chosen


def find_all(ref: RunRef) -> list[RunRecord]:
    """Find the one run that is meant, or else all of the project's with this name, newest first."""
    if ref is None:
        return [_latest(Project.find().root)]
    text = ref.id if isinstance(ref, Run) else str(ref).strip()
    if not (found := _meant_by(text)):
        sync.all_clusters(is_needed=True)
        found = _meant_by(text)
    if not found:
        raise _not_found(text)
    return found


def namesakes(ref: RunRef) -> list[RunRecord]:
    """Like `find_all`, for what cannot be undone: a name is looked for on the clusters too."""
    found = find_all(ref)
    if ref is None or isinstance(ref, Run) or found[0].run.name.strip() != str(ref).strip():
        return found
    sync.all_clusters()
    return find_all(ref)


def is_a_name(text: str) -> bool:
    """Whether this machine knows a run of that name, in any project."""
    return any(record.run.name.strip() == text for record in records.newest_first())


def only_one(found: Sequence[RunRecord]) -> Run:
    """Refuse to choose among runs of one name."""
    if len(found) > 1:
        choices = messages.first_of([record.run.id for record in found], _CHOICES_SHOWN)
        name = found[0].run.name
        raise UsageError(
            f"'{name}' could be {choices}.",
            f"Give the run's id. `ctk runs {shell.quote(name)}` compares them.",
        )
    return found[0].run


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
    raise CtkError(f"{root} has no runs yet.", "`ctk runs --all` lists every project's.")


def _first_own(entries: Iterable[Entry]) -> RunRecord | None:
    for entry in entries:
        record = entry.load()
        if not record and entry.damage():  # to pass over it would choose a run that was not meant
            record = find_cached(entry.run_id)
        if record and record.is_own:
            return record
    return None


def _meant_by(text: str) -> list[RunRecord]:
    by_id = _matching(text)
    is_exact = by_id and (text.isdigit() or by_id[0].run.id == text)
    by_name = [] if is_exact else _named(text)
    if by_name and len(by_id) == 1 and by_id[0].run.name != text:
        raise UsageError(
            f"'{text}' is the name of run {by_name[0].run.id}, "
            f"and the start of the id {by_id[0].run.id}.",
            "Give the whole id of the one that you mean.",
        )
    if not by_name and len(by_id) > 1:
        choices = ", ".join(f"{record.run.id} (on {record.run.cluster})" for record in by_id)
        raise UsageError(f"'{text}' could be {choices}.", "Give more of the run's id.")
    return by_name or by_id


def _named(name: str) -> list[RunRecord]:
    """Only this project's, since most projects have a run that is named "train"."""
    if not is_a_name(name):
        return []  # the start of an id needs no project, whose ctk.toml may be broken
    entries = projects.entries_of(Project.find().root)
    if any(map(Entry.damage, entries)):  # that may be the run which is meant
        sync.all_clusters()
    return [record for record in readable(entries) if record.run.name.strip() == name]


def _not_found(text: str) -> CtkError:
    started = (entry for entry in records.entries() if entry.run_id.startswith(text or "-"))
    if damage := next(filter(None, map(Entry.damage, started)), None):
        return damage
    runs = [record.run for record in records.newest_first()]
    if elsewhere := [run.id for run in runs if run.name.strip() == text]:
        return UsageError(
            f"this project has no run named '{text}'.",
            f"For that of another project, give its id: {messages.abbreviated(elsewhere)}.",
        )
    return UsageError(f"there is no run '{text}'.", "`ctk runs` lists them.")


def _matching(text: str) -> list[RunRecord]:
    if text.isdigit():
        # A run in a held allocation has only the allocation's job id.
        with_own_job = (record for record in records.newest_first() if not record.run.allocation)
        found = [r for r in with_own_job if text in (r.run.job_id, *r.earlier_jobs)]
        return list({record.run.cluster: record for record in reversed(found)}.values())
    named = [entry for entry in records.entries() if entry.run_id.startswith(text or "-")]
    return list(filter(None, map(Entry.load, named[:_CHOICES_SHOWN])))
