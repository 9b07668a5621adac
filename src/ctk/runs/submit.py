"""Hands a planned job to Slurm exactly once, whatever is lost on the way."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import PurePosixPath
from typing import IO, Literal

from ctk.builds import api as images
from ctk.clusters.host import read_reply, script
from ctk.common import messages, process
from ctk.common.errors import CtkError, Unreachable, UsageError
from ctk.common.project import project_key
from ctk.jobs import datasets, environment, render, snapshot
from ctk.jobs.spec import JobSpec
from ctk.runs import records
from ctk.runs.experiment import Job
from ctk.runs.model import Run, Task
from ctk.runs.plan import Plan
from ctk.runs.records import RunRecord

_SUBMIT = script(__file__, "submit", login=True)
_TRIES = 3

Mode = Literal["check", "prepare", "submit"]


class Refused(CtkError):
    """The job was certainly not submitted."""


def submit(plan: Plan, *, after: str | None = None) -> Run:
    """Queue a new run, or finish queueing the same one if that was interrupted."""
    dependency = _job_to_wait_for(after, plan.cluster.name) if after else None
    fingerprint = _fingerprint(plan)
    for earlier in _interrupted(plan, fingerprint):
        with earlier.claim() as claimed:
            if claimed and not earlier.reload().confirmed:
                messages.say(f"Finishing the interrupted submission of run {earlier.run.id}.")
                return hand_over(plan.for_run(earlier.run.id), earlier, dependency)
    record = new_record(plan)
    record.fingerprint = fingerprint
    with record.claim():
        run = hand_over(plan, record, dependency)
    return run_if_local(plan, record) or run


def new_record(plan: Plan) -> RunRecord:
    spec, experiment = plan.spec, plan.experiment
    run = Run(
        id=spec.run_id,
        name=spec.name,
        cluster=plan.cluster.name,
        folder=str(spec.folder),
        submitted_at=datetime.now(timezone.utc),
        tasks=[Task(index=index, parameters=row) for index, row in experiment.tasks.items()],
    )
    return RunRecord(run=run, project=project_key(experiment.project_root))


def run_if_local(plan: Plan, record: RunRecord) -> Run | None:
    if not plan.cluster.is_local:
        return None
    from ctk.runs import local

    return local.execute(record, list(plan.spec.task_commands))


def hand_over(
    plan: Plan,
    record: RunRecord,
    dependency: str | None = None,
    *,
    extra_files: Mapping[str, str] | None = None,
    extra_secrets: Mapping[str, str] | None = None,
) -> Run:
    """Put the run's folder on the cluster and submit it. The caller holds the record's claim."""
    spec, cluster = plan.completed_spec(), plan.cluster
    batch = render.render(spec).batch
    files = {"job.sh": batch, **(extra_files or {})}
    if secrets := {**environment.read_secrets(plan.options.secret), **(extra_secrets or {})}:
        files["secrets"] = "".join(f"{name}={value}\0" for name, value in secrets.items())
    job = Job(
        experiment=plan.experiment,
        launcher=spec.launcher,
        resources=spec.resources,
        datasets=spec.datasets,
        script=batch,
    )
    is_new = not (record.folder / "run.json").exists()
    errand = _Errand(plan, spec, record, files, dependency)
    try:
        job_id = errand.carry_out(job)
    except BaseException as error:
        if is_new and (isinstance(error, Refused) or not errand.may_have_submitted):
            record.discard()
        elif isinstance(error, Unreachable):
            raise Unreachable(
                f"{error.cause}\nWhether run {spec.run_id} was queued is not known yet.",
                "Run the same command again: it finds the job, or queues it, but never twice.",
            ) from None
        raise

    record.confirmed, record.run.job_id = True, job_id
    record.runner_pid = os.getpid() if cluster.is_local else None
    for task in record.run.tasks:
        if task.index in spec.task_commands:
            task.job_id = job_id
    record.save()
    if job_id:
        tasks = f"{len(spec.task_commands)} tasks of " if spec.task_commands else ""
        messages.say(
            f"Queued run {spec.run_id} as job {job_id} on {cluster.name}: {tasks}{spec.resources}."
        )
    return record.run


class _Errand:
    """The trips to the cluster. When the image and the code are known to be there, it is one."""

    def __init__(
        self,
        plan: Plan,
        spec: JobSpec,
        record: RunRecord,
        files: dict[str, str],
        dependency: str | None,
    ) -> None:
        self._plan, self._cluster, self._spec = plan, plan.cluster, spec
        self._record, self._files, self._dependency = record, files, dependency
        self.may_have_submitted = False

    def carry_out(self, job: Job) -> str | None:
        cluster, spec, image = self._cluster, self._spec, job.experiment.image
        assert image
        if not cluster.is_local and not cluster.believed_to_have(spec.image):
            self._call("check")  # so that a long upload is not followed by a refusal
        datasets.upload(spec.datasets, cluster)

        for _ in range(_TRIES):
            if not cluster.is_local and not cluster.believed_to_have(spec.image):
                images.send(image, cluster)
            cluster.host.connect()
            self._record.save_job(job)
            self._record.save()
            self.may_have_submitted = True
            reply = self._call("submit" if spec.uses_slurm and not spec.interactive else "prepare")
            missing = [PurePosixPath(path) for path in reply.get("missing", [])]
            for path in (spec.image, *spec.layer_paths):
                cluster.remember(path, present=path not in missing)
            if not missing:
                return reply.get("job_id", [None])[0]
            self.may_have_submitted = False
            if spec.image in missing:
                messages.say(f"The image is gone from {cluster.name}, or was changed there.")
        raise Refused(f"{missing[0]} keeps disappearing from {cluster.name}.")

    def _call(self, mode: Mode) -> dict[str, list[str]]:
        spec, record = self._spec, self._record
        needs = [("code", path, "") for path in spec.layer_paths if mode != "check"]
        if mode != "check" and spec.uses_slurm:
            needs.append(("image", spec.image, ""))
        demands: list[tuple[str, object, str]] = [*needs]
        for dataset in spec.datasets:
            if mode != "check" or not dataset.uploaded_from:
                demands.append(("path", dataset.path, f"dataset '{dataset.name}'"))
            if dataset.archive_tool:
                demands.append(("program", dataset.archive_tool, f"dataset '{dataset.name}'"))
        demands += [("path", bind.source, "--bind") for bind in spec.binds]

        output = self._cluster.host.call(
            _SUBMIT,
            mode,
            spec.folder,
            record.submission,
            " ".join(map(str, spec.task_commands)),
            self._dependency or "",
            " ".join(record.earlier_jobs),
            *(word for demand in demands for word in demand),
            feed=lambda pipe: self._pack(pipe, with_code=mode != "check"),
        )
        reply = read_reply(output)
        where = "this machine" if self._cluster.is_local else self._cluster.name
        if "absent" in reply:
            raise Refused(f"{reply['absent'][0]} on {where}.", "Nothing was submitted.")
        if "rejected" in reply and not (mode == "check" and self._plan.options.force):
            said = process.last_lines("\n".join(reply["rejected"]))
            raise Refused(
                f"Slurm on {where} refuses this job:\n{said}",
                "`ctk run --dry-run` shows what was asked of it.",
            )
        return reply

    def _pack(self, pipe: IO[bytes], *, with_code: bool) -> None:
        spec = self._spec
        with tarfile.open(fileobj=pipe, mode="w|") as archive:
            for name, text in self._files.items():
                content = os.fsencode(text)
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o600
                archive.addfile(member, io.BytesIO(content))
            for layer, there in zip(spec.code_layers, spec.layer_paths, strict=True):
                if with_code and spec.uses_slurm and not self._cluster.believed_to_have(there):
                    archive.add(snapshot.layer_path(layer), there.name)


def _fingerprint(plan: Plan) -> str:
    experiment = plan.experiment
    request = experiment.model_dump(
        include={"command", "config", "tasks", "code_layers", "workdir"}
    )
    flags = {key: value for key, value in experiment.flags.items() if key != "follow"}
    digest = experiment.image and experiment.image.digest
    return hashlib.sha256(ascii((plan.cluster.name, request, flags, digest)).encode()).hexdigest()


def _interrupted(plan: Plan, fingerprint: str) -> list[RunRecord]:
    if plan.cluster.is_local:
        return []
    recent = zip(records.newest_first(plan.experiment.project_root), range(20), strict=False)
    return [r for r, _ in recent if not r.confirmed and r.fingerprint == fingerprint]


def _job_to_wait_for(after: str, cluster: str) -> str | None:
    """None if that run has completed already: Slurm may no longer know its job."""
    from ctk.runs.state.status import status

    before = status(after)
    if before.state == "completed":
        return None
    if not before.is_active:
        raise CtkError(
            f"run {before.id} ({before.name}) is {before.state}, so nothing is started after it.",
            f"`ctk status {before.id}` says why.",
        )
    if before.cluster != cluster or not before.job_id:
        raise UsageError(
            f"run {before.id} is still going on {before.cluster}, and only jobs of one Slurm "
            "cluster can wait for each other.",
            f"Use `ctk wait {before.id} && ctk run ...`.",
        )
    return before.job_id
