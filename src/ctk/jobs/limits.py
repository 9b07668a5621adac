"""Refuses a request that the cluster could never run, and says what would work."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator

from ctk.clusters.cluster import Cluster
from ctk.common import units
from ctk.common.errors import UsageError, suggest
from ctk.jobs.resources import Resources, node_groups, node_groups_with_gpus, partition_limits

Problem = tuple[str, str]  # its cause, and the next step


def check(resources: Resources, cluster: Cluster, *, highest_task: int | None) -> None:
    problems = [
        *_account_problems(resources, cluster),
        *_documented_problems(resources, cluster),
        *_probed_problems(resources, cluster),
        *_array_problems(highest_task, cluster),
    ]
    if problems:
        cause, next_step = problems[0]
        raise UsageError(f"{cause}.", f"{next_step.rstrip('.')} (--force submits it anyway).")


def _account_problems(resources: Resources, cluster: Cluster) -> Iterator[Problem]:
    site, account = cluster.profile, resources.account
    advice = f"Pass --account, or save one: ctk cluster add {cluster.name} --account NAME"
    pattern = site.account_pattern if resources.gpus_per_node else None
    if site.require_account and not account:
        yield f"{cluster.name} needs an account", advice
    if account and pattern and not fnmatch.fnmatchcase(account.lower(), pattern.lower()):
        yield f"{cluster.name} takes accounts like '{pattern}', not '{account}'", advice


def _documented_problems(resources: Resources, cluster: Cluster) -> Iterator[Problem]:
    site, seconds = cluster.profile, resources.seconds
    caps = partition_limits(resources, site)
    partition = f"partition '{resources.partition}'"
    total_gpus = resources.nodes * resources.gpus_per_node

    for where, limit in ((partition, caps.max_time), (cluster.name, site.max_time)):
        if seconds and limit and seconds > units.parse_seconds(limit):
            yield _too_long(where, units.parse_seconds(limit))
    if seconds and site.min_time and seconds < units.parse_seconds(site.min_time):
        yield f"jobs on {cluster.name} last at least {site.min_time}", f"Use --time {site.min_time}"
    if site.require_gpu and not resources.gpus_per_node:
        fewest = min(site.gpus[0].counts, default=1) if site.gpus else 1
        yield f"every job on {cluster.name} must ask for a GPU", f"Use --gpus {fewest}"
    if site.max_nodes and resources.nodes > site.max_nodes:
        yield f"a job on {cluster.name} has at most {site.max_nodes} nodes", "Ask for fewer nodes"
    for gpu in site.gpus:
        if gpu.type == resources.gpu_type and gpu.max_total and total_gpus > gpu.max_total:
            cause = f"a job on {cluster.name} has at most {gpu.max_total} × {gpu.type}"
            yield cause, f"Use --gpus {gpu.type}:{gpu.max_total}"
    for option, asked, limit_text, allowed in (
        ("--gpus", total_gpus, caps.max_gpus, caps.max_gpus),
        ("--cpus", resources.cpus_per_node, caps.max_cpus, caps.max_cpus),
        (
            "--mem",
            resources.megabytes_per_node,
            caps.max_mem,
            caps.max_mem and units.parse_megabytes(caps.max_mem),
        ),
    ):
        if asked and allowed and asked > allowed:
            yield (
                f"{partition} allows at most {option} {limit_text}",
                "Ask for less, or choose another --partition",
            )


def _probed_problems(resources: Resources, cluster: Cluster) -> Iterator[Problem]:
    """Narrow the cluster's nodes down, one requirement at a time, to see which leaves none."""
    everything = node_groups(cluster, None)
    groups = node_groups(cluster, resources.partition)
    if not everything:
        return
    if not groups:
        cause = f"{cluster.name} has no partition '{resources.partition}'"
        yield cause, suggest(resources.partition or "", {group.partition for group in everything})
        return
    where = f"partition '{resources.partition}'" if resources.partition else cluster.name
    if resources.gpus_per_node:  # a site may take names that sinfo does not list
        groups = node_groups_with_gpus(resources, cluster) or groups

    if (most := max(group.cpus for group in groups)) < (resources.cpus_per_node or 0):
        yield f"nodes of {where} have at most {most} cores", f"Use --cpus {most}"
    if (most := max(group.megabytes for group in groups)) < (resources.megabytes_per_node or 0):
        yield f"nodes of {where} have at most {most}M of memory", f"Use --mem {most}M"
    counts = [sum(g.count for g in groups if g.partition == group.partition) for group in groups]
    if max(counts) < resources.nodes:
        each = max(sum(group.gpus_of_type(resources.gpu_type).values()) for group in groups)
        gpus = max(counts) * (each or resources.gpus_per_node)
        advice = f"Use --gpus {gpus}" if resources.gpus_per_node else f"Use --nodes {max(counts)}"
        yield f"this needs {resources.nodes} such nodes, and {where} has {max(counts)}", advice
    limits = [group.max_seconds for group in groups]
    if resources.seconds and None not in limits:
        longest = max(limit or 0 for limit in limits)
        if resources.seconds > longest:
            yield _too_long(where, longest)


def _array_problems(highest_task: int | None, cluster: Cluster) -> Iterator[Problem]:
    limit = cluster.facts.max_array_size if cluster.facts else None
    if highest_task is not None and limit is not None and highest_task >= limit:
        yield (
            f"this array's jobs go up to number {highest_task}, and {cluster.name} allows "
            f"{limit} jobs, numbered from 0 (its MaxArraySize)",
            "Split it into several runs, or put more tasks into each job with --pack",
        )


def _too_long(where: str, limit_seconds: int) -> Problem:
    limit = units.duration(limit_seconds)
    return (
        f"jobs on {where} last at most {limit}",
        f"Use --time {limit}, and --requeue to continue after that",
    )
