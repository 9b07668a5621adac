"""`ctk alloc`: wait in the queue once, for many runs."""

from __future__ import annotations

import re
from typing import Any

from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.clusters.cluster import Cluster
from ctk.common import units
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.jobs import combining
from ctk.jobs.options import RunOptions, Use
from ctk.jobs.placement import place
from ctk.jobs.spec import JobSpec
from ctk.runs import dropping
from ctk.runs.launch import read_experiment
from ctk.runs.model import Run
from ctk.runs.submitting.submit import submit

_DEFAULT_IDLE = "30m"
_OLDEST_SLURM = (22, 5)


def alloc(*, idle: str | None = None, **options: Any) -> Run:
    """Queue a job that holds its nodes for `run(..., inside=...)`, until it is `idle` that long.

    `options` are those of `ctk alloc`. This returns once the job is queued.
    """
    idle_seconds = units.parse_seconds(_DEFAULT_IDLE if idle is None else str(idle))
    if not idle_seconds:
        raise UsageError("with --idle 0, the allocation would end as it starts.", "Try --idle 10m.")
    project, flags = Project.find(), combining.parse_flags(options, Use.ALLOC)
    cluster = Cluster.choose(flags.cluster, project)
    if cluster.is_local:
        raise UsageError(
            "this machine has no queue, so there is nothing to hold.",
            "Use `ctk run`, or name a cluster with --cluster.",
        )
    nodes = combining.combine(flags, project, cluster.name, Use.ALLOC).nodes
    flags = combining.overlay(RunOptions(name="allocation", nodes=nodes), flags)
    placement = place(read_experiment(["true"], flags, project, cluster, is_session=True), cluster)
    if not flags.force:
        _check_slurm(cluster)
    image, runtime = obtain_image(placement), runtime_on(cluster)
    queued = submit(JobSpec(placement, image, runtime, "allocation", idle_seconds))
    dropping.finish()
    return queued


def _check_slurm(cluster: Cluster) -> None:
    """An older Slurm lets steps share only cores, so each would wait for the others' GPUs."""
    version = cluster.facts.slurm if cluster.facts else ""
    if (match := re.search(r"(\d+)\.(\d+)", version)) and (
        int(match[1]),
        int(match[2]),
    ) < _OLDEST_SLURM:
        raise CtkError(
            f"a held allocation needs Slurm 22.05 or newer, and {cluster.name} has {version}.",
            "Use `ctk shell`, which also gets your edits.",
        )
