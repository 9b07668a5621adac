"""Brings records up to date, with one question to each cluster's scheduler."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ctk.builds import runtime
from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored, userfiles
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable
from ctk.common.project import Project
from ctk.runs import dropping, lookup, projects, records, sync
from ctk.runs.model import Run
from ctk.runs.records import Commands, RunRecord, RunRef
from ctk.runs.state import closing, earlier_steps, evidence, live, outcome
from ctk.runs.state.evidence import Evidence

_RECENT = 6


@public()
def status(run: RunRef = None) -> Run:
    """A run's present state. By default, the run is the project's latest."""
    found = current(run).run
    dropping.catch_up()
    return found


def current(run: RunRef) -> RunRecord:
    """Find the run, and bring its record up to date."""
    record = lookup.find(run)
    if not record.settled:
        refresh([record], Cluster(record.run.cluster))
    return record


@public()
def list_runs(project: str | Path | None = None) -> list[Run]:
    """The runs of the project in this folder, or of all projects, newest first."""
    sync.all_clusters()
    root = userfiles.real_path(Path(project)) if project else None
    entries = projects.entries_of(root) if root else records.entries()
    found = list(lookup.readable(entries))
    refresh_all(found)
    dropping.catch_up()
    return [record.run for record in found]


def recent() -> list[Run]:
    """The project's latest run, then a few others and all that are unfinished."""
    latest = lookup.find(None, find_others=True)
    found = enumerate(lookup.readable(projects.entries_of(Project.find().root)))
    others = [record for age, record in found if age < _RECENT or record.run.is_active]
    shown = [latest, *(record for record in others if record.run.id != latest.run.id)]
    refresh_all(shown)
    dropping.catch_up()
    return [record.run for record in shown]


def look_after_secrets(record: RunRecord) -> None:
    """A job that was cancelled in the queue, or whose node died, has left its secrets behind."""
    job = None if record.settled else record.job_if_known()
    if job and job.experiment.options(record.run.cluster).secret:
        with suppress(Unreachable):  # Slurm may be down while the files can be read
            refresh([record], Cluster(record.run.cluster))


def refresh_all(found: Sequence[RunRecord]) -> None:
    """Update records of several clusters. The runs of one that does not answer are unknown."""
    unsettled: dict[str, list[RunRecord]] = defaultdict(list)
    for record in found:
        if not record.settled:
            unsettled[record.run.cluster].append(record)
    for name, group in unsettled.items():
        try:
            refresh(group, Cluster(name))
        except CtkError as error:
            messages.warn(str(error))
            for record in group:
                record.run.state, record.run.reason = "unknown", f"{name} could not be asked"
                for part in (record.run, *record.run.tasks):
                    part.live = None


def refresh(group: Sequence[RunRecord], cluster: Cluster) -> None:
    """Update these records in place, and save them."""
    group = [record for record in group if not record.settled and _catch_up(record)]
    gathered = _gather(group, cluster)
    endings, updated = [], []
    for record in filter(_is_current, group):
        found, had_job = gathered[record.run.id], bool(record.run.job_id)
        outcome.update(record, found, cluster.scheduler)
        earlier_steps.explain(record, found, lambda step: refresh([step], cluster))
        live.update(record, found)
        commands = Commands(by_attempt=found.of_task(evidence.first_task(record.run)).commands())
        # In an allocation, a completed run's own notes are all that Slurm would ever say of it.
        says_it_all = record.run.allocation and record.run.state == "completed"
        must_keep_outcome = record.settled and not says_it_all
        if must_keep_outcome or (found.has_secrets and not record.run.is_active and found.is_quiet):
            endings.append(closing.Ending(record, commands, had_job or record.settled))
        updated.append((record, commands))
    closing.close(endings, cluster)
    for record, commands in updated:
        with stored.unless_disk_is_full():
            _save(record, commands)
        _remember_driver(record, cluster)
        _remember_refusal(record, cluster)


def _gather(group: Sequence[RunRecord], cluster: Cluster) -> dict[str, Evidence]:
    """Where the cluster has another submission than a record describes, renew the record."""
    gathered = evidence.gather(cluster, [record.run for record in group])
    outdated = [
        record
        for record in group
        if gathered[record.run.id].contradicts(record) and _is_current(record)
    ]
    if outdated:
        sync.renew(outdated, cluster)
        gathered |= evidence.gather(cluster, [record.run for record in outdated])
    return gathered


def _catch_up(record: RunRecord) -> bool:
    """Take what another ctk on this machine has submitted. Return False while it is at work."""
    if record.is_being_submitted:
        return False
    if saved := _replacement(record):
        record.become(saved)
    return not record.settled


def _is_current(record: RunRecord) -> bool:
    """If not, the cluster's answer may be older than what another ctk has just done."""
    return not _replacement(record) and not record.is_being_submitted


def _replacement(record: RunRecord) -> RunRecord | None:
    """The saved record, if another ctk has taken a step of a submission since this one was read."""
    saved = record.on_disk()
    if not saved or saved.version == record.version:
        return None
    could_not_be_saved = record.confirmed and saved.submission < record.submission
    return None if could_not_be_saved else saved


def _save(record: RunRecord, commands: Commands) -> None:
    if not record.folder.exists():  # the run has been forgotten
        return
    with record.saving():
        if _is_current(record):
            record.save_commands(commands)
            stored.save(record.folder / records.RUN, record)


def _remember_refusal(record: RunRecord, cluster: Cluster) -> None:
    """Keep further jobs out of the queue, once one has shown that none can start."""
    facts, reasons = cluster.facts, [part.reason or "" for _, part in record.run.parts]
    is_news = facts and record.run.submitted_at.timestamp() > facts.probed_at
    if is_news and any(runtime.FORBIDS_NAMESPACES in reason for reason in reasons):
        runtime.note_refusal(cluster)


def _remember_driver(record: RunRecord, cluster: Cluster) -> None:
    attempts = [attempt for part in (record.run, *record.run.tasks) for attempt in part.history]
    driver = next((attempt.driver for attempt in reversed(attempts) if attempt.driver), None)
    if driver and cluster.facts and (job := record.job_if_known()):
        kind = job.resources.gpu_type or ""
        if cluster.facts.drivers.get(kind) != driver:
            cluster.facts.drivers[kind] = driver
            cluster.save_facts()
