"""Steps of a pipeline: the runs that a job waits for, and those whose outputs it reads.

Slurm does the waiting. It cancels a job once a job before it has ended in any way but success.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from datetime import datetime, timezone

from ctk.clusters.cluster import Cluster
from ctk.clusters.schedulers import login
from ctk.common import messages
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.jobs import datasets
from ctk.jobs.datasets import Dataset
from ctk.jobs.earlier_runs import Source
from ctk.jobs.experiment import Experiment
from ctk.jobs.folder import RunFolder
from ctk.jobs.placement import Placement
from ctk.runs import lookup, projects, records
from ctk.runs.model import Progress, Run
from ctk.runs.records import RunRecord
from ctk.runs.state import earlier_steps, status


def with_sources(
    experiment: Experiment, cluster: Cluster, *, is_dry_run: bool = False
) -> Experiment:
    """Settle which run each `run:RUN` means, unless an earlier submission has done so."""
    sources = dict(experiment.sources)
    options = experiment.options(cluster.name)
    for ref in datasets.runs_named(options, experiment.project, cluster.name):
        if ref not in sources:
            run = find_for_dry_run(ref, cluster) if is_dry_run else lookup.find_cached(ref).run
            sources[ref] = Source(id=run.id, folder=run.folder, is_sweep=bool(run.tasks))
    return experiment.changed(sources=sources)


def find_for_dry_run(ref: str, cluster: Cluster) -> Run:
    """A dry run asks no cluster, and may come before the step that it names was submitted."""
    own = lookup.readable(projects.entries_of(Project.find().root))
    is_known = any(entry.run_id.startswith(ref) for entry in records.entries())
    if is_known or any(ref in (each.run.name, each.run.job_id) for each in own):
        return lookup.find_cached(ref).run
    messages.say_once(f"This machine knows no run '{ref}', so that stands for the run's id.")
    folder, now = str(cluster.root / "runs" / ref), datetime.now(timezone.utc)
    return Run(id=ref, name=ref, cluster=cluster.name, folder=folder, submitted_at=now)


def ids_of(refs: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(lookup.find_cached(ref).run.id for ref in refs))


def check(placement: Placement, after: Sequence[str], *, has_terminal: bool = False) -> None:
    """Refuse what `jobs_to_wait_for` would refuse, before the user has waited for a build."""
    jobs_to_wait_for(placement, ids_of(after), has_terminal=has_terminal)


def jobs_to_wait_for(
    placement: Placement, after: Sequence[str], *, has_terminal: bool = False
) -> dict[str, str]:
    """Return the job of each run that has yet to complete, by the run's id.

    Slurm soon forgets a job that has ended, so the answer is good only for a moment.
    """
    awaited = [status.current(run_id).run for run_id in after]
    for run in awaited:
        _refuse_failure(run, dict(run.parts), "so nothing is started after it.")
    for dataset in placement.datasets:
        if dataset.run and (source := _unfinished_source(dataset, placement)):
            awaited.append(source)

    jobs = {}
    for run in (run for run in awaited if run.is_active):
        if not run.job_id or not _is_slurm_job_on(run, placement.cluster):
            raise _cannot_wait(run, "only jobs of one Slurm cluster can wait for each other")
        if has_terminal or placement.inside or placement.options.on_login:
            raise _cannot_wait(run, "only a batch job can wait for it")
        jobs[run.id] = run.job_id
    return jobs


def still_awaited(run: Run) -> list[str]:
    """The runs of `--after` that a rerun or a resume waits for, as the first job never started."""
    known = {entry.run_id for entry in records.entries()}
    awaited = []
    for run_id in run.after if not run.attempts else []:
        step = status.current(run_id).run if run_id in known else None
        if step and step.is_active:
            awaited.append(step.id)
        elif step and step.state != "completed":
            messages.warn(
                f"run {run.id} was to start after run {step.id} ({step.name}), which is "
                f"{step.state}. The new job does not wait for it."
            )
    return awaited


def needed_by(record: RunRecord) -> set[str]:
    """The runs whose files this one's job needs, or would need if it were resumed."""
    if not (job := record.job_if_known()):
        return set()
    needed = {dataset.run for dataset in job.datasets if dataset.run}
    if record.run.from_run and not _has_its_copy(record.run):
        needed.add(record.run.from_run)
    return needed


def readers_of(run: Run) -> list[RunRecord]:
    """The runs that need this one's files and have not completed, brought up to date."""
    others = (each for each in records.newest_first() if each.run.cluster == run.cluster)
    unfinished = (each for each in others if each.run.state != "completed")
    found = [each for each in unfinished if each.run.id != run.id and run.id in needed_by(each)]
    status.refresh(found, Cluster(run.cluster))
    return [each for each in found if each.run.state != "completed" and run.id in needed_by(each)]


def check_resume(run: Run, tasks: Collection[int]) -> None:
    """Refuse to let these tasks, or the whole run, write to files that another job was promised."""
    resumed: set[int | None] = {*tasks} or {None}
    for record in readers_of(run):
        reader = record.run
        is_doomed = run.id in record.waits_for and run.state != "completed"
        if reader.is_active and not is_doomed and _tasks_read(record, run) & resumed:
            raise CtkError(
                f"run {reader.id} ({reader.name}) is {reader.state}, and needs the files of run "
                f"{run.id} as they are now.",
                f"Wait for it, or continue in a copy with `ctk run --from {run.id} ...`, "
                "or pass --force.",
            )


def ended_with(run: Run) -> list[str]:
    """The steps that this run's failure has ended, in their order.

    Their records are brought up to date, and so keep the cause if the run is resumed or deleted.
    """
    steps = [run.id]
    for record in reversed(list(records.newest_first())) if run.state != "completed" else []:
        if record.run.id not in steps and not record.waits_for.keys().isdisjoint(steps):
            status.refresh([record], Cluster(record.run.cluster))
            if record.run.state == "pending" or earlier_steps.has_ended_with_one(record.run):
                steps.append(record.run.id)
    return steps[1:]


def find_needed(run_id: str, purpose: str, cluster: Cluster) -> RunRecord:
    """Find a run whose files a job on this cluster needs."""
    try:
        record = status.current(run_id)
    except UsageError:
        raise CtkError(f"{purpose}: run {run_id} has been deleted.") from None
    if record.run.cluster != cluster.name:
        raise UsageError(
            f"{purpose}: the files of run {run_id} are on {record.run.cluster}, "
            f"not on {cluster.name}.",
            f"Pass --cluster {record.run.cluster}. Or `ctk fetch {run_id}`, and upload what "
            "you need with --data NAME=local:PATH.",
        )
    return record


def _is_slurm_job_on(run: Run, cluster: Cluster) -> bool:
    return run.cluster == cluster.name and not run.allocation and not login.has_started(run.job_id)


def _cannot_wait(run: Run, rule: str) -> UsageError:
    where = f"in allocation {run.allocation}" if run.allocation else f"on {run.cluster}"
    if login.has_started(run.job_id):
        where = f"on the login node of {run.cluster}"
    return UsageError(
        f"run {run.id} ({run.name}) is still {run.state} {where}, and {rule}.",
        f"Use `ctk wait {run.id}` first.",
    )


def _unfinished_source(dataset: Dataset, placement: Placement) -> Run | None:
    """Return the dataset's run, unless all that the job reads of it is there to stay."""
    run = find_needed(str(dataset.run), f"dataset '{dataset.name}'", placement.cluster).run
    parts = _parts_in(dataset, run)
    if not parts:
        raise UsageError(
            f"dataset '{dataset.name}': run {run.id} has no such task.",
            f"`ctk status {run.id}` lists them.",
        )
    if any(part.is_active for part in parts.values()):
        _refuse_failure(run, dict(run.parts), "so nothing is started after it.")
        return run
    if not placement.options.force:
        consequence = f"so dataset '{dataset.name}' may be incomplete."
        _refuse_failure(run, parts, consequence, " With --force, the job gets what is there.")
    return None


def _refuse_failure(
    run: Run, parts: dict[int | None, Progress], consequence: str, advice: str = ""
) -> None:
    for index, part in parts.items():
        if not part.is_active and part.state != "completed":
            task = "" if index is None else f"task {index} of "
            raise CtkError(
                f"{task}run {run.id} ({run.name}) is {part.state}, {consequence}",
                f"`ctk status {run.id}` says why.{advice}",
            )


def _parts_in(dataset: Dataset, run: Run) -> dict[int | None, Progress]:
    """The one task that the dataset's path leads into, or else all."""
    task = re.match(rf"{RunFolder.TASKS}/([0-9]+)", dataset.path.removeprefix(f"{run.folder}/"))
    return {index: part for index, part in run.parts if not task or str(index) == task[1]}


def _tasks_read(reader: RunRecord, run: Run) -> set[int | None]:
    """None stands for a run that is no array."""
    job = reader.job()
    tasks = {task for it in job.datasets if it.run == run.id for task in _parts_in(it, run)}
    if (origin := job.experiment.origin) and origin.id == run.id:
        tasks.update(start.task for start in origin.starts.values() if start)
    return tasks


def _has_its_copy(run: Run) -> bool:
    """A job that is running may still be making it."""
    return all(part.attempts and not part.is_active for _, part in run.parts)
