"""Names the step of a pipeline that a run waits for, or that it has ended with."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ctk.runs import records
from ctk.runs.model import Run
from ctk.runs.records import RunRecord
from ctk.runs.state.evidence import Evidence

_EARLIER_STEP = "an earlier step, run"
_ENDINGS = {"failed": "failed", "cancelled": "was cancelled"}


def explain(record: RunRecord, evidence: Evidence, refresh: Callable[[RunRecord], None]) -> None:
    """Slurm cancels such a run with no word of which job failed, and soon forgets it altogether."""
    run = record.run
    if not record.waits_for or evidence.was_cancelled or _has_started(record):
        return
    reasons = {report.reason for report in evidence.reports.values()}
    if run.state == "pending" and reasons == {"Dependency"}:
        titles = [_title(step.run) for step in _steps(record) if step.run.state != "completed"]
        if titles:
            run.reason = f"it waits for run {' and run '.join(titles)} to complete"
    elif run.state in ("cancelled", "unknown") and evidence.has_folder:
        for step in _steps(record):
            if reason := _failure(step, record.waits_for[step.run.id], refresh):
                _end(record, reason, step.run)
                return


def has_ended_with_one(run: Run) -> bool:
    return (run.reason or "").startswith(_EARLIER_STEP)


def _has_started(record: RunRecord) -> bool:
    before = record.earlier_attempts
    return any(part.attempts > before.get(index or 0, 0) for index, part in record.run.parts)


def _steps(record: RunRecord) -> Iterator[RunRecord]:
    entries = (entry for entry in records.entries()[::-1] if entry.run_id in record.waits_for)
    return filter(None, map(records.Entry.load, entries))


def _failure(step: RunRecord, job_id: str, refresh: Callable[[RunRecord], None]) -> str | None:
    """Say how the step's job ended, if that is why the steps after it can never start."""
    if job_id not in step.earlier_jobs:
        refresh(step)
    title = f"{_EARLIER_STEP} {_title(step.run)},"
    if job_id in step.earlier_jobs:
        return f"{title} did not complete, and has been resumed since"
    if has_ended_with_one(step.run):
        return step.run.reason
    for index, part in step.run.parts:
        if part.is_active or part.state == "completed":
            continue
        ending = _ENDINGS.get(part.state, "did not complete")
        task = "" if index is None else f" in task {index}"
        return f"{title} {ending}{task}" + ("" if part.state == "cancelled" else f": {part.reason}")
    return None


def _end(record: RunRecord, reason: str, step: Run) -> None:
    run = record.run
    for part in (run, *(task for task in run.tasks if task.job_id == run.job_id)):
        part.state, part.reason, part.error = "cancelled", reason, None
        part.next_step = (
            f"See `ctk status {step.id}`. Once that run is resumed, "
            f"`ctk resume {run.id}` queues this one after it."
        )
    record.settled = True


def _title(run: Run) -> str:
    return f"{run.id} ({run.name})"
