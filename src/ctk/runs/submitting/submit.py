"""The one way to start a run. It queues a job exactly once, whatever is lost on the way.

The run's record is saved before its job can be queued, and is `confirmed` once the user has the
answer. So the same command finds the record of an interrupted submission, and finishes that one.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import Protocol

from ctk.clusters.schedulers import login
from ctk.common import messages, paths, stored
from ctk.common.errors import CtkError, Unreachable
from ctk.common.project import project_key
from ctk.jobs import library, packs
from ctk.jobs.folder import RunFolder
from ctk.jobs.spec import JobSpec
from ctk.runs import dropping, projects
from ctk.runs.following import log_reader
from ctk.runs.model import Run, Task
from ctk.runs.records import RunRecord
from ctk.runs.state import status
from ctk.runs.submitting import chains, interrupted
from ctk.runs.submitting.submission import Submission
from ctk.runs.submitting.submit_call import Refused, Reply


class Sender(Protocol):
    may_be_queued: bool

    def send(self) -> Reply: ...


def submit(
    spec: JobSpec,
    *,
    after: Callable[[], Sequence[str]] = list,
    repeats: str | None = None,
    only_same_contents: bool = False,
) -> Run:
    """Put the job's folder on its cluster, and queue or start the job.

    `after` names the runs that have to complete first. It is called only if a job is to be queued.
    `repeats` is the id of the run that this one is a rerun of.
    With `only_same_contents`, an interrupted submission counts only if it has the same files.
    """
    earlier = interrupted.find(spec, repeats, only_same_contents=only_same_contents)
    if earlier and earlier.run.job_id:
        return interrupted.answer(earlier, spec)
    steps = chains.ids_of(after())
    if earlier:
        messages.say(f"Finishing the interrupted submission of run {earlier.run.id}.")
    record = _new_record(spec, earlier, repeats)
    record.run.after = steps
    return _queue_and_start(spec, record, earlier, steps)


def submit_again(spec: JobSpec, ended: RunRecord, after: Sequence[str] = ()) -> Run:
    """Queue a job that continues a run."""
    record = next_submission(ended, spec.tasks)
    record.run.name = spec.placement.name
    return _queue_and_start(spec, record, ended, after)


def next_submission(ended: RunRecord, tasks: Sequence[int]) -> RunRecord:
    record = ended.model_copy(deep=True, update={"token": _new_token()})
    record.begin_next_submission(tasks)
    return record


def queue(
    sender: Sender, record: RunRecord, before: RunRecord | None, tasks: Sequence[int], what: str
) -> bool:
    """Send the job, in place of `before`. Return False if an earlier call had queued it."""
    with record.submitting():
        if (saved := record.on_disk()) and (not before or saved.version != before.version):
            raise CtkError(f"another ctk is at work on run {record.run.id}.", "Try again.")
        reply = _send(sender, record, before)
        if reply.was_queued_earlier:
            return False
        record.accept(reply.job_id, tasks)
        if login.has_started(reply.job_id):
            messages.say(f"Started run {record.run.id} on the login node of {record.run.cluster}.")
        elif reply.job_id:
            run = record.run
            its_packs = {task.pack for task in run.tasks if task.is_active} - {None}
            in_packs = f" in {len(its_packs)} pack(s)" if its_packs else ""
            count = f"{len(tasks)} tasks{in_packs} of " if tasks else ""
            where = f"in allocation {run.allocation}" if run.allocation else f"as job {run.job_id}"
            messages.say(f"Queued run {run.id} {where} on {run.cluster}: {count}{what}.")
        record.runner_pid = os.getpid()
        with stored.unless_disk_is_full():
            record.confirm()
    return True


def _queue_and_start(
    spec: JobSpec, record: RunRecord, before: RunRecord | None, after: Sequence[str]
) -> Run:
    numbers = packs.numbers(spec.tasks, spec.placement.resources.pack)
    for task in record.run.tasks:
        task.pack = numbers.get(task.index, task.pack)
    submission = Submission(spec, record, after)
    if not queue(submission, record, before, spec.tasks, str(spec.placement.resources)):
        status.refresh([record], spec.cluster)  # which takes the record of that job
        return interrupted.answer(record, spec)
    dropping.plan(spec)
    return record.run if spec.kind == "terminal" else _start(spec, record)


def _new_record(spec: JobSpec, earlier: RunRecord | None, repeats: str | None) -> RunRecord:
    """An interrupted submission keeps its folders, where its job may still appear."""
    experiment, root = spec.experiment, spec.experiment.project_root
    folder = earlier.run_folder if earlier else RunFolder.new(spec.cluster.root)
    run = Run(
        id=folder.run_id,
        name=spec.placement.name,
        cluster=spec.cluster.name,
        folder=str(folder.path),
        submitted_at=earlier.run.submitted_at if earlier else datetime.now(timezone.utc),
        from_run=experiment.origin.id if experiment.origin else None,
        allocation=inside.folder.run_id if (inside := spec.placement.inside) else None,
        tasks=[Task(index=index, parameters=row) for index, row in experiment.tasks.items()],
    )
    return RunRecord(
        run=run,
        project=project_key(root),
        project_inode=root.stat().st_ino if projects.is_here(root) else None,
        machine=paths.machine_id(),
        repeats=repeats,
        is_allocation=spec.kind == "allocation",
        library=library.fingerprint() if spec.kind == "allocation" else "",
        token=_new_token(),
    )


def _new_token() -> str:
    return os.urandom(8).hex()


def _send(sender: Sender, record: RunRecord, before: RunRecord | None) -> Reply:
    """Send it. The record stays changed only if its job was, or may have been, queued."""
    job_before = before and before.job_if_known()
    try:
        return sender.send()
    except BaseException as error:
        is_refused = isinstance(error, Refused)
        if sender.may_be_queued and not is_refused:
            if isinstance(error, Unreachable):
                raise Unreachable(
                    f"{error.cause}\nWhether run {record.run.id} was queued is not known yet.",
                    "Run the same command again: it finds the job, or queues it, but never twice.",
                ) from None
        elif not before or (is_refused and record.submission == 1):
            record.discard()
        else:
            with stored.unless_disk_is_full():
                before.save()
                if job_before:
                    before.save_job(job_before)
        raise


def _start(spec: JobSpec, record: RunRecord) -> Run:
    """Slurm starts a queued job by itself. On this machine, the job runs now."""
    show = log_reader.show if spec.kind == "batch" else None
    has_ended = spec.cluster.scheduler.start(record.run_folder, spec.tasks, show)
    if not has_ended:
        return record.run
    record.runner_pid = None
    record.save()
    status.refresh([record], spec.cluster)
    return record.run
