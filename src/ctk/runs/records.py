"""The runs started from this machine.

Each has a folder named TIME-PROJECT-ID, so that one listing orders and finds them. In it,
run.json is small and changes; job.json holds what was submitted.
"""

from __future__ import annotations

import os
import secrets
import shutil
import string
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctk.common import locks, messages, paths, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project, project_key
from ctk.runs.experiment import Job
from ctk.runs.model import Run

RunRef = Run | str | int | None


class RunRecord(stored.Record):
    run: Run
    project: str
    fingerprint: str = ""  # of the request, to recognise the same command being run again
    submission: int = 1  # `ctk resume` makes further ones
    earlier_jobs: list[str] = []
    earlier_attempts: dict[int, int] = {}  # those of earlier submissions, by task
    confirmed: bool = False  # whether this submission is known to have been accepted
    settled: bool = False  # whether the cluster has nothing more to say
    runner_pid: int | None = None  # of the ctk that drives a local run

    @property
    def folder(self) -> Path:
        moment = self.run.submitted_at.strftime("%Y%m%dT%H%M%S%f")
        return _folder() / f"{moment}-{self.project}-{self.run.id}"

    def save(self) -> None:
        stored.save(self.folder / "run.json", self)

    def reload(self) -> RunRecord:
        return _load(self.folder)

    def job(self) -> Job:
        return stored.load(Job, self.folder / "job.json")

    def save_job(self, job: Job) -> None:
        stored.save(self.folder / "job.json", job)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """The right to change the record. It is False while another process is submitting."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with locks.try_exclusive(self.folder / "lock") as claimed:
            yield claimed


def new_id() -> str:
    """It starts with a letter, so that it is never taken for a Slurm job id."""
    letters = [letter for letter in string.ascii_lowercase if letter not in "aeilou"]
    rest = (secrets.choice([*letters, *"23456789"]) for _ in range(7))
    return secrets.choice(letters) + "".join(rest)


def newest_first(project_root: Path | None = None) -> Iterator[RunRecord]:
    key = f"-{project_key(project_root)}-" if project_root else "-"
    for name in _names():
        if key in name:
            try:
                yield _load(_folder() / name)
            except FileNotFoundError:  # it is just being made
                continue
            except stored.Unreadable as error:
                messages.warn(f"skipping a run: {error.cause}")


def find(ref: RunRef) -> RunRecord:
    """By id, by a unique start of one, by Slurm job id, or else the project's latest."""
    if ref is None:
        root = Project.find().root
        if latest := next(newest_first(root), None):
            return latest
        raise CtkError(f"{root} has no runs yet.", "`ctk status --all` lists every project's.")
    text = ref.id if isinstance(ref, Run) else str(ref).strip()
    if text.isdigit():
        found = [r for r in newest_first() if text in (r.run.job_id, *r.earlier_jobs)]
        found = list({record.run.cluster: record for record in reversed(found)}.values())
    else:
        names = [name for name in _names() if name.rpartition("-")[2].startswith(text or "-")]
        found = [_load(_folder() / name) for name in names[:10]]
    if not found:
        raise UsageError(f"there is no run '{text}'.", "`ctk status --all` lists them.")
    if len(found) > 1:
        choices = ", ".join(f"{record.run.id} (on {record.run.cluster})" for record in found)
        raise UsageError(f"'{text}' could be {choices}.", "Give more of the run's id.")
    return found[0]


def _names() -> list[str]:
    return sorted(os.listdir(_folder()), reverse=True) if _folder().is_dir() else []  # noqa: PTH208


def _load(folder: Path) -> RunRecord:
    return stored.load(RunRecord, folder / "run.json")


def _folder() -> Path:
    return paths.state_dir() / "runs"
