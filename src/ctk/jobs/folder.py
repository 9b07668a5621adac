"""The paths of a run's folder. lib/README.md says what each file holds, and who writes it."""

from __future__ import annotations

import re
import secrets
import string
from dataclasses import dataclass
from pathlib import PurePosixPath


@dataclass(frozen=True)
class RunFolder:
    path: PurePosixPath  # ROOT/runs/ID, where ROOT is ctk's folder on the cluster

    # In the run's folder.
    SCRIPT = "job.sh"
    LIBRARY = "lib"
    ENTRYPOINT = "entrypoint.sh"
    FOREIGN_IMAGE = "foreign_image"
    TERMINAL_SCRIPT = "terminal.sh"
    REQUEST = "request.sh"
    QUEUE = "queue"
    NEEDS = "needs"
    SUBMITTING = "submitting"
    CANCELLED = "cancelled"
    SHARED = "shared"
    TRIED = "tried."  # then the submission's number
    JOB_ID = "job_id."  # likewise
    # In a task's folder, which is the run's own unless the run is an array.
    TASKS = "tasks"
    COMMAND = "command.sh"
    SECRETS = "secrets"
    LOG = "log.txt"
    ATTEMPTS = "attempts"
    # In an attempt's folder. The last three are the starts of names.
    NOTES = "job"
    COMMANDS = "commands"
    GPUS = "gpus."
    USE = "use."
    # The line with which each attempt begins its part of the log.
    ATTEMPT_HEADER = re.compile(r"ctk: === attempt (\d+) of run .*")

    @classmethod
    def new(cls, root: PurePosixPath) -> RunFolder:
        return cls(root / "runs" / new_run_id())

    @property
    def run_id(self) -> str:
        return self.path.name

    @property
    def root(self) -> PurePosixPath:
        return self.path.parents[1]

    @property
    def script(self) -> PurePosixPath:
        return self.path / self.SCRIPT

    @property
    def library(self) -> PurePosixPath:
        return self.path / self.LIBRARY

    @property
    def terminal_script(self) -> PurePosixPath:
        return self.path / self.TERMINAL_SCRIPT

    @property
    def secrets(self) -> PurePosixPath:
        return self.path / self.SECRETS

    @property
    def cancelled(self) -> PurePosixPath:
        return self.path / self.CANCELLED

    @property
    def note_patterns(self) -> list[str]:
        """Globs, from this folder, for the notes of every attempt of every task."""
        return [f"{self.task(task)}/{self.attempt('*')}/{self.NOTES}" for task in (None, "*")]

    def log(self, task: int | str | None) -> PurePosixPath:
        return self.path / self.task(task) / self.LOG

    def image(self, digest: str) -> PurePosixPath:
        """Images are beside the runs too."""
        return self.root / "images" / f"{digest.removeprefix('sha256:')}.sif"

    def pack_log(self, pack: int | str) -> PurePosixPath:
        return self.path / f"pack.{pack}.log"

    def code_layer(self, layer: str) -> PurePosixPath:
        """Layers are beside the runs, which share them."""
        return self.root / "code" / f"{layer}.tar.gz"

    @staticmethod
    def records(submission: int) -> str:
        """The folder of a submission's record, from the run's."""
        return f"records/{submission}"

    @staticmethod
    def outputs_link(run_id: str, task: int | None) -> str:
        """Another path of /outputs in the container, which a user can also make on a laptop."""
        return f"/tmp/.ctk-{run_id}-{task or 0}"

    @classmethod
    def task(cls, number: int | str | None) -> str:
        """A task's folder, from the run's. None stands for a run that is no array."""
        return "." if number is None else f"{cls.TASKS}/{number}"

    @classmethod
    def attempt(cls, number: int | str) -> str:
        """An attempt's folder, from its task's."""
        return f"{cls.ATTEMPTS}/{number}"

    @classmethod
    def rank_log(cls, attempt: int, rank: int) -> str:
        """A rank's log, from its task's folder."""
        return f"{cls.attempt(attempt)}/rank.{rank}.log"


def new_run_id() -> str:
    """Make an id that starts with a letter, so that it is never taken for a Slurm job id."""
    letters = [letter for letter in string.ascii_lowercase if letter not in "aeilou"]
    rest = (secrets.choice([*letters, *"23456789"]) for _ in range(7))
    return secrets.choice(letters) + "".join(rest)
