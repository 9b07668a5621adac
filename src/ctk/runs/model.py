"""What ctk reports about a run. These fields are the public JSON."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from ctk.clusters.slurm import State
from ctk.common import stored

ACTIVE_STATES = ("pending", "running")


class Attempt(stored.Record):
    """One start of a job. The figures of use are sampled, and absent where none was taken."""

    number: int
    job_id: str | None = None
    nodes: list[str] = []
    gpus: list[str] = []
    driver: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    exit_code: int | None = None
    cpu_seconds: int | None = None  # of all nodes together
    peak_megabytes: int | None = None  # of the fullest node
    gpu_percent: int | None = None


class GpuUse(stored.Record):
    """One of a job's GPUs. A figure is absent where the driver gives none, as for a MIG slice."""

    index: int  # among the job's GPUs on that node
    percent: int | None = None
    megabytes: int | None = None
    total_megabytes: int | None = None
    idle_seconds: int | None = None  # only once it has had no work for a minute


class NodeUse(stored.Record):
    """What a job uses on one node. The figures are absent where there is no recent sample."""

    name: str
    sampled_at: datetime | None = None
    cpus: float | None = None
    megabytes: int | None = None
    gpus: list[GpuUse] = []


class Live(stored.Record):
    """What a running job is doing."""

    seen_at: datetime  # by the cluster's clock
    seconds_used: int  # by this attempt
    ends_at: datetime | None = None  # Slurm's present limit, of the job or of its allocation
    seconds_left: int | None = None
    cpus_per_node: int | None = None  # this and the next are what was asked for
    megabytes_per_node: int | None = None
    nodes: list[NodeUse] = []
    runs: dict[str, State] | None = None  # only of an allocation: those that wait or run in it
    released_at: datetime | None = None  # of an idle allocation, unless it gets work before


class Progress(stored.Record):
    """How far a run, or one task of an array, has come."""

    job_id: str | None = None
    state: State = "pending"
    exit_code: int | None = None
    attempts: int = 0
    reason: str | None = None
    next_step: str | None = None
    error: str | None = None  # the end of the first failing rank's output
    estimated_start: datetime | None = None
    metrics: dict[str, Any] = {}  # from /outputs/metrics.json
    metrics_error: str | None = None  # why that file could not be read
    history: list[Attempt] = []
    live: Live | None = None  # only while it runs

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES


class Task(Progress):
    index: int
    parameters: dict[str, str] = {}
    pack: int | None = None  # with --pack, the number of the job that it shares with other tasks

    @property
    def array_index(self) -> int:
        """Its job's number in Slurm's array."""
        return self.index if self.pack is None else self.pack


class Run(Progress):
    id: str
    name: str
    cluster: str
    folder: str  # on the cluster
    submitted_at: datetime
    allocation: str | None = None  # the held allocation that it runs in
    from_run: str | None = None  # the run whose files it started from
    after: list[str] = []  # the runs of --after, or the trial of --smoke
    tasks: list[Task] = []

    @property
    def parts(self) -> list[tuple[int | None, Progress]]:
        """Each task with its number, or else the run itself."""
        return [(task.index, task) for task in self.tasks] or [(None, self)]

    @property
    def exit_status(self) -> int:
        """For a shell: 0 only if the run completed."""
        return 0 if self.state == "completed" else self.exit_code or 1
