"""Reads Slurm's replies. They are asked for in plain formats that every version since 18.08 has."""

from __future__ import annotations

import re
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
MAX_ARRAY_TASKS = 100_000


class NodeGroup(stored.Record):
    """Nodes of one partition that are alike."""

    partition: str
    is_default: bool
    max_seconds: int | None
    count: int
    cpus: int
    megabytes: int
    gpus: dict[str, int]  # by type; "" where Slurm has no name for them


@dataclass(frozen=True)
class JobReport:
    """What squeue or sacct says of a job, or of one task of an array."""

    job_id: str
    task: int | None
    slurm_state: str
    reason: str
    start: int | None
    workdir: str

    @property
    def state(self) -> State:
        return _STATES.get(self.slurm_state, "unknown")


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
                    gpus={kind: int(number) for kind, number in _GPU_GRES.findall(gres)},
                )
            )
    return groups


def parse_jobs(lines: Iterable[str]) -> list[JobReport]:
    """Lines of `id|state|reason|start|workdir`. Lines of any other shape are a site's chatter."""
    reports = []
    for line in lines:
        fields = line.split("|", 4)
        if len(fields) < 5 or not (job := _JOB.fullmatch(fields[0].strip())):
            continue
        state = fields[1].strip().partition(" ")[0]  # sacct says "CANCELLED by 1000"
        start = int(fields[3]) if re.fullmatch("[0-9]{1,18}", fields[3]) else None
        tasks = parse_array(job[2].strip("[]").partition("%")[0]) if job[2] else [None]
        reports += [JobReport(job[1], task, state, fields[2], start, fields[4]) for task in tasks]
    return reports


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
