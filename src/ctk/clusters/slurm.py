"""Reads Slurm's replies. They are asked for in plain formats that every version since 18.08 has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ctk.common import stored, units, userfiles
from ctk.common.errors import UsageError

State = Literal[
    "pending",
    "running",
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out_of_memory",
    "preempted",
    "unknown",
]

_SLURM_STATES: dict[State, str] = {
    "pending": "PENDING CONFIGURING REQUEUED REQUEUE_HOLD REQUEUE_FED RESV_DEL_HOLD SPECIAL_EXIT",
    "running": "RUNNING COMPLETING SUSPENDED STOPPED SIGNALING STAGE_OUT RESIZING",
    "completed": "COMPLETED",
    "failed": "FAILED NODE_FAIL BOOT_FAIL LAUNCH_FAILED",
    "cancelled": "CANCELLED REVOKED",
    "timeout": "TIMEOUT DEADLINE",
    "out_of_memory": "OUT_OF_MEMORY",
    "preempted": "PREEMPTED",
}
_STATES = {word: state for state, words in _SLURM_STATES.items() for word in words.split()}
_JOB = re.compile(r"([0-9]+)(?:_([0-9]+|\[[0-9,:%-]+\]))?")
_GPU_GRES = re.compile(r"(?:^|,)gpu(?::([^:(,]+))?:([0-9]{1,18})")
# Slurm's own names for slices end like a100_1g.5gb. Sites also write 1g_5gb, or simply mig.
_MIG_SLICE = re.compile(r"[1-7]g\.[0-9]|(?<![a-z0-9])[1-7]g[_-]?[0-9]+gb|mig", re.IGNORECASE)
MAX_ARRAY_TASKS = 100_000


class NodeGroup(stored.Record):
    """Nodes of one partition that are alike."""

    partition: str
    is_default: bool
    max_seconds: int | None
    count: int
    cpus: int  # this and the memory are what jobs can have, without what a node keeps for itself
    megabytes: int
    gpus: dict[str, int]  # by type; "" where Slurm has no name for them

    def gpus_of_type(self, wanted: str | None) -> dict[str, int]:
        """The GPUs of that type or, with none, all that are whole."""
        if wanted is None:
            return {kind: count for kind, count in self.gpus.items() if not is_mig_slice(kind)}
        return {kind: count for kind, count in self.gpus.items() if kind.lower() == wanted.lower()}


@dataclass(frozen=True)
class JobReport:
    """What squeue or sacct says of a job, or of one task of an array."""

    job_id: str
    task: int | None
    slurm_state: str
    reason: str
    start: int | None
    workdir: str
    end: int | None = None  # of a running job, when its time is up

    @property
    def state(self) -> State:
        return _STATES.get(self.slurm_state, "unknown")


def is_mig_slice(gpu_type: str) -> bool:
    return bool(_MIG_SLICE.search(gpu_type))


def parse_node_groups(lines: Iterable[str]) -> list[NodeGroup]:
    """Lines of `sinfo --format='%P|%l|%D|%c|%m|%G'`."""
    groups = []
    for line in lines:
        if match := re.fullmatch(
            r"([^|]+)\|([^|]+)\|(\d{1,18})\|(\d{1,18})\+?\|(\d{1,18})\+?\|(.*)", line.strip()
        ):
            partition, limit, count, cpus, megabytes, gres = match.groups()
            groups.append(
                NodeGroup(
                    partition=partition.removesuffix("*"),
                    is_default=partition.endswith("*"),
                    max_seconds=units.parse_seconds(limit) if limit[0].isdigit() else None,
                    count=int(count),
                    cpus=int(cpus),
                    megabytes=int(megabytes),
                    gpus=_gpus_in(gres),
                )
            )
    return groups


def without_reserved(groups: Iterable[NodeGroup], lines: Iterable[str]) -> list[NodeGroup]:
    """Take off the cores and memory that nodes keep for the system, which sinfo counts in.

    Each line has a number of nodes, and the fields of `scontrol show node` that they share.
    """
    left, reduced = [group.model_copy() for group in groups], []
    for line in lines:
        fields = dict(re.findall(r"(\w+)=(\S*)", f"count={line}"))
        numbers = Counter(
            {key: int(text) for key, text in fields.items() if re.fullmatch("[0-9]{1,18}", text)}
        )
        cpus, megabytes = numbers["CPUTot"], numbers["RealMemory"]
        usable = {
            "cpus": numbers["CPUEfctv"] or cpus - _reserved_cpus(numbers, fields),
            "megabytes": megabytes - numbers["MemSpecLimit"],
        }
        shape = (cpus, megabytes, _gpus_in(fields.get("Gres", "")))
        partitions = fields.get("Partitions", "").split(",")
        for group in left:
            if group.partition in partitions and (group.cpus, group.megabytes, group.gpus) == shape:
                count = min(numbers["count"], group.count)
                reduced.append(group.model_copy(update={"count": count, **usable}))
                group.count -= count
    return [group for group in (*left, *reduced) if group.count]


def _reserved_cpus(numbers: Counter[str], fields: dict[str, str]) -> int:
    """For Slurm before 22.05, which has no CPUEfctv."""
    spans = re.findall("([0-9]{1,9})(?:-([0-9]{1,9}))?", fields.get("CPUSpecList", ""))
    listed = sum(int(last or first) - int(first) + 1 for first, last in spans)
    return numbers["CoreSpecCount"] * (numbers["ThreadsPerCore"] or 1) or listed


def _gpus_in(gres: str) -> dict[str, int]:
    return {kind: int(number) for kind, number in _GPU_GRES.findall(gres)}


def parse_jobs(lines: Iterable[str]) -> list[JobReport]:
    """Lines of `id|state|reason|start[,end]|workdir`. Other lines are a site's chatter."""
    reports = []
    for line in lines:
        fields = line.split("|", 4)
        if len(fields) < 5 or not (job := _JOB.fullmatch(fields[0].strip())):
            continue
        state = fields[1].strip().partition(" ")[0]  # sacct says "CANCELLED by 1000"
        start, _, end = map(_epoch, fields[3].partition(","))
        tasks = parse_array(job[2].strip("[]").partition("%")[0]) if job[2] else [None]
        reports += [
            JobReport(job[1], task, state, fields[2], start, fields[4], end) for task in tasks
        ]
    return reports


def _epoch(text: str) -> int | None:
    """Slurm writes a word, such as NONE or N/A, for a time that it does not have."""
    return int(text) if re.fullmatch("[0-9]{1,11}", text) else None


def task_id(job_id: str, task: int | None) -> str:
    """Slurm's name for one task of an array, or for a job that is no array."""
    return job_id if task is None else f"{job_id}_{task}"


def parse_array(spec: str) -> list[int]:
    """The task numbers of an array such as '0-9:2,15'."""
    tasks: list[int] = []
    shown = userfiles.excerpt(spec)
    for part in spec.replace(" ", "").split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", part)
        span = match and range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        if not span:
            raise UsageError(f"'{shown}' is not an array.", "Write it like 0-9 or 1,3,5-11:2.")
        if len(tasks) + len(span) > MAX_ARRAY_TASKS:
            raise UsageError(f"array '{shown}' has more than {MAX_ARRAY_TASKS:,} tasks.")
        tasks += span
    return sorted(set(tasks))


def format_array(tasks: Iterable[int]) -> str:
    spans: list[list[int]] = []
    for task in sorted(tasks):
        if spans and spans[-1][1] == task - 1:
            spans[-1][1] = task
        else:
            spans.append([task, task])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
