"""`ctk cancel --task`: ends some tasks of a sweep, and leaves the others alone."""

from __future__ import annotations

import time
from collections.abc import Iterable

from ctk.clusters import slurm
from ctk.clusters.cluster import Cluster
from ctk.clusters.schedulers.base import Scheduler
from ctk.common import messages, userfiles
from ctk.common.errors import CtkError, UsageError
from ctk.runs.model import Run
from ctk.runs.pace import Backoff
from ctk.runs.records import RunRecord
from ctk.runs.state import status


def cancel(
    record: RunRecord, wanted: int | str | Iterable[int], scheduler: Scheduler, seconds: float
) -> Run:
    """Cancel them, and wait for at most `seconds` until they have ended."""
    numbers = _numbers(record.run, wanted)
    if not (active := _active_among(record.run, numbers)):
        messages.say(f"{_named(numbers).capitalize()} of run {record.run.id} had already ended.")
        return record.run
    jobs = _jobs_to_end(record.run, set(active))
    scheduler.cancel_tasks(record.run_folder, record.run.job_id, active, jobs)

    cluster, pauses = Cluster(record.run.cluster), Backoff(1, 15, factor=1.5)
    end = time.monotonic() + seconds
    with messages.step(f"Cancelling {_named(active)} of run {record.run.id}"):
        while True:
            status.refresh([record], cluster)
            if not (active := _active_among(record.run, active)):
                return record.run
            if time.monotonic() >= end:
                raise CtkError(
                    f"{_named(active)} of run {record.run.id} did not end within {seconds:g} s.",
                    f"The request stands. `ctk status {record.run.id}` shows when it is done.",
                )
            time.sleep(pauses.next_pause())


def _numbers(run: Run, wanted: int | str | Iterable[int]) -> list[int]:
    if not run.tasks:
        raise UsageError(f"run {run.id} is no sweep, so it has no tasks.", "Leave out --task.")
    text = str(wanted) if isinstance(wanted, int | str) else ",".join(map(str, wanted))
    try:
        numbers = slurm.parse_array(text)
    except UsageError:
        cause = f"--task takes numbers, such as 3 or 3,8-15, not '{userfiles.excerpt(text)}'."
        raise UsageError(cause) from None
    known = {task.index for task in run.tasks}
    if unknown := [number for number in numbers if number not in known]:
        raise UsageError(
            f"run {run.id} has no {_named(unknown)}, so nothing was cancelled.",
            f"It has {_named(sorted(known))}.",
        )
    return numbers


def _active_among(run: Run, numbers: list[int]) -> list[int]:
    chosen = set(numbers)
    return [task.index for task in run.tasks if task.index in chosen and task.is_active]


def _jobs_to_end(run: Run, cancelled: set[int]) -> list[int]:
    """Those of Slurm's array that have no task left. A pack with others stops the task itself."""
    active = [task for task in run.tasks if task.is_active]
    needed = {task.array_index for task in active if task.index not in cancelled}
    return sorted({task.array_index for task in active} - needed)


def _named(numbers: list[int]) -> str:
    return f"task{'s' if len(numbers) > 1 else ''} {userfiles.excerpt(slurm.format_array(numbers))}"
