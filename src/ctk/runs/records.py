"""The runs started from this machine.

Each has a folder named TIME-PROJECT-ID, so that one listing orders and finds them. In it,
run.json is small and changes; job.json holds what was submitted, and commands.json what the job
then ran.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ctk.common import locks, messages, paths, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.common.project import Project, project_key
from ctk.jobs.datasets import Dataset
from ctk.jobs.experiment import Experiment
from ctk.jobs.folder import RunFolder
from ctk.jobs.options import LauncherName
from ctk.jobs.resources import Resources
from ctk.jobs.spec import JobSpec
from ctk.runs.model import Progress, Run

RunRef = Run | str | int | None


class ExperimentWithImage(Experiment):
    image: Image


class SubmittedJob(stored.Record):
    """An experiment, and how it was placed on a cluster."""

    experiment: ExperimentWithImage
    launcher: LauncherName
    resources: Resources
    datasets: list[Dataset]
    script: str

    @classmethod
    def of(cls, spec: JobSpec, script: str) -> SubmittedJob:
        return cls(
            experiment=ExperimentWithImage(**dict(spec.experiment) | {"image": spec.image}),
            launcher=spec.placement.launcher.name,
            resources=spec.placement.resources,
            datasets=spec.placement.datasets,
            script=script,
        )


class _Commands(stored.Record):
    by_attempt: dict[int, list[str]]


class RunRecord(stored.Record):
    run: Run
    project: str
    fingerprint: str = ""  # of the request, to recognise the same command being run again
    submission: int = 1  # `ctk resume` makes further ones
    earlier_jobs: list[str] = []
    earlier_attempts: dict[int, int] = {}  # those of earlier submissions, by task
    confirmed: bool = False  # whether this submission is known to have been accepted
    settled: bool = False  # whether the cluster has nothing more to say
    runner_pid: int | None = None  # of the ctk that submitted it, and that starts a local run

    @property
    def folder(self) -> Path:
        moment = self.run.submitted_at.strftime("%Y%m%dT%H%M%S%f")
        return _folder() / f"{moment}-{self.project}-{self.run.id}"

    @property
    def run_folder(self) -> RunFolder:
        """The run's folder on its cluster. `folder` is this record's."""
        return RunFolder(PurePosixPath(self.run.folder))

    @property
    def has_folder(self) -> bool:
        """Whether this submission is known to have reached the cluster."""
        return self.confirmed or self.run.job_id is not None

    def confirm(self, job_id: str | None, tasks: Sequence[int], *, runner_pid: int) -> None:
        """Save that this submission, of these tasks, was accepted."""
        self.confirmed, self.runner_pid = True, runner_pid
        for part in self._parts(tasks):
            part.job_id = job_id
            if part.state == "unknown":  # as it is while an interrupted submission has no job
                part.state, part.reason, part.next_step = "pending", None, None
        self.save()

    def begin_next_submission(self, tasks: Sequence[int]) -> None:
        """Make the run, and these tasks of it, pending again."""
        if self.has_folder:  # otherwise the last submission was interrupted, and is taken up again
            self.submission += 1
            self.earlier_jobs += filter(None, [self.run.job_id])
            self.earlier_attempts = {index or 0: part.attempts for index, part in self.run.parts}
        self.confirmed = self.settled = False
        for part in self._parts(tasks):
            part.state = "pending"
            part.job_id = part.exit_code = part.reason = part.next_step = part.error = None

    def _parts(self, tasks: Sequence[int]) -> list[Progress]:
        chosen = set(tasks)
        return [self.run, *(task for task in self.run.tasks if task.index in chosen)]

    def exists(self) -> bool:
        return (self.folder / "run.json").exists()

    def save(self) -> None:
        stored.save(self.folder / "run.json", self)

    def reload(self) -> RunRecord:
        return _load(self.folder)

    def job(self) -> SubmittedJob:
        return stored.load(SubmittedJob, self.folder / "job.json")

    def save_job(self, job: SubmittedJob) -> None:
        stored.save(self.folder / "job.json", job)

    def commands(self) -> dict[int, list[str]]:
        """Each attempt's srun and apptainer commands. Of an array, those of its first task."""
        path = self.folder / "commands.json"
        return stored.load(_Commands, path).by_attempt if path.exists() else {}

    def save_commands(self, by_attempt: dict[int, list[str]]) -> None:
        if by_attempt:
            stored.save(self.folder / "commands.json", _Commands(by_attempt=by_attempt))

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Lock the record for a change. This yields False while another process holds the lock."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with locks.try_exclusive(self.folder / "lock") as claimed:
            yield claimed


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
    """Find a run by id, by a unique start of one, or by Slurm job id. None is the latest."""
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
