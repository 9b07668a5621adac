"""Running a run again: from the start as a new run, or on from its outputs."""

from __future__ import annotations

from typing import Any

from ctk.builds.for_jobs import check_image, obtain_again, runtime_on
from ctk.clusters.cluster import Cluster
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.jobs import combining, snapshot
from ctk.jobs.experiment import Experiment
from ctk.jobs.launchers import LAUNCHERS
from ctk.jobs.options import OPTIONS, RunOptions, Use
from ctk.jobs.placement import Placement, place
from ctk.jobs.spec import JobSpec
from ctk.runs import records
from ctk.runs.launch import follow_if_asked
from ctk.runs.model import Run
from ctk.runs.records import RunRef, SubmittedJob
from ctk.runs.state import status
from ctk.runs.submit import submit

# With any of these, the cores and the memory are chosen anew. Otherwise they stay as they were.
_RESHAPING_OPTIONS = {"gpus", "nodes", "procs", "partition"}


def rerun(run: RunRef = None, *, failed: bool = False, **options: Any) -> Run:
    """Start a new run with the same image, code and command. `failed` picks an array's tasks."""
    flags = combining.parse_flags(options, Use.RERUN)
    before = status.status(run) if failed else records.find(run).run
    job, cluster = records.find(before).job(), Cluster(flags.cluster or before.cluster)

    experiment = _experiment_to_repeat(job, before.cluster, flags, cluster)
    if failed:
        experiment = experiment.changed(tasks=_failed_tasks(before))
    placement = place(experiment, cluster)
    image = _same_image(job, before.cluster, placement)
    check_image(image, placement)
    spec = JobSpec(placement, image, runtime_on(cluster))
    return follow_if_asked(submit(spec), spec)


def resume(run: RunRef = None, **options: Any) -> Run:
    """Queue a run that has ended once more, with the outputs and the log that it has."""
    other_cluster = options.pop("cluster", None)
    flags = combining.parse_flags(options, Use.RESUME)
    before = status.status(run)
    if before.is_active:
        raise CtkError(f"run {before.id} is still {before.state}.", "Wait for it, or cancel it.")
    if other_cluster not in (None, before.cluster):
        cause = f"the outputs of run {before.id} are on {before.cluster}."
        raise UsageError(cause, "To run it on another cluster, use `ctk rerun`.")
    record, cluster = records.find(before), Cluster(before.cluster)
    job = record.job()
    unfinished = [task.index for task in before.tasks if task.state != "completed"]

    experiment = _experiment_to_repeat(job, before.cluster, flags, cluster)
    placement = place(experiment, cluster)
    image = _same_image(job, before.cluster, placement)
    spec = JobSpec(placement, image, runtime_on(cluster), only_tasks=unfinished or None)
    return follow_if_asked(submit(spec, resuming=record), spec)


def _experiment_to_repeat(
    job: SubmittedJob, ran_on: str, flags: RunOptions, cluster: Cluster
) -> Experiment:
    """The job's experiment, held to what the job really got, with the user's new flags on top."""
    experiment: Experiment = job.experiment
    if not all(snapshot.layer_path(layer).exists() for layer in experiment.code_layers):
        raise CtkError("this run's code is no longer on this machine.", "Start a new run: ctk run")
    cluster.ensure_probed()

    if cluster.name != ran_on:
        portable = {
            key: value for key, value in experiment.flags.items() if OPTIONS[key].is_portable
        }
        experiment = experiment.changed(flags=portable)
    elif not cluster.is_local and not flags.model_fields_set & _RESHAPING_OPTIONS:
        experiment = experiment.with_flags(job.resources.as_options())
    if not LAUNCHERS[job.launcher].starts_several:
        experiment = experiment.with_flags(RunOptions(procs=1))
    held = RunOptions(launcher=job.launcher, after=None, smoke=None, follow=False)
    return experiment.with_flags(held).with_flags(flags)


def _failed_tasks(run: Run) -> dict[int, dict[str, str]]:
    """Their parameters, by number. A run that is no array has none, and must itself have failed."""
    failed = {
        index for index, part in run.parts if not part.is_active and part.state != "completed"
    }
    if not failed:
        raise CtkError(f"nothing of run {run.id} has failed.")
    return {task.index: task.parameters for task in run.tasks if task.index in failed}


def _same_image(job: SubmittedJob, ran_on: str, placement: Placement) -> Image:
    """The cluster that ran the job may still have its image when this machine does not."""
    cluster, image = placement.cluster, job.experiment.image
    may_be_there = cluster.name == ran_on and not cluster.is_local
    return image if may_be_there else obtain_again(image, placement)
