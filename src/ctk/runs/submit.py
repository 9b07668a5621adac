"""The one way to start a run. It queues a job exactly once, whatever is lost on the way.

The run's record is saved before its job can be queued, and is `confirmed` afterwards. So the same
command finds the record of an interrupted submission, and finishes that one.
"""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, Unreachable, UsageError
from ctk.common.project import project_key
from ctk.jobs.folder import RunFolder
from ctk.jobs.spec import JobSpec
from ctk.runs import log_reader, records
from ctk.runs.model import Run, Task
from ctk.runs.records import RunRecord
from ctk.runs.state import status
from ctk.runs.submission import Refused, Submission

_RECORDS_SEARCHED = 20  # for an interrupted submission


def submit(spec: JobSpec, *, after: str | None = None, resuming: RunRecord | None = None) -> Run:
    """Put the job's folder on its cluster, and queue or start the job.

    `after` names a run that has to complete first. With `resuming`, the job continues that run.
    """
    wait_for = _job_to_wait_for(after, spec.cluster) if after else None
    claim = _claim_ended_run(resuming, spec) if resuming else _claim_new_run(spec)
    with claim as record:
        job_id = _send(Submission(spec, record, wait_for), record)
        record.confirm(job_id, spec.tasks, runner_pid=os.getpid())
    if job_id:
        tasks = f"{len(spec.tasks)} tasks of " if spec.tasks else ""
        messages.say(
            f"Queued run {record.run.id} as job {job_id} on {spec.cluster.name}: "
            f"{tasks}{spec.placement.resources}."
        )
    return record.run if spec.kind == "terminal" else _start(spec, record)


@contextmanager
def _claim_new_run(spec: JobSpec) -> Iterator[RunRecord]:
    """Yield a new record, or that of an interrupted submission of the same request."""
    fingerprint = _fingerprint(spec)
    recent = records.newest_first(spec.experiment.project_root)
    for earlier in itertools.islice(recent, _RECORDS_SEARCHED):
        if _is_interrupted(earlier, spec, fingerprint):
            with earlier.claim() as claimed:
                if claimed and earlier.exists() and not earlier.reload().confirmed:
                    messages.say(f"Finishing the interrupted submission of run {earlier.run.id}.")
                    yield earlier
                    return
    record = _new_record(spec, fingerprint)
    with record.claim():
        yield record


def _is_interrupted(earlier: RunRecord, spec: JobSpec, fingerprint: str) -> bool:
    if earlier.confirmed or earlier.fingerprint != fingerprint:
        return False
    # A batch job that has ended is still the answer to this request. A server or a shell is not.
    return spec.kind == "batch" or not earlier.settled


@contextmanager
def _claim_ended_run(record: RunRecord, spec: JobSpec) -> Iterator[RunRecord]:
    """Yield the record, ready for another submission. If that is refused, it stays as it was."""
    with record.claim() as claimed:
        if not claimed or record.reload() != record:
            raise CtkError(f"another ctk is at work on run {record.run.id}.", "Try again.")
        untouched, job = record.model_copy(deep=True), record.job()
        record.begin_next_submission(spec.tasks)
        try:
            yield record
        except Refused:
            untouched.save()
            record.save_job(job)
            raise


def _new_record(spec: JobSpec, fingerprint: str) -> RunRecord:
    folder, experiment = RunFolder.new(spec.cluster.root), spec.experiment
    run = Run(
        id=folder.run_id,
        name=spec.placement.name,
        cluster=spec.cluster.name,
        folder=str(folder.path),
        submitted_at=datetime.now(timezone.utc),
        tasks=[Task(index=index, parameters=row) for index, row in experiment.tasks.items()],
    )
    return RunRecord(run=run, project=project_key(experiment.project_root), fingerprint=fingerprint)


def _send(submission: Submission, record: RunRecord) -> str | None:
    """Send it. A new run keeps its record only if its job was, or may have been, queued."""
    is_new = not record.exists()
    try:
        return submission.send()
    except BaseException as error:
        if is_new and (isinstance(error, Refused) or not submission.may_be_queued):
            record.discard()
        elif isinstance(error, Unreachable):
            raise Unreachable(
                f"{error.cause}\nWhether run {record.run.id} was queued is not known yet.",
                "Run the same command again: it finds the job, or queues it, but never twice.",
            ) from None
        raise


def _start(spec: JobSpec, record: RunRecord) -> Run:
    """Slurm starts a queued job by itself. On this machine, the job runs now."""
    show = log_reader.show if spec.kind == "batch" else None
    has_ended = spec.cluster.scheduler.start(record.run_folder, spec.tasks, show)
    if not has_ended:
        return record.run
    record.runner_pid = None
    record.save()
    return status.status(record.run)


def _fingerprint(spec: JobSpec) -> str:
    """A digest that is the same when the same command is run again on the same code."""
    experiment = spec.experiment
    request = experiment.model_dump(
        include={"command", "config", "tasks", "code_layers", "workdir"}
    )
    flags = {key: value for key, value in experiment.flags.items() if key != "follow"}
    text = ascii((spec.cluster.name, request, flags, spec.image.digest))
    return hashlib.sha256(text.encode()).hexdigest()


def _job_to_wait_for(after: str, cluster: Cluster) -> str | None:
    """Return None if that run has completed already: Slurm may no longer know its job."""
    earlier = status.status(after)
    if earlier.state == "completed":
        return None
    if not earlier.is_active:
        raise CtkError(
            f"run {earlier.id} ({earlier.name}) is {earlier.state}, "
            "so nothing is started after it.",
            f"`ctk status {earlier.id}` says why.",
        )
    if earlier.cluster != cluster.name or not earlier.job_id:
        raise UsageError(
            f"run {earlier.id} is still {earlier.state} on {earlier.cluster}, and only jobs of one "
            "Slurm cluster can wait for each other.",
            f"Use `ctk wait {earlier.id} && ctk run ...`.",
        )
    return earlier.job_id
