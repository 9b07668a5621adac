"""`ctk cancel --task`: ends some tasks of a sweep, and leaves the others alone."""

from __future__ import annotations

import time

from ctk.clusters.cluster import Cluster
from ctk.clusters.schedulers.base import Scheduler
from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.runs.following.pace import Backoff
from ctk.runs.model import Run
from ctk.runs.records import RunRecord
from ctk.runs.state import status
from ctk.runs.task_numbers import Tasks, named, parse


def cancel(record: RunRecord, wanted: Tasks, scheduler: Scheduler, seconds: float) -> Run:
    """Cancel them, and wait for at most `seconds` until they have ended."""
    numbers = parse(record.run, wanted)
    if not (active := _active_among(record.run, numbers)):
        messages.say(f"{named(numbers).capitalize()} of run {record.run.id} had already ended.")
        return record.run
    jobs = _jobs_to_end(record.run, set(active))
    scheduler.cancel_tasks(record.run_folder, record.run.job_id, active, jobs)

    cluster, pauses = Cluster(record.run.cluster), Backoff(1, 15, factor=1.5)
    end = time.monotonic() + seconds
    with messages.step(f"Cancelling {named(active)} of run {record.run.id}"):
        while True:
            status.refresh([record], cluster)
            if not (active := _active_among(record.run, active)):
                return record.run
            if time.monotonic() >= end:
                raise CtkError(
                    f"{named(active)} of run {record.run.id} did not end within {seconds:g} s.",
                    f"The request stands. `ctk status {record.run.id}` shows when it is done.",
                )
            time.sleep(pauses.next_pause())


def _active_among(run: Run, numbers: list[int]) -> list[int]:
    chosen = set(numbers)
    return [task.index for task in run.tasks if task.index in chosen and task.is_active]


def _jobs_to_end(run: Run, cancelled: set[int]) -> list[int]:
    """Those of Slurm's array that have no task left. A pack with others stops the task itself."""
    active = [task for task in run.tasks if task.is_active]
    needed = {task.array_index for task in active if task.index not in cancelled}
    return sorted({task.array_index for task in active} - needed)
