"""Finds the run that an earlier try at the same command left unconfirmed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ctk.common import messages
from ctk.common.project import project_key
from ctk.jobs.experiment import Experiment
from ctk.jobs.spec import JobSpec
from ctk.runs import records, sync
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, SubmittedJob
from ctk.runs.state import status

_RECORDS_SEARCHED = 20
# What a job is made of, beside its request. Editing a file changes these.
_CONTENTS = {"code_layers", "config", "file_env", "tasks"}


def find(
    spec: JobSpec, repeats: str | None, *, only_same_contents: bool = False
) -> RunRecord | None:
    """Return the interrupted submission of this request, up to date. It may have a job."""
    if spec.kind == "terminal":  # its job cannot exist before it is confirmed
        return None
    inside = spec.placement.inside
    for record in recent_runs(spec):
        if record.confirmed or record.submission > 1 or record.is_being_submitted:
            continue
        job = record.job_if_known()
        if not job or record.repeats != repeats or not is_same_request(job, spec):
            continue
        if record.run.allocation != (inside and inside.folder.run_id):
            continue
        if only_same_contents and not has_same_contents(job, spec):
            continue
        if record.settled:
            sync.check(record)
        status.refresh([record], spec.cluster)
        if record.confirmed:  # another laptop has found the run, and resumed it
            continue
        # A batch job that has ended is still the answer to this request. A server is not.
        has_ended = record.run.job_id and not record.run.is_active
        if has_ended and (record.run.state == "cancelled" or spec.kind != "batch"):
            record.confirm()
        else:
            return record
    return None


def has_resumed(record: RunRecord) -> bool:
    """Whether an interrupted `ctk resume` queued a job that the user has not cancelled since."""
    has_job = record.run.job_id is not None and record.run.state != "cancelled"
    return has_job and record.submission > 1 and not record.confirmed


def answer(record: RunRecord, spec: JobSpec | None) -> Run:
    """Give the user the job that the interrupted command had queued."""
    run, job = record.run, record.job_if_known()
    messages.say(
        f"The interrupted command had already queued run {run.id}, as job {run.job_id} on "
        f"{run.cluster}. It is {run.state}, and is not queued again."
    )
    if spec and job and not has_same_contents(job, spec):
        first_step = f"`ctk cancel {run.id}`, then run" if run.is_active else "Run"
        messages.warn(
            "that job does not have the changes that you made since.\n"
            f"{first_step} the same command once more for a job that has them."
        )
    record.confirm()
    return run


def recent_runs(spec: JobSpec) -> Iterator[RunRecord]:
    """The latest runs that this machine started in the project and on the cluster."""
    key = project_key(spec.experiment.project_root)
    entries = (entry for entry in records.entries() if entry.project == key)
    for entry in itertools.islice(entries, _RECORDS_SEARCHED):
        if (record := entry.load()) and record.is_own and record.run.cluster == spec.cluster.name:
            yield record


def is_same_request(job: SubmittedJob, spec: JobSpec) -> bool:
    """Whether the user typed the same, whatever the files held."""
    return _request(job.experiment) == _request(spec.experiment)


def has_same_contents(job: SubmittedJob, spec: JobSpec) -> bool:
    then, now = job.experiment, spec.experiment
    return (
        then.model_dump(include=_CONTENTS) == now.model_dump(include=_CONTENTS)
        and then.image.digest == spec.image.digest
        and job.datasets == spec.placement.datasets
    )


def _request(experiment: Experiment) -> object:
    request = experiment.model_dump(mode="json", include={"command", "workdir", "flags"})
    request["flags"].pop("follow", None)
    origin = experiment.origin
    start = origin and origin.start_of(None)
    if isinstance(after := request["flags"].get("after"), str):  # from before it could be repeated
        request["flags"]["after"] = [after]
    return request, origin and (origin.id, start and start.task)
