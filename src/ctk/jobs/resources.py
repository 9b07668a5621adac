"""Turns what the user asked for into nodes, cores, memory and time that the cluster allows."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from ctk.clusters.cluster import Cluster
from ctk.clusters.site import Gpu, Limits, Site
from ctk.clusters.slurm import NodeGroup
from ctk.common import stored, units
from ctk.common.errors import UsageError
from ctk.jobs import extra_options, gpu_choice
from ctk.jobs.extra_options import GpuShare
from ctk.jobs.options import RunOptions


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
    pack: int = 1  # the tasks that share all this. Each of them has `procs_per_node`

    @property
    def share(self) -> Resources:
        """What one task has. With more tasks than GPUs or cores, several have the same one."""
        if self.pack == 1:
            return self
        shared = self.model_dump(include={"gpus_per_node", "cpus_per_node", "megabytes_per_node"})
        parts = {name: max(1, whole // self.pack) for name, whole in shared.items() if whole}
        return self.model_copy(update={**parts, "pack": 1})

    def with_share(self, share: Resources) -> Resources:
        """These resources, once a launcher has decided how much of its share a task can use."""
        if self.pack == 1:
            return share
        return self.model_copy(update={"procs_per_node": share.procs_per_node})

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
        text += f", for {units.duration(self.seconds)}" if self.seconds else ""
        return f"{text}, shared by {self.pack} tasks" if self.pack > 1 else text


@dataclass(frozen=True)
class GpuRequest:
    type: str | None
    total: int


def parse_gpus(text: str | None) -> GpuRequest:
    match = re.fullmatch(r"(?:gpu:)?(?:([\w.+-]+):)?([0-9]{1,6})", (text or "0").strip(), re.ASCII)
    if not match:
        raise UsageError(f"--gpus takes N or TYPE:N, such as 4 or a100:4, not '{text}'.")
    return GpuRequest(match[1], int(match[2]))


def resolve(options: RunOptions, cluster: Cluster, pack: int = 1) -> Resources:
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
        pack=pack,
    )
    gpu = None
    if share := extra_options.gpu_share(extra_options.parse(site, options.sbatch)):
        _place_share(resources, wanted, share)
    elif wanted.total:
        gpu = _place_gpus(resources, wanted, options, cluster)
    if pack > 1:
        _check_pack(resources)
    resources.procs_per_node = options.procs or resources.share.gpus_per_node or 1
    _add_cores_and_memory(resources, gpu, options, cluster)
    return resources


def node_groups(cluster: Cluster, partition: str | None) -> list[NodeGroup]:
    """The probed nodes that a job for these partitions (or for any) may get."""
    groups = cluster.facts.node_groups if cluster.facts else []
    return [group for group in groups if not partition or group.partition in partition.split(",")]


def node_groups_with_gpus(resources: Resources, cluster: Cluster) -> list[NodeGroup]:
    """Those of the job's partitions that have as many of its GPUs as it needs on a node."""
    return [
        group
        for group in node_groups(cluster, resources.partition)
        if sum(group.gpus_of_type(resources.gpu_type).values()) >= resources.gpus_per_node
    ]


def partition_limits(resources: Resources, site: Site) -> Limits:
    limits = site.partitions.get(resources.partition or "", Limits())
    if limits.cpu_partition and not resources.gpus_per_node:
        return site.partitions.get(limits.cpu_partition, Limits())
    return limits


def _place_gpus(
    resources: Resources, wanted: GpuRequest, options: RunOptions, cluster: Cluster
) -> Gpu:
    gpu = _choose_gpu(wanted, resources, cluster, options.force)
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
        totals = {total for total in totals if total <= (gpu.max_total or total)} or totals
        where = f"on {options.nodes} node(s) of" if options.nodes else "on"
        raise UsageError(
            f"a job cannot get {wanted.total} GPUs {where} {cluster.name}, whose nodes have "
            f"{gpu.per_node} each.",
            f"These totals would work: {', '.join(map(str, sorted(totals)))}.",
        )
    resources.nodes, resources.gpus_per_node = nodes, wanted.total // nodes
    return gpu


def _choose_gpu(wanted: GpuRequest, resources: Resources, cluster: Cluster, force: bool) -> Gpu:
    site, groups = cluster.profile, node_groups(cluster, resources.partition)
    if gpu := gpu_choice.documented(wanted.type, site):
        return gpu
    if gpu := gpu_choice.probed(wanted.type, groups, site, resources.seconds, resources.partition):
        return gpu
    if force or not (site.gpus or cluster.facts):
        return Gpu(type=wanted.type or "", per_node=wanted.total)
    raise gpu_choice.why_none(wanted.type, wanted.total, resources.partition, cluster)


def _place_share(resources: Resources, wanted: GpuRequest, share: GpuShare) -> None:
    """A share counts as one GPU on each node. --gpus may say the same, as a repeated run does."""
    is_same_type = not wanted.type or wanted.type.lower() == (share.type or "").lower()
    if wanted.total not in (0, resources.nodes) or not is_same_type:
        raise UsageError(
            f"--gres={share.request} asks for a part of one GPU on each node, and --gpus asks for "
            "something else.",
            "Leave out one of them; --gpus 0 overrides ctk.toml. A type goes in as shard:TYPE:N.",
        )
    resources.gpus_per_node, resources.gpu_type = 1, share.type


def _check_pack(resources: Resources) -> None:
    pack, gpus = resources.pack, resources.gpus_per_node
    if resources.nodes > 1:
        one_node = f"--gpus {gpus}" if gpus else "--nodes 1"
        raise UsageError(
            f"the tasks of a pack share one node, and this asks for {resources.nodes}.",
            f"Use {one_node} with a smaller --pack, and each pack gets a node. "
            "For tasks that need several nodes, leave out --pack.",
        )
    if gpus and gpus % pack and pack % gpus:
        even = [size for size in range(2, pack + gpus) if gpus % size == 0 or size % gpus == 0]
        fewer, more = [size for size in even if size < pack], [size for size in even if size > pack]
        raise UsageError(
            f"{pack} tasks cannot share {gpus} GPUs evenly.",
            f"Use {' or '.join(f'--pack {size}' for size in fewer[-1:] + more[:1])}.",
        )


def _add_cores_and_memory(
    resources: Resources, gpu: Gpu | None, options: RunOptions, cluster: Cluster
) -> None:
    """What the site advises is cut to the partition's limits, and to what its nodes can give."""
    site, caps = cluster.profile, partition_limits(resources, cluster.profile)
    groups = node_groups_with_gpus(resources, cluster) if gpu else []
    most_cpus = max((group.cpus for group in groups), default=None)
    most_megabytes = max((group.megabytes for group in groups), default=None)

    advised_cpus = (gpu.cpus or 0) * resources.gpus_per_node if gpu else 0
    # With no advice, each process of a pack gets a core.
    advised_cpus = advised_cpus or resources.procs_per_node * resources.pack
    cpus = _at_most(advised_cpus, caps.max_cpus, most_cpus)
    resources.cpus_per_node = options.cpus or max(cpus, resources.procs_per_node)

    if options.mem:
        resources.megabytes_per_node = units.parse_megabytes(options.mem)
    elif advice := (gpu.mem if gpu else site.mem_per_cpu):
        count = resources.gpus_per_node if gpu else resources.cpus_per_node
        advised = units.parse_megabytes(advice) * count
        cap = units.parse_megabytes(caps.max_mem) if caps.max_mem else None
        resources.megabytes_per_node = _at_most(advised, cap, most_megabytes)
    if site.mem_option == "none":
        resources.megabytes_per_node = None


def _at_most(value: int, *limits: int | None) -> int:
    return min([value, *(limit for limit in limits if limit)])
