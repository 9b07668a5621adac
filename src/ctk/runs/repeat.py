"""Running a run again: from the start as a new run, or on from its outputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctk.builds import api as images
from ctk.builds import targets
from ctk.clusters.cluster import Cluster
from ctk.common import units
from ctk.common.errors import CtkError, UsageError
from ctk.images.request import Request
from ctk.jobs import options as run_options
from ctk.jobs import snapshot
from ctk.jobs.options import RunOptions
from ctk.runs import control, launch, records, submit
from ctk.runs.experiment import Experiment, Job
from ctk.runs.model import Run
from ctk.runs.plan import Plan
from ctk.runs.records import RunRef
from ctk.runs.state import status

# A repeat keeps what was run. These say where, and with how much.
CHANGEABLE = (
    *("cluster", "gpus", "nodes", "procs", "cpus", "mem", "time", "account", "partition", "qos"),
    *("name", "mail", "sbatch", "data", "stage", "bind", "env", "requeue", "warn", "signal"),
    *("max_parallel", "force", "follow"),
)
# These name things of one cluster.
_NOT_PORTABLE = ("account", "partition", "qos", "sbatch")


def rerun(run: RunRef = None, *, failed: bool = False, **options: Any) -> Run:
    """Start a new run with the same image, code and command. `failed` picks an array's tasks."""
    before = status.status(run) if failed else records.find(run).run
    experiment, cluster = _again(records.find(before).job(), before.cluster, options)
    if failed:
        unfinished = {t.index for t in before.tasks if not t.is_active and t.state != "completed"}
        if not unfinished and (before.tasks or before.is_active or before.state == "completed"):
            raise CtkError(f"nothing of run {before.id} has failed.")
        experiment.tasks = {i: row for i, row in experiment.tasks.items() if i in unfinished}
    plan = Plan.make(experiment, cluster)
    if cluster.name != before.cluster or cluster.is_local:
        _bring_image(plan)
    return launch.start(plan)


def resume(run: RunRef = None, **options: Any) -> Run:
    """Queue a run that has ended once more, with the outputs and the log that it has."""
    current = status.status(run)
    if current.is_active:
        raise CtkError(f"run {current.id} is still {current.state}.", "Wait for it, or cancel it.")
    if options.get("cluster") not in (None, current.cluster):
        raise UsageError(f"its outputs are on {current.cluster}.", "Use `ctk rerun` elsewhere.")
    record = records.find(current)
    job = record.job()
    experiment, cluster = _again(job, current.cluster, options)
    tasks = [task for task in record.run.tasks if task.state != "completed"] or record.run.tasks
    chosen = {task.index: task.parameters for task in tasks}
    plan = Plan.make(experiment.model_copy(update={"tasks": chosen}), cluster).for_run(current.id)
    plan.experiment = experiment
    if cluster.is_local:
        _bring_image(plan)

    with record.claim() as claimed:
        if not claimed or record.reload() != record:
            raise CtkError(f"another ctk is at work on run {current.id}.", "Try again.")
        untouched = record.model_copy(deep=True)
        if record.run.job_id or cluster.is_local:  # else the last submission is still to finish
            record.submission += 1
            record.earlier_jobs += filter(None, [record.run.job_id])
            record.earlier_attempts = {task.index: task.attempts for task in tasks}
            record.earlier_attempts = record.earlier_attempts or {0: record.run.attempts}
        record.confirmed = record.settled = False
        for part in (record.run, *tasks):
            part.state = "pending"
            part.job_id = part.exit_code = part.reason = part.next_step = part.error = None
        try:
            resumed = submit.hand_over(plan, record)
        except submit.Refused:
            untouched.save()
            record.save_job(job)
            raise
    if plan.options.follow and not cluster.is_local:
        return control.wait(resumed, follow=True)
    return submit.run_if_local(plan, record) or resumed


def _again(job: Job, ran_on: str, changes: dict[str, Any]) -> tuple[Experiment, Cluster]:
    flags = run_options.from_flags(changes, cwd=Path.cwd())
    if fixed := flags.model_fields_set - set(CHANGEABLE):
        raise UsageError(f"a repeated run keeps its {fixed.pop()}.", "Start a new one: ctk run")
    if not all(snapshot.layer_path(layer).exists() for layer in job.experiment.code_layers):
        raise CtkError("this run's code is no longer on this machine.", "Start a new one: ctk run")
    cluster = Cluster(flags.cluster or ran_on)
    cluster.learn()

    experiment = job.experiment.with_flags(
        RunOptions(after=None, smoke=None, follow=False, launcher=job.launcher)
    )
    if cluster.name != ran_on:
        experiment.flags = {k: v for k, v in experiment.flags.items() if k not in _NOT_PORTABLE}
    elif not cluster.is_local and not flags.model_fields_set & {
        "gpus",
        "nodes",
        "procs",
        "partition",
    }:
        experiment = experiment.with_flags(_as_options(job))
    if job.launcher in ("plain", "tensorflow"):
        experiment.flags["procs"] = 1
    return experiment.with_flags(flags), cluster


def _as_options(job: Job) -> RunOptions:
    """The resources that a job had, whatever the profile would choose today."""
    had = job.resources
    kind = f"{had.gpu_type}:" if had.gpu_type else ""
    values = {
        "gpus": f"{kind}{had.nodes * had.gpus_per_node}",
        "nodes": had.nodes,
        "procs": had.procs_per_node,
        "cpus": had.cpus_per_node,
        "mem": had.megabytes_per_node and units.slurm_memory(had.megabytes_per_node),
        "time": had.seconds and units.slurm_time(had.seconds),
        "account": had.account,
        "partition": had.partition,
        "qos": had.qos,
    }
    return RunOptions.model_validate({name: value for name, value in values.items() if value})


def _bring_image(plan: Plan) -> None:
    """The same image from the store, repacked if this cluster cannot read it."""
    experiment = plan.experiment
    assert experiment.image
    target = targets.for_job(plan.cluster, plan.spec.resources)
    request = Request(experiment.image.digest, experiment.project, target)
    found = images.obtain(request, plan.cluster)
    experiment.image = found.model_copy(update={"name": experiment.image.name})
