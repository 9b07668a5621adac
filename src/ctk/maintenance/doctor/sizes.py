"""How many nodes and GPUs the doctor's job asks for."""

from __future__ import annotations

from dataclasses import dataclass

from ctk.builds import targets
from ctk.clusters.cluster import Cluster
from ctk.clusters.slurm import is_mig_slice
from ctk.common.errors import UsageError
from ctk.jobs import limits, resources
from ctk.jobs.options import RunOptions

_GPUS_PER_NODE = range(1, 17)


@dataclass(frozen=True)
class Sizes:
    options: list[RunOptions]  # each is tried if Slurm refuses the one before
    why_one_node: str | None = None


def choose(base: RunOptions, cluster: Cluster) -> Sizes:
    """List the smallest jobs that the site's rules allow: on two nodes, and then on one.

    On one node, an all-reduce needs two GPUs. A single GPU comes last, since it proves the least.
    """
    if cluster.is_local:
        found = targets.for_job(cluster, resources.Resources()).gpu_types
        return Sizes([_sized(base, 1, min(2, len(found)) or 1)])
    if is_mig_slice(resources.parse_gpus(base.gpus).type or ""):
        return Sizes([_sized(base, 1, 1)], "NCCL does not join slices of GPUs (MIG)")
    two_nodes = [_sized(base, 2, count) for count in _GPUS_PER_NODE]
    single, *several = (_sized(base, 1, count) for count in _GPUS_PER_NODE)
    allowed = [
        size
        for group in (two_nodes, several, [single])
        if (size := next((size for size in group if not _objection(size, cluster)), None))
    ]
    if not allowed:  # placing this one says what is wrong, unless ctk.toml has `force`
        return Sizes([single], "no size of job fits the site's rules")
    return Sizes(allowed, None if allowed[0].nodes == 2 else _why_not_two(allowed[-1], cluster))


def _sized(base: RunOptions, nodes: int, gpus_per_node: int) -> RunOptions:
    kind = resources.parse_gpus(base.gpus).type
    gpus = (f"{kind}:" if kind else "") + str(nodes * gpus_per_node)
    return base.model_copy(update={"nodes": nodes, "gpus": gpus})


def _why_not_two(one_node: RunOptions, cluster: Cluster) -> str | None:
    doubled = _sized(one_node, 2, resources.parse_gpus(one_node.gpus).total)
    return _objection(doubled, cluster)


def _objection(size: RunOptions, cluster: Cluster) -> str | None:
    unforced = size.model_copy(update={"force": False})
    try:
        limits.check(resources.resolve(unforced, cluster), cluster, highest_task=None)
    except UsageError as error:
        return error.cause.rstrip(".")
    return None
