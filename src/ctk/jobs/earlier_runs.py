"""What a job takes from earlier runs: outputs as a dataset, or the files to start from."""

from __future__ import annotations

import posixpath
import re

from ctk.common import stored
from ctk.common.errors import UsageError
from ctk.jobs.folder import RunFolder

_OF_A_RUN = re.compile(r"(outputs|workspace)(/.+)?", re.DOTALL)
_OF_A_SWEEP = re.compile(
    rf"\.|{RunFolder.SHARED}(/.+)?|{RunFolder.TASKS}(/[0-9]+(/log\.txt|/{_OF_A_RUN.pattern})?)?",
    re.DOTALL,
)


class Source(stored.Record):
    """The run that `run:RUN` meant when the job was submitted."""

    id: str
    folder: str
    is_sweep: bool = False

    def path_of(self, part: str) -> str:
        """Where `run:RUN/PART` is on the cluster. A sweep is laid out as `ctk fetch` brings it."""
        path = posixpath.normpath(part if self.is_sweep else f"outputs/{part}")
        if self.is_sweep and not _OF_A_SWEEP.fullmatch(path):
            raise UsageError(
                f"run {self.id} is a sweep, whose results have no '{part}' at their top.",
                f"Write run:{self.id} for all tasks, or run:{self.id}/tasks/N/outputs/PATH.",
            )
        if not self.is_sweep and not _OF_A_RUN.fullmatch(path):
            raise UsageError(
                f"'{part}' leads out of the results of run {self.id}.",
                f"Write run:{self.id}/PATH, or run:{self.id}/../workspace/PATH.",
            )
        return posixpath.normpath(f"{self.folder}/{path}")


class Start(stored.Record):
    """The files that one task starts from."""

    task: int | None  # of the earlier run, if that is a sweep
    files: int  # how many it had at the submission. With fewer, some were purged since


class Origin(stored.Record):
    """The run of `--from`."""

    id: str
    folder: str
    submission: int = 1  # a later one has changed its files
    # By the new run's task, or under 0 if it has none. With None, a task starts from nothing.
    starts: dict[int, Start | None]

    def start_of(self, task: int | None) -> Start | None:
        """A sweep's trial has no number, and stands for the first task."""
        return next(iter(self.starts.values())) if task is None else self.starts[task]

    def setting_for(self, task: int | None) -> list[object]:
        """The words of the job's setting `origin`."""
        start = self.start_of(task)
        return [self.folder, RunFolder.task(start.task), start.files] if start else []
