"""Brings records up to date, with one call to each cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import messages
from ctk.common.api import public
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.runs import records
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.state import evidence, outcome

_REMOVE_SECRETS = script(__file__, "remove_secrets")
_RECENT = 6


@public()
def status(run: RunRef = None) -> Run:
    """A run's present state. By default, the run is the project's latest."""
    record = records.find(run)
    if not record.settled:
        refresh([record], Cluster(record.run.cluster))
    return record.run


@public()
def list_runs(project: str | Path | None = None) -> list[Run]:
    """The runs of the project in this folder, or of all projects, newest first."""
    found = list(records.newest_first(Path(project).resolve() if project else None))
    refresh_all(found)
    return [record.run for record in found]


def recent() -> list[Run]:
    """The project's latest run, then the few before it and any others that are unfinished."""
    latest = records.find(None)
    found = enumerate(records.newest_first(Project.find().root))
    shown = [record for age, record in found if age < _RECENT or record.run.is_active] or [latest]
    refresh_all(shown)
    return [record.run for record in shown]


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


def refresh(group: Sequence[RunRecord], cluster: Cluster) -> None:
    group = [record for record in group if not record.settled]
    if not group:
        return
    gathered = evidence.gather(cluster, [record.run for record in group])
    for record in group:
        found = gathered[record.run.id]
        with record.claim() as claimed:
            on_disk = record.reload()
            is_being_submitted = not claimed and not record.confirmed
            if is_being_submitted or _submission_of(on_disk) != _submission_of(record):
                continue  # the cluster's answer may be older than what another ctk did
            outcome.update(record, found, cluster.scheduler)
            record.runner_pid = on_disk.runner_pid
            if claimed:
                if record.settled and found.has_secrets:
                    cluster.host.call(_REMOVE_SECRETS, record.run_folder.secrets)
                record.save_commands(found.of_task(evidence.first_task(record.run)).commands())
                record.save()
        _remember_driver(record, cluster)


def _submission_of(record: RunRecord) -> tuple[int, bool]:
    return record.submission, record.confirmed


def _remember_driver(record: RunRecord, cluster: Cluster) -> None:
    attempts = [attempt for part in (record.run, *record.run.tasks) for attempt in part.history]
    driver = next((attempt.driver for attempt in reversed(attempts) if attempt.driver), None)
    if driver and cluster.facts:
        kind = record.job().resources.gpu_type or ""
        if cluster.facts.drivers.get(kind) != driver:
            cluster.facts.drivers[kind] = driver
            cluster.save_facts()
