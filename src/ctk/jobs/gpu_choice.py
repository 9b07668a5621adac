"""Chooses the kind of GPU node for a job, and the cores and memory that go with each GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ctk.clusters.cluster import Cluster
from ctk.clusters.site import Gpu, Site
from ctk.clusters.slurm import NodeGroup, is_mig_slice
from ctk.common import messages
from ctk.common.errors import UsageError, suggest

_MEMORY_SHARE = 0.95  # of a node's memory, since nodes of one kind differ a little


@dataclass(frozen=True)
class _Offer:
    group: NodeGroup
    kind: str
    count: int


def documented(wanted: str | None, site: Site) -> Gpu | None:
    """The site's GPU of that type, or its first."""
    for gpu in site.gpus:
        if wanted is None or wanted.lower() in map(str.lower, [gpu.type, *gpu.aliases]):
            return gpu
    return None


def probed(
    wanted: str | None,
    groups: Sequence[NodeGroup],
    site: Site,
    seconds: int | None,
    named_partitions: str | None,
) -> Gpu | None:
    """Choose the nodes with the most such GPUs, in the default partition if it has any."""
    offers = [
        _Offer(group, kind, count)
        for group in groups
        for kind, count in group.gpus_of_type(wanted).items()
    ]
    if not offers:
        return None

    def preference(offer: _Offer) -> tuple[bool, bool, int, int]:
        long_enough = (seconds or 0) <= (offer.group.max_seconds or math.inf)
        return long_enough, offer.group.is_default, offer.count, offer.group.count

    best = max(offers, key=preference)
    partition = best.group.partition
    # Slurm counts a MIG slice as a GPU, so a request with no type could get slices.
    possible = [group for group in groups if named_partitions or group.partition == partition]
    has_slices = any(is_mig_slice(kind) for group in possible for kind in group.gpus)
    kind = best.kind if wanted or has_slices else ""
    if has_slices and not kind:
        messages.warn(
            f"the whole GPUs of partition '{partition}' have no name, so Slurm may give this job "
            "slices of one (MIG). Avoid those nodes with --sbatch=--exclude=NODES."
        )
    # Slurm may pick any of the partition's nodes with such GPUs, so the share must fit them all.
    alike = [
        offer for offer in offers if offer.group.partition == partition and kind in ("", offer.kind)
    ]
    megabytes = min(int(offer.group.megabytes * _MEMORY_SHARE) // offer.count for offer in alike)
    return Gpu(
        type=kind,
        per_node=best.count,
        cpus=min(offer.group.cpus // offer.count for offer in alike) or None,
        mem=f"{megabytes // 1024}G" if megabytes >= 1024 else None,
        partition=None if best.group.is_default or site.gpus else partition,
    )


def why_none(wanted: str | None, total: int, partition: str | None, cluster: Cluster) -> UsageError:
    groups = cluster.facts.node_groups if cluster.facts else []
    known = {name for gpu in cluster.profile.gpus for name in (gpu.type, *gpu.aliases)}
    known |= {kind for group in groups for kind in group.gpus if kind}
    if wanted and known and wanted.lower() not in map(str.lower, known):
        return UsageError(f"{cluster.name} has no GPU called '{wanted}'.", suggest(wanted, known))
    if not any(group.gpus for group in groups):
        return UsageError(f"Slurm on {cluster.name} lists no GPUs.", "Leave out --gpus.")
    if wanted and not known:
        return UsageError(f"{cluster.name} does not name its GPUs.", f"Use --gpus {total}.")
    if others := sorted({group.partition for group in groups if group.gpus_of_type(wanted)}):
        what = "such GPUs" if wanted else "whole GPUs"
        return UsageError(
            f"partition '{partition}' of {cluster.name} has no {what}.",
            f"These partitions have them: {', '.join(others)}.",
        )
    return UsageError(
        f"{cluster.name} has only slices of GPUs (MIG), which ctk does not choose for you.",
        f"Name one with --gpus TYPE:1. Choose from: {', '.join(sorted(known))}.",
    )
