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

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES


class Task(Progress):
    index: int
    parameters: dict[str, str] = {}


class Run(Progress):
    id: str
    name: str
    cluster: str
    folder: str  # on the cluster
    submitted_at: datetime
    allocation: str | None = None  # the held allocation that it runs in
    tasks: list[Task] = []

    @property
    def parts(self) -> list[tuple[int | None, Progress]]:
        """Each task with its number, or else the run itself."""
        return [(task.index, task) for task in self.tasks] or [(None, self)]

    @property
    def exit_status(self) -> int:
        """For a shell: 0 only if the run completed."""
        return 0 if self.state == "completed" else self.exit_code or 1
