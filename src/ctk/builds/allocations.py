"""What a build's job may ask of Slurm. Sites' rules are many, so sbatch is asked which it takes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

from ctk.clusters.cluster import Cluster
from ctk.clusters.site import Limits
from ctk.common import units
from ctk.common.errors import UsageError
from ctk.jobs import directives, limits, resources
from ctk.jobs.options import RunOptions
from ctk.jobs.resources import Resources

_CPUS, _MEGABYTES, _SECONDS = 4, 16_384, 2 * 3600  # where the partition allows that much
_GPU_COUNTS = (1, 2, 4, 8)


def candidates(name: str, cluster: Cluster, run: RunOptions) -> list[directives.Options]:
    """List the requests to try, the smallest first. `run` is what the image is built for."""
    site = cluster.profile
    found = [directives.allocation(name, each, site) for each in _without_gpus(cluster, run)]
    if gpu_job := next(_with_gpus(cluster, run), None):
        extra = [option for option in run.sbatch if not option.startswith(("--dep", "-d", "--beg"))]
        found.append(directives.allocation(name, gpu_job, site, extra=extra))
    return [each for number, each in enumerate(found) if each not in found[:number]]


def _without_gpus(cluster: Cluster, run: RunOptions) -> Iterator[Resources]:
    site = cluster.profile
    if site.require_gpu and not site.build_partition:
        return
    usual = site.build_partition or site.partition
    # The run's QOS or partition may be only for GPUs, or the only one that the account may use.
    for partition, qos in ((usual, run.qos), (usual, None), (run.partition or usual, run.qos)):
        groups = resources.node_groups(cluster, partition)
        groups = [group for group in groups if partition or group.is_default]
        caps = resources.partition_limits(Resources(partition=partition), site)
        cpus = max((group.cpus for group in groups), default=_CPUS)
        megabytes = max((group.megabytes for group in groups), default=_MEGABYTES)
        if caps.max_mem:
            megabytes = min(megabytes, units.parse_megabytes(caps.max_mem))
        yield Resources(
            cpus_per_node=min(_CPUS, cpus, caps.max_cpus or _CPUS),
            megabytes_per_node=None if site.mem_option == "none" else min(_MEGABYTES, megabytes),
            seconds=_seconds(cluster, partition),
            account=run.account or site.account,
            partition=partition,
            qos=qos or site.qos,
        )


def _with_gpus(cluster: Cluster, run: RunOptions) -> Iterator[Resources]:
    """Yield the jobs that the site allows on one node of the run's kind, the smallest first."""
    kind = resources.parse_gpus(run.gpus).type
    same = run.model_dump(include={"account", "partition", "qos"})
    for count in _GPU_COUNTS:
        with suppress(UsageError):
            options = RunOptions(gpus=f"{kind}:{count}" if kind else str(count), nodes=1, **same)
            job = resources.resolve(options, cluster)
            job.seconds = _seconds(cluster, job.partition)
            if not cluster.profile.require_account or job.account:  # else sbatch says so
                limits.check(job, cluster, highest_task=None)
            yield job


def _seconds(cluster: Cluster, partition: str | None) -> int:
    site, groups = cluster.profile, resources.node_groups(cluster, partition)
    documented = (site.max_time, site.partitions.get(partition or "", Limits()).max_time)
    longest = [
        *(units.parse_seconds(text) for text in documented if text),
        *(
            each.max_seconds
            for each in groups
            if each.max_seconds and (partition or each.is_default)
        ),
    ]
    shortest = units.parse_seconds(site.min_time or "0")
    return math.ceil(max(shortest, min([_SECONDS, *longest])) / 60) * 60
