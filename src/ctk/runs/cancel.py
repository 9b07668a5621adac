"""`ctk cancel`."""

from __future__ import annotations

from ctk.clusters.cluster import Cluster
from ctk.clusters.schedulers.allocation import AllocationScheduler
from ctk.common import messages
from ctk.common.api import public
from ctk.runs import cancel_tasks, dropping, lookup
from ctk.runs.following.log_reader import Filter
from ctk.runs.following.waiting import watch
from ctk.runs.model import Run
from ctk.runs.records import RunRef
from ctk.runs.state import status
from ctk.runs.task_numbers import Tasks

_SECONDS_TO_CANCEL = 120


@public()
def cancel(run: RunRef = None, *, task: Tasks | None = None) -> Run:
    """Cancel a run, and wait until it has ended. Its outputs stay.

    `task` picks tasks of a sweep, and the others go on: a number, several, or text like "3,8-15".
    """
    record = status.current(_the_active_one(run))
    if not record.run.is_active:
        messages.say(f"Run {record.run.id} had already ended.")
        return record.run
    cluster = Cluster(record.run.cluster)
    scheduler = AllocationScheduler(cluster.host) if record.run.allocation else cluster.scheduler
    if task is not None:
        return cancel_tasks.cancel(record, task, scheduler, _SECONDS_TO_CANCEL)
    scheduler.cancel(record.run_folder, record.run.job_id)
    with messages.step(f"Cancelling run {record.run.id}"):
        ended = watch(record, Filter(), None, _SECONDS_TO_CANCEL)
    dropping.catch_up()
    return ended


def _the_active_one(run: RunRef) -> Run:
    """Of several runs with one name, only the one that has not ended can be meant."""
    found = lookup.namesakes(run)
    if len(found) > 1:
        status.refresh_all(found)
    return lookup.only_one([record for record in found if not record.settled] or found[:1])
