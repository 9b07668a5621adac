"""Decides a run's state from the evidence. Unknown is never success."""

from __future__ import annotations

import re
from collections import Counter

from ctk.clusters.schedulers import login
from ctk.clusters.schedulers.base import Scheduler
from ctk.clusters.slurm import State
from ctk.jobs.folder import RunFolder
from ctk.runs.model import Progress, Run
from ctk.runs.records import RunRecord
from ctk.runs.state import diagnosis, metrics
from ctk.runs.state.evidence import Evidence, moment, open_parts

# What slurmstepd writes to the log as it ends a job, which outlives Slurm's memory of it.
_SLURM_END_MESSAGE = re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+(?: DUE TO ([A-Z ]+))?")
_ENDINGS: dict[str, State] = {
    "": "cancelled",
    "TIME LIMIT": "timeout",
    "PREEMPTION": "preempted",
    "NODE FAILURE": "failed",
}
_OUT_OF_MEMORY = re.compile(r"[Dd]etected \d+ oom[-_]kill|[Ee]xceeded job memory limit")
_STOPS: dict[str, State] = {"timeout": "timeout", "preempted": "preempted"}
_WORST_FIRST: tuple[State, ...] = (
    "running",
    "pending",
    "failed",
    "out_of_memory",
    "timeout",
    "preempted",
    "cancelled",
    "unknown",
    "completed",
)


def update(record: RunRecord, evidence: Evidence, scheduler: Scheduler) -> None:
    run = record.run
    if not scheduler.is_local and not run.job_id and not _adopt_job(record, evidence):
        return
    for index, part in open_parts(run):
        _update_part(record, index, part, evidence, scheduler)
    if run.tasks:
        _sum_up(run)
    record.settled = not run.is_active and all(p.state != "unknown" for p in (run, *run.tasks))


def _adopt_job(record: RunRecord, evidence: Evidence) -> bool:
    """Find the job of a submission whose answer never arrived."""
    run = record.run
    new = (job for job in evidence.job_ids(record.submission) if job not in record.earlier_jobs)
    run.job_id = next(new, None)
    for _, part in open_parts(run):
        part.job_id = run.job_id
    if not run.job_id and evidence.is_being_submitted:
        run.state, run.reason, run.next_step = "pending", "it is just being submitted", None
    elif not run.job_id:
        run.state, run.reason = "unknown", "its submission was interrupted, and Slurm has no job"
        run.next_step = "Run the same command again."
    return run.job_id is not None


def _update_part(
    record: RunRecord, index: int | None, part: Progress, evidence: Evidence, scheduler: Scheduler
) -> None:
    """Decide the state of one task, or of a run that is no array."""
    files = evidence.of_task(index)
    part.history = files.history()
    _read_metrics(part, files.metrics())
    part.attempts = part.history[-1].number if part.history else 0
    is_new = _has_started(record, index, part)
    notes = files.notes(part.attempts) if is_new else {}
    log = (
        RunFolder.ATTEMPT_HEADER.split(files.text("log"))[-1] if is_new or not part.history else ""
    )
    report = evidence.report_on(part, notes)
    if report and "final" in notes and report.state in ("pending", "preempted"):
        report = None  # Slurm 24.05 and later go on treating a job as preempted once it has been

    if report:
        state = report.state
    elif login.is_running(notes, evidence.now):
        state = "running"
    elif files.was_cancelled and not notes:
        state = "cancelled"
    elif live := scheduler.state_outside_queue(record.run_folder, notes, record.runner_pid):
        state = live
    else:
        was_cancelled = evidence.was_cancelled or files.was_cancelled
        state = state_from_files(notes, log, was_cancelled=was_cancelled)
    if state == "failed":
        state = _STOPS.get(notes.get("stopped", ""), state)
    if state == "failed" and _OUT_OF_MEMORY.search(log):
        state = "out_of_memory"

    part.state = state
    part.reason = part.next_step = part.error = part.estimated_start = part.exit_code = None
    if state == "pending" and report:
        part.reason, part.next_step = diagnosis.why_pending(report.reason)
        part.estimated_start = moment(report.start)
    elif state == "completed":
        part.exit_code = 0
    elif state == "unknown" and not evidence.has_folder:
        part.reason = f"its folder is no longer on {scheduler.where}"
        part.next_step = f"`ctk forget {record.run.id}` removes it from this list."
    elif not part.is_active:
        part.exit_code = (part.history[-1].exit_code or None) if is_new else None
        facts = {"slurm": f"{report.slurm_state} {report.reason}" if report else "", **notes}
        diagnosis.explain(
            part,
            run_id=record.run.id,
            facts=facts,
            log=log,
            rank_log=files.text("rank_log"),
            record=record,
        )


def _has_started(record: RunRecord, index: int | None, part: Progress) -> bool:
    """Whether the last attempt is of this submission. An earlier one says nothing about it."""
    if not part.history:
        return False
    job_id = part.history[-1].job_id
    if part.job_id and job_id in (part.job_id, *record.earlier_jobs):
        return job_id == part.job_id
    return part.attempts > record.earlier_attempts.get(index or 0, 0)


def _read_metrics(part: Progress, content: bytes | None) -> None:
    part.metrics, part.metrics_error = {}, None
    try:
        part.metrics = {} if content is None else metrics.parse(content)
    except metrics.Unusable as error:
        part.metrics_error = str(error)


def state_from_files(notes: dict[str, str], log: str, *, was_cancelled: bool) -> State:
    if notes.get("exit_code") == "0":
        return "completed"
    for state in _ENDINGS.values():  # Slurm keeps none for a run in an allocation
        if notes.get("ended_by") == state:
            return state
    if "exit_code" in notes and "terminated" not in notes:
        return "failed"
    if message := _SLURM_END_MESSAGE.search(log):
        fallback: State = "cancelled" if was_cancelled else "unknown"
        return _ENDINGS.get((message[1] or "").strip(), fallback)
    return "cancelled" if was_cancelled or ("pid" in notes and "terminated" in notes) else "unknown"


def _sum_up(run: Run) -> None:
    worst = min(run.tasks, key=lambda task: _WORST_FIRST.index(task.state))
    counts = Counter(task.state for task in run.tasks)
    run.state, run.exit_code, run.estimated_start = (
        worst.state,
        worst.exit_code,
        worst.estimated_start,
    )
    run.attempts = max(task.attempts for task in run.tasks)
    run.reason = ", ".join(f"{count} {state}" for state, count in counts.most_common())
    if worst.reason:
        run.reason += f"; task {worst.index}: {worst.reason}"
    broken = (f"task {t.index}: {t.metrics_error}" for t in run.tasks if t.metrics_error)
    run.metrics_error = next(broken, None)
    run.error, run.next_step = worst.error, worst.next_step
    if not run.is_active and run.state != "completed":
        again = f"`ctk rerun --failed {run.id}` repeats the tasks that did not complete."
        run.next_step = f"{run.next_step or ''}\n{again}".strip()
