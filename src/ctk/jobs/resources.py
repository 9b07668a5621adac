"""Turns what the user asked for into nodes, cores, memory and time that the cluster allows."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from ctk.clusters.cluster import Cluster
from ctk.clusters.site import Gpu, Limits
from ctk.clusters.slurm import NodeGroup
from ctk.common import stored, units
from ctk.common.errors import UsageError, suggest
from ctk.jobs.options import RunOptions

_MEMORY_SHARE = 0.95  # of a node's memory, since Slurm often reserves a little


class Resources(stored.Record):
    nodes: int = 1
    gpus_per_node: int = 0
    gpu_type: str | None = None
    procs_per_node: int = 1
    cpus_per_node: int | None = None
    megabytes_per_node: int | None = None
    seconds: int | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None

    @property
    def ranks(self) -> int:
        return self.nodes * self.procs_per_node

    def cpus_per_task(self, tasks_per_node: int) -> int:
        return max(1, (self.cpus_per_node or 1) // tasks_per_node)

    def as_options(self) -> RunOptions:
        """The options that ask for just these resources, whatever a profile would choose."""
        kind = f"{self.gpu_type}:" if self.gpu_type else ""
        values = {
            "gpus": f"{kind}{self.nodes * self.gpus_per_node}",
            "nodes": self.nodes,
            "procs": self.procs_per_node,
            "cpus": self.cpus_per_node,
            "mem": self.megabytes_per_node and units.slurm_memory(self.megabytes_per_node),
            "time": self.seconds and units.slurm_time(self.seconds),
            "account": self.account,
            "partition": self.partition,
            "qos": self.qos,
        }
        return RunOptions.model_validate({name: value for name, value in values.items() if value})

    def __str__(self) -> str:
        parts = [f"{self.gpus_per_node} × {self.gpu_type or 'GPU'}"] if self.gpus_per_node else []
        parts += [f"{self.cpus_per_node} CPU"] if self.cpus_per_node else []
        parts += [units.slurm_memory(self.megabytes_per_node)] if self.megabytes_per_node else []
        nodes = "1 node" if self.nodes == 1 else f"{self.nodes} nodes, each"
        text = f"{nodes} with {', '.join(parts)}" if parts else "1 node"
        return f"{text}, for {units.duration(self.seconds)}" if self.seconds else text


@dataclass(frozen=True)
class GpuRequest:
    type: str | None
    total: int


def parse_gpus(text: str | None) -> GpuRequest:
    match = re.fullmatch(r"(?:gpu:)?(?:([\w.+-]+):)?([0-9]{1,6})", (text or "0").strip(), re.ASCII)
    if not match:
        raise UsageError(f"--gpus takes N or TYPE:N, such as 4 or a100:4, not '{text}'.")
    return GpuRequest(match[1], int(match[2]))


def resolve(options: RunOptions, cluster: Cluster) -> Resources:
    """Fill in what the options leave open. `limits.check` says whether the result can run."""
    site, wanted = cluster.profile, parse_gpus(options.gpus)
    if cluster.is_local:  # one ctk.toml serves the laptop too, so the rest is ignored
        return Resources(
            gpus_per_node=wanted.total, procs_per_node=options.procs or wanted.total or 1
        )

    time = options.time or site.time
    resources = Resources(
        nodes=options.nodes or 1,
        seconds=math.ceil(units.parse_seconds(time) / 60) * 60 if time else None,
        account=options.account or site.account,
        partition=options.partition or site.partition,
        qos=options.qos or site.qos,
    )
    gpu = _place_gpus(resources, wanted, options, cluster) if wanted.total else None
    resources.procs_per_node = options.procs or resources.gpus_per_node or 1

    caps = site.partitions.get(resources.partition or "", Limits())
    advised_cpus = (gpu.cpus or 0) * resources.gpus_per_node if gpu else 0
    cpus = max(min(advised_cpus, caps.max_cpus or advised_cpus), resources.procs_per_node)
    resources.cpus_per_node = options.cpus or cpus

    if options.mem:
        resources.megabytes_per_node = units.parse_megabytes(options.mem)
    elif advice := (gpu.mem if gpu else site.mem_per_cpu):
        count = resources.gpus_per_node or resources.cpus_per_node
        advised = units.parse_megabytes(advice) * count
        cap = units.parse_megabytes(caps.max_mem) if caps.max_mem else advised
        resources.megabytes_per_node = min(advised, cap)
    if site.mem_option == "none":
        resources.megabytes_per_node = None
    return resources


def node_groups(cluster: Cluster, partition: str | None) -> list[NodeGroup]:
    """The probed nodes that a job for these partitions (or for any) may get."""
    groups = cluster.facts.node_groups if cluster.facts else []
    return [group for group in groups if not partition or group.partition in partition.split(",")]


def _place_gpus(
    resources: Resources, wanted: GpuRequest, options: RunOptions, cluster: Cluster
) -> Gpu:
    gpu = _documented_gpu(wanted, cluster) or _probed_gpu(wanted, resources, cluster, options.force)
    resources.gpu_type = gpu.type or None
    resources.partition = resources.partition or gpu.partition

    def allows(nodes: int, total: int = wanted.total) -> bool:
        each, rest = divmod(total, nodes)
        if rest or not 0 < each <= gpu.per_node or (gpu.counts and each not in gpu.counts):
            return False
        return nodes == 1 or each == gpu.per_node or not cluster.profile.whole_nodes_if_many

    candidates = [options.nodes] if options.nodes else range(1, wanted.total + 1)
    nodes = next(filter(allows, candidates), None)
    if nodes is None and options.force and wanted.total % resources.nodes == 0:
        nodes = resources.nodes
    if nodes is None:
        counts = [options.nodes] if options.nodes else [1, 2, 3]
        totals = {
            n * each for n in counts for each in range(1, gpu.per_node + 1) if allows(n, n * each)
        }
        where = f"on {options.nodes} node(s) of" if options.nodes else "on"
        raise UsageError(
            f"a job cannot get {wanted.total} GPUs {where} {cluster.name}, whose nodes have "
            f"{gpu.per_node} each.",
            f"These totals would work: {', '.join(map(str, sorted(totals)))}.",
        )
    resources.nodes, resources.gpus_per_node = nodes, wanted.total // nodes
    return gpu


def _documented_gpu(wanted: GpuRequest, cluster: Cluster) -> Gpu | None:
    matching = (gpu for gpu in cluster.profile.gpus if _is_type(gpu.type, wanted.type))
    return next(matching, None)


def _probed_gpu(wanted: GpuRequest, resources: Resources, cluster: Cluster, force: bool) -> Gpu:
    """Choose the nodes with the most such GPUs, in the default partition if it has any."""
    offers = [
        (group, kind, count)
        for group in node_groups(cluster, resources.partition)
        for kind, count in group.gpus.items()
        if _is_type(kind, wanted.type)
    ]
    if not offers:
        known = {gpu.type for gpu in cluster.profile.gpus}
        known |= {kind for group in node_groups(cluster, None) for kind in group.gpus if kind}
        if force or not (known or cluster.facts):
            return Gpu(type=wanted.type or "", per_node=wanted.total)
        raise _no_such_gpu(wanted, resources.partition, cluster, known)

    def preference(offer: tuple[NodeGroup, str, int]) -> tuple[bool, bool, int, int]:
        group, _, count = offer
        long_enough = (resources.seconds or 0) <= (group.max_seconds or math.inf)
        return long_enough, group.is_default, count, group.count

    group, kind, per_node = max(offers, key=preference)
    # Without a type, Slurm may pick any of the partition's nodes, so the share must fit them all.
    alike = [(other, count) for other, _, count in offers if other.partition == group.partition]
    megabytes = min(int(other.megabytes * _MEMORY_SHARE) // count for other, count in alike)
    return Gpu(
        type=kind if wanted.type else "",
        per_node=per_node,
        cpus=min(other.cpus // count for other, count in alike) or None,
        mem=f"{megabytes // 1024}G" if megabytes >= 1024 else None,
        partition=None if group.is_default or cluster.profile.gpus else group.partition,
    )


def _no_such_gpu(
    wanted: GpuRequest, partition: str | None, cluster: Cluster, known: set[str]
) -> UsageError:
    with_gpus = sorted({group.partition for group in node_groups(cluster, None) if group.gpus})
    if wanted.type and wanted.type not in known and known:
        return UsageError(
            f"{cluster.name} has no GPU called '{wanted.type}'.", suggest(wanted.type, known)
        )
    if wanted.type and not known and with_gpus:
        return UsageError(f"{cluster.name} does not name its GPUs.", f"Use --gpus {wanted.total}.")
    if with_gpus:
        return UsageError(
            f"partition '{partition}' of {cluster.name} has no such GPUs.",
            f"These partitions have GPUs: {', '.join(with_gpus)}.",
        )
    return UsageError(f"Slurm on {cluster.name} lists no GPUs.", "Leave out --gpus.")


def _is_type(kind: str, wanted: str | None) -> bool:
    return wanted is None or kind.lower() == wanted.lower()
