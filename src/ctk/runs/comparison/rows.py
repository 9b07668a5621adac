"""The rows that runs are compared by: one for a run, or one for each task of a sweep."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any

from ctk.clusters.slurm import State
from ctk.common import shell, stored
from ctk.jobs import sweeps
from ctk.runs.model import Progress
from ctk.runs.records import RunRecord
from ctk.runs.state import metrics

_PYTHON = re.compile(r"python[\d.]*")


class Row(stored.Record):
    id: str
    task: int | None
    name: str
    state: State
    exit_code: int | None
    cluster: str
    submitted_at: datetime
    duration_seconds: int | None  # of all attempts together, without the time in the queue
    commit: str | None
    command: list[str]  # without the sweep's parameters
    parameters: dict[str, str]
    metrics: dict[str, Any]  # nested ones have dotted names
    metrics_error: str | None

    @property
    def arguments(self) -> str:
        """The script and its arguments."""
        is_python = len(self.command) > 1 and _PYTHON.fullmatch(self.command[0])
        has_script = is_python and not self.command[1].startswith("-")
        return shell.join(self.command[1:] if has_script else self.command)

    def parameter(self, key: str) -> str | None:
        """The sweep's value for this key, or else the command's last `--key X` or `key=X`."""
        for spelling in (key, f"+{key}", f"++{key}"):  # the last two are Hydra's
            if spelling in self.parameters:
                return self.parameters[spelling]
        found = None
        for word, following in zip(self.command, [*self.command[1:], "--"], strict=False):
            name, equals, value = word.partition("=")
            if name.lstrip("-+") == key and equals:
                found = value
            elif name.lstrip("-") == key and word.startswith("-"):
                found = "true" if following.startswith("--") else following
        return found and sweeps.fill([found], self.parameters)[0]


def rows_of(record: RunRecord) -> list[Row]:
    run, job = record.run, record.job_if_known()
    experiment = job.experiment if job and not job.experiment.is_session else None
    git = job.experiment.git if job else None
    parameters = {task.index: task.parameters for task in run.tasks}
    return [
        Row(
            id=run.id,
            task=index,
            name=run.name,
            # If the cluster did not answer, the tasks still have the states of the last look.
            state="unknown" if run.state == "unknown" and part.is_active else part.state,
            exit_code=part.exit_code,
            cluster=run.cluster,
            submitted_at=run.submitted_at,
            duration_seconds=duration_seconds(part),
            commit=git.commit if git else None,
            command=experiment.command if experiment else [],
            parameters={} if index is None else parameters[index],
            metrics=metrics.flatten(part.metrics),
            metrics_error=part.metrics_error,
        )
        for index, part in run.parts
    ]


def duration_seconds(part: Progress) -> int | None:
    """Return None if it has not started, or if an attempt died without noting the time."""
    ended = part.history[:-1] if part.live else part.history
    seconds = part.live.seconds_used if part.live else 0
    for attempt in ended:
        if not attempt.started_at or not attempt.ended_at:
            return None
        seconds += max(0, int((attempt.ended_at - attempt.started_at).total_seconds()))
    return seconds if ended or part.live else None
