"""`ctk show`: all that a run was made of, and how much of its request it used."""

from __future__ import annotations

import math

from ctk.clusters.schedulers import login
from ctk.common import stored, units
from ctk.common.api import public
from ctk.common.image import Image
from ctk.jobs.commit import Git
from ctk.jobs.datasets import Dataset
from ctk.jobs.models import Model
from ctk.jobs.options import LauncherName
from ctk.jobs.resources import Resources
from ctk.runs import lookup
from ctk.runs.model import Run
from ctk.runs.models.formats import narrow
from ctk.runs.records import RunRef
from ctk.runs.state import status

_HEADROOM = 1.3
_SHORTEST_ADVISED_MINUTES = 15


class Usage(stored.Record):
    """What each node used, in the attempt that used the most."""

    seconds: int
    cpus: float
    peak_megabytes: int
    gpu_percent: int | None
    advice: str | None  # options that would ask for what was needed, with some room


class Provenance(Run):
    command: list[str]
    launcher: LauncherName
    image: Image | None
    image_path: str  # on the run's cluster
    git: Git | None
    resources: Resources
    datasets: list[Dataset]
    models: list[Model]
    env: dict[str, str]
    secrets: list[str]  # their names
    script: str
    commands: dict[int, list[str]]  # srun and apptainer, by attempt; of an array, the first task's
    usage: Usage | None


@public()
def show(run: RunRef = None) -> Provenance:
    """A run's state with its image, code, command, resources, script and use."""
    record = status.current(run)
    current, job = record.run, lookup.job_of(record)
    experiment = job.experiment
    options = experiment.options(current.cluster)
    return Provenance(
        **dict(current),
        command=experiment.command,
        launcher=job.launcher,
        image=experiment.image,
        image_path=str(record.image_path(experiment.image)),
        git=experiment.git,
        resources=job.resources,
        datasets=job.datasets,
        models=[narrow(model, experiment.image.packages) for model in experiment.models],
        env=experiment.variables(options),
        secrets=options.secret,
        script=job.script,
        commands=record.commands(),
        usage=usage_of(current, job.resources),
    )


def usage_of(run: Run, resources: Resources) -> Usage | None:
    measured = [
        (attempt, max(1, int((attempt.ended_at - attempt.started_at).total_seconds())))
        for part in (run, *run.tasks)
        for attempt in part.history
        if attempt.started_at and attempt.ended_at and attempt.cpu_seconds is not None
    ]
    if not measured:
        return None
    cpus = max((attempt.cpu_seconds or 0) / seconds for attempt, seconds in measured)
    percents = [attempt.gpu_percent for attempt, _ in measured if attempt.gpu_percent is not None]
    usage = Usage(
        seconds=max(seconds for _, seconds in measured),
        cpus=round(cpus / resources.nodes, 1),
        peak_megabytes=max(attempt.peak_megabytes or 0 for attempt, _ in measured),
        gpu_percent=max(percents, default=None),
        advice=None,
    )
    is_slurm_job = run.job_id and not login.has_started(run.job_id)
    if run.state == "completed" and is_slurm_job:  # a run cut short says little about its needs
        usage.advice = _advice(usage, resources, whole=run.attempts == 1)
    return usage


def _advice(usage: Usage, resources: Resources, *, whole: bool) -> str:
    cpus = max(math.ceil(usage.cpus * _HEADROOM * resources.pack), resources.procs_per_node)
    gigabytes = max(1, math.ceil(usage.peak_megabytes * _HEADROOM * resources.pack / 1024))
    minutes = max(_SHORTEST_ADVISED_MINUTES, math.ceil(usage.seconds * _HEADROOM / 300) * 5)
    time = f" --time {units.duration(minutes * 60)}" if whole else ""
    return f"--cpus {cpus} --mem {gigabytes}G{time}"
