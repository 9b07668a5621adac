"""Counts the GPUs of a cluster that no job has, and that a job could get."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from ctk.clusters import deadline
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.common import messages, stored

_LIST_NODES = script(__file__, "list_nodes", login=True)
_SECONDS_TO_ANSWER = 30
# A node's state is words joined by +. Any other word, or an older Slurm's mark such as the * of a
# silent node, means that it takes no job: it is down, drained, reserved, or planned for another.
_USABLE_STATE = re.compile(
    r"(IDLE|MIXED)[~#]?(\+(CLOUD|COMPLETING|DYNAMIC\w*|POWER|POWERED_DOWN|POWER(ING)?_UP))*"
)
# Such as gpu:4, gpu:a100:4(S:0-1), gpu:(null):2(IDX:0,3) and shard:a100:3(3/4,0/4).
_GRES = re.compile(
    r"(?:^|,)(gpu|shard|mps):(?:(?:\(null\)|([^:(,]+)):)?([0-9]{1,9})(K?)(?:\(([^)]*)\))?"
)


class FreeGpus(stored.Record):
    """The GPUs of one type. A node counts once, however many partitions have it."""

    type: str  # Slurm's name, "gpu" if it has none, or "shard:TYPE"
    free: int = 0
    total: int = 0
    most_on_one_node: int = 0  # that are free
    partitions: dict[str, int] = {}  # how many are free in each


def ask(cluster: Cluster) -> list[FreeGpus]:
    """This never asks for a second factor, which would hold up the other clusters of a list."""
    cluster.host.connect(may_ask=False)
    with deadline.within(_SECONDS_TO_ANSWER), messages.step(f"Asking {cluster.name}"):
        return parse(cluster.host.call(_LIST_NODES))


def parse(output: str) -> list[FreeGpus]:
    reply, by_type = read_reply(output), dict[str, FreeGpus]()
    listed = (line.partition(" ") for line in reply.get("partition", []))
    is_up = {name: state == "up" for name, _, state in listed}
    for line in reply.get("nodes", []):
        node = dict(re.findall(r"(\w+)=(\S*)", line))
        partitions = [name for name in node.get("Partitions", "").split(",") if name in is_up]
        if not partitions:
            continue
        count, is_usable = _number(node, "count"), _takes_jobs(node)
        for kind, total, unused in _devices(node):
            free = unused if is_usable and any(is_up[name] for name in partitions) else 0
            gpus = by_type.setdefault(kind, FreeGpus(type=kind))
            gpus.total += count * total
            gpus.free += count * free
            gpus.most_on_one_node = max(gpus.most_on_one_node, free)
            for name in partitions:
                gpus.partitions[name] = gpus.partitions.get(name, 0) + count * free * is_up[name]
    for gpus in by_type.values():
        gpus.partitions = dict(sorted(gpus.partitions.items()))
    return [by_type[kind] for kind in sorted(by_type)]


def _takes_jobs(node: dict[str, str]) -> bool:
    """A GPU is of no use once other jobs have all of its node's cores or memory."""
    cpus = _number(node, "CPUEfctv") or _number(node, "CPUTot")
    megabytes = _number(node, "RealMemory") - _number(node, "MemSpecLimit")
    has_room = _number(node, "CPUAlloc") < cpus and _number(node, "AllocMem") < megabytes
    return has_room and bool(_USABLE_STATE.fullmatch(node.get("State", "")))


def _devices(node: dict[str, str]) -> Iterator[tuple[str, int, int]]:
    """Yield each type of GPU or shard, how many the node has, and how many no job has.

    Slurm gives out a GPU either whole or in shards, so each use takes from the other.
    """
    gpus, shards = Counter[str](), Counter[str]()
    for name, kind, count, _ in _entries(node.get("Gres", "")):
        if name != "mps":
            (gpus if name == "gpu" else shards)[kind] += count
    unused, unused_shards = gpus.copy(), shards.copy()
    for name, kind, count, detail in _entries(node.get("GresUsed", "")):
        taken = count if name == "gpu" else _gpus_shared(count, detail)
        _take(unused, kind, taken)
        if name == "shard" and not detail.startswith("IDX:"):
            _take(unused_shards, kind, count)
        elif shards[kind] or shards[""]:  # all the shards of these GPUs
            each = shards[kind] // gpus[kind] if shards[kind] and gpus[kind] else 0
            _take(unused_shards, kind, taken * (each or shards.total() // (gpus.total() or 1)))
    for kind, total in gpus.items():
        yield kind or "gpu", total, unused[kind]
    for kind, total in shards.items():
        yield f"shard:{kind}".removesuffix(":"), total, unused_shards[kind]


def _gpus_shared(count: int, detail: str) -> int:
    """How many GPUs have a share in use. At worst each share is on a GPU of its own.

    Slurm 24.11 lists USED/ALL for each GPU. With IDX, as in 22.05, the count is of GPUs already.
    """
    used = re.findall(r"([0-9]{1,18})/[0-9]", detail)
    return sum(int(number) > 0 for number in used) if used else count


def _take(unused: Counter[str], kind: str, count: int) -> None:
    """What is in use may be listed with a type where the node's own list has none, or without."""
    for name in [kind] if kind in unused else list(unused):
        taken = min(count, unused[name])
        unused[name] -= taken
        count -= taken


def _entries(gres: str) -> Iterator[tuple[str, str, int, str]]:
    for name, kind, count, kilo, detail in _GRES.findall(gres):
        yield name, kind, int(count) * (1024 if kilo else 1), detail


def _number(node: dict[str, str], key: str) -> int:
    return int(node[key]) if re.fullmatch("[0-9]{1,18}", node.get(key, "")) else 0
