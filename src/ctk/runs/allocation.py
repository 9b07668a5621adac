"""`ctk alloc`: wait in the queue once, for many runs."""

from __future__ import annotations

from typing import Any

from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.clusters.cluster import Cluster
from ctk.common import units
from ctk.common.errors import UsageError
from ctk.common.project import Project
from ctk.jobs import combining
from ctk.jobs.options import RunOptions, Use
from ctk.jobs.placement import place
from ctk.jobs.spec import JobSpec
from ctk.runs import dropping
from ctk.runs.launch import read_experiment
from ctk.runs.model import Run
from ctk.runs.submit import submit

_DEFAULT_IDLE = "30m"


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
    image, runtime = obtain_image(placement), runtime_on(cluster)
    queued = submit(JobSpec(placement, image, runtime, "allocation", idle_seconds))
    dropping.finish()
    return queued
