"""Running a run again: from the start as a new run, or on from its outputs."""

from __future__ import annotations

from typing import Any

from ctk.builds.for_jobs import check_image, obtain_again, runtime_on
from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.jobs import combining, datasets, on_login, snapshot
from ctk.jobs.command import WORKSPACE
from ctk.jobs.datasets import Dataset
from ctk.jobs.experiment import Experiment
from ctk.jobs.launchers import LAUNCHERS
from ctk.jobs.options import OPTIONS, RunOptions, Use
from ctk.jobs.placement import Placement, place
from ctk.jobs.spec import JobSpec
from ctk.runs import changes, lookup, projects
from ctk.runs.following import waiting
from ctk.runs.launch import follow_if_asked
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, RunRef, SubmittedJob
from ctk.runs.results.listing import is_shared, list_results
from ctk.runs.state import status
from ctk.runs.submitting import chains, interrupted, origins, script_resume
from ctk.runs.submitting.submit import submit, submit_again

# With any of these, the cores and the memory are chosen anew. Otherwise they stay as they were.
_RESHAPING_OPTIONS = {"gpus", "nodes", "procs", "partition", "pack"}


def rerun(run: RunRef = None, *, failed: bool = False, **options: Any) -> Run:
    """Start a new run with the same image, code and command. `failed` picks an array's tasks."""
    flags = combining.parse_flags(options, Use.RERUN)
    record = lookup.find_cached(run)
    if run is None and record.repeats and not record.confirmed:  # an interrupted try at this rerun
        record = lookup.find_cached(record.repeats)
    if failed:
        record = status.current(record.run)
    job, before = lookup.job_of(record), record.run
    cluster = Cluster(flags.cluster or before.cluster)

    experiment = _experiment_to_repeat(record, job, flags, cluster)
    if failed:
        experiment = experiment.changed(tasks=_failed_tasks(before))
        if cluster.name == before.cluster and _may_share_a_study(record, cluster):
            experiment = experiment.changed(shared_from=before.folder)
    uploads = _uploads(job, flags) if cluster.name == before.cluster else []
    placement = place(experiment, cluster, kept=[each for each in uploads if _is_elsewhere(each)])
    _check_covered_files(job, placement)
    after = chains.still_awaited(before)
    chains.check(placement, after)
    origins.check_again(experiment, cluster, after)
    image = _same_image(job, before.cluster, placement)
    check_image(image, placement)
    spec = JobSpec(placement, image, runtime_on(cluster))
    return follow_if_asked(submit(spec, after=lambda: after, repeats=before.id), spec)


def resume(run: RunRef = None, **options: Any) -> Run:
    """Queue a run that has ended once more, with the outputs and the log that it has."""
    other_cluster = options.pop("cluster", None)
    flags = combining.parse_flags(options, Use.RESUME)
    record = lookup.find(run, find_others=True)  # another laptop's job may read this run's files
    status.refresh([record], Cluster(record.run.cluster))
    before = record.run
    if other_cluster not in (None, before.cluster):
        cause = f"the outputs of run {before.id} are on {before.cluster}."
        raise UsageError(cause, "To run it on another cluster, use `ctk rerun`.")
    if interrupted.has_resumed(record):
        resumed = interrupted.answer(record, None)
    elif before.is_active:
        raise CtkError(f"run {before.id} is still {before.state}.", "Wait for it, or cancel it.")
    elif before.tasks and all(task.state == "completed" for task in before.tasks):
        messages.say(f"Every task has completed. `ctk rerun {before.id}` runs them all again.")
        resumed = before
    else:
        resumed = _queue_unfinished(record, flags)
    return waiting.wait(resumed, follow=True) if flags.follow and resumed.is_active else resumed


def _queue_unfinished(record: RunRecord, flags: RunOptions) -> Run:
    cluster = Cluster(record.run.cluster)
    unfinished = [task.index for task in record.run.tasks if task.state != "completed"]
    try:
        job = lookup.job_of(record)
    except stored.Unreadable:
        has_new_options = bool(flags.model_fields_set - {"follow"})
        return script_resume.resume(record, unfinished, has_new_options=has_new_options)

    experiment = _experiment_to_repeat(record, job, flags, cluster)
    # The run goes on with the data that it began with. Format 1 kept no versions to go back to.
    kept = [each for each in _uploads(job, flags) if _has_versions(each) or _is_elsewhere(each)]
    placement = place(experiment, cluster, kept=kept)
    after, later_steps = chains.still_awaited(record.run), chains.ended_with(record.run)
    origins.check_again(experiment, cluster, after, record.run)
    if not flags.force:
        chains.check_resume(record.run, unfinished)
    image = _same_image(job, cluster.name, placement)
    spec = JobSpec(placement, image, runtime_on(cluster), only_tasks=unfinished or None)
    changes.warn_of_changes(record, experiment, cluster)
    resumed = submit_again(spec, record, after)
    if later_steps:
        again = " && ".join(f"ctk resume {step}" for step in later_steps)
        messages.say(f"The steps after it had ended with it. To queue them again: {again}")
    return resumed


def _may_share_a_study(record: RunRecord, cluster: Cluster) -> bool:
    """Whether tasks that are repeated have to go on with the others' files in /shared."""
    if not record.run.tasks:
        return False
    return record.run.is_active or any(map(is_shared, list_results(record, cluster).files))


def _check_covered_files(job: SubmittedJob, placement: Placement) -> None:
    """The run's code lacks the files where a dataset was, which another cluster may not have."""
    mounted = {dataset.name for dataset in placement.datasets}
    for dataset in job.datasets:
        if dataset.name.startswith(f"{WORKSPACE}/") and dataset.name not in mounted:
            path = f".{dataset.name.removeprefix(WORKSPACE)}"
            raise UsageError(
                f"the run had a dataset at {path}, and on {placement.cluster.name} it has none.",
                f"Pass --data {path}=SOURCE.",
            )


def _uploads(job: SubmittedJob, flags: RunOptions) -> list[Dataset]:
    """The job's `local:` datasets, except those that the user has given again."""
    given = flags.data | flags.stage
    return [each for each in job.datasets if each.uploaded_from and each.name not in given]


def _has_versions(upload: Dataset) -> bool:
    return bool(upload.upload_folder and upload.upload_folder.suffix)


def _is_elsewhere(upload: Dataset) -> bool:
    """Whether it came from another laptop, or from a folder that has since moved."""
    return not (upload.uploaded_from and projects.is_here(upload.uploaded_from))


def _experiment_to_repeat(
    record: RunRecord, job: SubmittedJob, flags: RunOptions, cluster: Cluster
) -> Experiment:
    """The job's experiment, held to what the job really got, with the user's new flags on top."""
    if record.is_allocation:
        cause = f"run {record.run.id} is an allocation, which has no command to repeat."
        raise UsageError(cause, "`ctk alloc` holds a new one.")
    experiment: Experiment = job.experiment
    if experiment.options(cluster.name).on_login:
        on_login.check(flags)
    ran_on = record.run.cluster
    has_code = all(snapshot.layer_path(layer).exists() for layer in experiment.code_layers)
    if not has_code and cluster.name != ran_on:
        raise CtkError(
            "this run's code is not on this machine.",
            f"Repeat it on {ran_on}, or from the machine that started it.",
        )
    cluster.ensure_probed()
    if not projects.is_here(experiment.project_root):
        root = Project.find().root
        if projects.has_moved_to(root, record):
            experiment = experiment.changed(project_root=root)

    if cluster.name != ran_on:
        portable = {
            key: value for key, value in experiment.flags.items() if OPTIONS[key].is_portable
        }
        experiment = experiment.changed(shared_from=None, flags=portable)
    elif not cluster.is_local and not flags.model_fields_set & _RESHAPING_OPTIONS:
        experiment = experiment.with_flags(job.resources.as_options())
    if not LAUNCHERS[job.launcher].starts_several:
        experiment = experiment.with_flags(RunOptions(procs=1))
    held = RunOptions(launcher=job.launcher, smoke=None, follow=False)
    named_again = datasets.runs_named(flags, experiment.project, cluster.name)
    sources = {ref: run for ref, run in experiment.sources.items() if ref not in named_again}
    experiment = experiment.changed(sources=sources).with_flags(held).with_flags(flags)
    return chains.with_sources(experiment, cluster)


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
    may_be_there = cluster.name == ran_on and not cluster.is_local and not image.in_place
    return image if may_be_there else obtain_again(image, placement)
