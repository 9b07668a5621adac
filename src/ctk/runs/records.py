"""This machine's copies of the runs' records. sync.py renews them from the cluster's.

Each has a folder named TIME-PROJECT-ID, so that one listing orders and finds them. In it,
run.json is small and changes; job.json holds what was submitted, and commands.json what the job
then ran.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path, PurePosixPath

from ctk.clusters.profile import LOCAL
from ctk.common import locks, paths, stored
from ctk.common.image import Image
from ctk.jobs.datasets import Dataset
from ctk.jobs.experiment import Experiment
from ctk.jobs.folder import RunFolder
from ctk.jobs.options import LauncherName
from ctk.jobs.resources import Resources
from ctk.jobs.spec import JobSpec
from ctk.runs.model import Progress, Run

RunRef = Run | str | int | None

RUN, JOB, COMMANDS = "run.json", "job.json", "commands.json"
MINUTES_TO_GET_A_JOB = 10  # for a submission whose answer was lost
_TIME_FORMAT = "%Y%m%dT%H%M%S%f"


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


class Commands(stored.Record):
    """Each attempt's srun and apptainer commands. Of an array, those of its first task."""

    by_attempt: dict[int, list[str]]


class RunRecord(stored.Record):
    run: Run
    project: str  # the key of the project's path
    project_inode: int | None = None  # which the project's folder keeps when it is renamed
    machine: str | None = None  # that started the run. Records without one are this machine's
    repeats: str | None = None  # the run that this one is a rerun of
    is_allocation: bool = False  # whether it only holds nodes, for other runs
    library: str = ""  # the fingerprint of an allocation's lib/
    fingerprint: str = ""  # only records of format 1 have one, and nothing reads it
    submission: int = 1  # `ctk resume` makes further ones
    token: str = ""  # random, and new for each try at a submission. The cluster keeps the winner's
    resumed_at: float = 0  # when this submission was last tried, unless it is the first
    waits_for: dict[str, str] = {}  # the jobs that this submission was queued after, by their runs
    earlier_jobs: list[str] = []
    earlier_attempts: dict[int, int] = {}  # those of earlier submissions, by task
    confirmed: bool = False  # whether the user has had the answer to this submission
    settled: bool = False  # whether this submission's outcome is final
    runner_pid: int | None = None  # of the ctk that submitted it, and that starts a local run

    @property
    def folder(self) -> Path:
        moment = self.run.submitted_at.strftime(_TIME_FORMAT)
        return _folder() / f"{moment}-{self.project}-{self.run.id}"

    @property
    def run_folder(self) -> RunFolder:
        """The run's folder on its cluster. `folder` is this record's."""
        return RunFolder(PurePosixPath(self.run.folder))

    @property
    def has_folder(self) -> bool:
        """Whether this submission is known to have reached the cluster."""
        return self.confirmed or self.run.job_id is not None

    @property
    def is_abandoned(self) -> bool:
        """Whether this is a `ctk resume` that was cut off too long ago to be still on its way."""
        is_overdue = time.time() - self.resumed_at > MINUTES_TO_GET_A_JOB * 60
        return self.submission > 1 and not self.has_folder and is_overdue

    @property
    def is_own(self) -> bool:
        return self.machine is None or self.machine == paths.machine_id()

    @property
    def version(self) -> tuple[int, str, bool, int | None]:
        """What changes with each step of a submission, and not with the job's progress."""
        return self.submission, self.token, self.confirmed, self.runner_pid

    def accept(self, job_id: str | None, tasks: Sequence[int]) -> None:
        """Note the job that this submission, of these tasks, has become."""
        for part in self._parts(tasks):
            part.job_id = job_id

    def confirm(self) -> None:
        """Save that the same command would now be a new request."""
        self.confirmed = True
        self.save()

    def begin_next_submission(self, tasks: Sequence[int]) -> None:
        """Make the run, and these tasks of it, pending again."""
        if self.has_folder:  # otherwise the last submission was interrupted, and is taken up again
            self.submission += 1
            self.earlier_jobs += filter(None, [self.run.job_id])
            self.earlier_attempts = {index or 0: part.attempts for index, part in self.run.parts}
        self.confirmed = self.settled = False
        self.run.allocation = None  # it continues in a job of its own
        self.resumed_at, self.waits_for = time.time(), {}
        for part in self._parts(tasks):
            part.state = "pending"
            part.job_id = part.exit_code = part.reason = part.next_step = part.error = None

    def _parts(self, tasks: Sequence[int]) -> list[Progress]:
        chosen = set(tasks)
        return [self.run, *(task for task in self.run.tasks if task.index in chosen)]

    def become(self, newer: RunRecord) -> None:
        """Take all of another record's values, so that whoever holds this one sees them."""
        for name, value in newer:
            setattr(self, name, value)

    def save(self) -> None:
        with self.saving():
            stored.save(self.folder / RUN, self)

    def on_disk(self) -> RunRecord | None:
        return Entry(self.folder).load()

    def job(self) -> SubmittedJob:
        try:
            return stored.load(SubmittedJob, self.folder / JOB)
        except FileNotFoundError:
            raise stored.Unreadable(
                f"this machine has no record of how run {self.run.id} was submitted.",
                f"Its job script is {self.run_folder.script}, on {self.run.cluster}.",
            ) from None

    def job_if_known(self) -> SubmittedJob | None:
        with suppress(stored.Unreadable):
            return self.job()
        return None

    def save_job(self, job: SubmittedJob) -> None:
        stored.save(self.folder / JOB, job)

    def image_path(self, image: Image) -> PurePosixPath:
        """Where the run's job read its image."""
        if image.in_place or self.run.cluster == LOCAL:
            return PurePosixPath(image.path)
        return self.run_folder.image(image.digest)

    def commands(self) -> dict[int, list[str]]:
        with suppress(FileNotFoundError, stored.Unreadable):
            return stored.load(Commands, self.folder / COMMANDS).by_attempt
        return {}

    def save_commands(self, commands: Commands) -> None:
        if commands.by_attempt:
            stored.save(self.folder / COMMANDS, commands)

    def discard(self) -> None:
        Entry(self.folder).discard()

    def submitting(self) -> AbstractContextManager[None]:
        """The lock that is held from the start of a submission to its answer."""
        waiting_for = f"another ctk to submit run {self.run.id}"
        return locks.exclusive(self.folder / "lock", waiting_for=waiting_for)

    @property
    def is_being_submitted(self) -> bool:
        return locks.is_held(self.folder / "lock")

    def saving(self) -> AbstractContextManager[None]:
        """The lock that is held, only for a moment, to compare run.json and replace it."""
        return locks.exclusive(self.folder / "save.lock")


@dataclass(frozen=True)
class Entry:
    """A record's folder. Its name says a little, even if the record in it is damaged."""

    folder: Path

    @property
    def run_id(self) -> str:
        return self.folder.name.rpartition("-")[2]

    @property
    def project(self) -> str:
        return self.folder.name.split("-")[1]

    @property
    def submitted_at(self) -> datetime:
        moment = self.folder.name.partition("-")[0]
        return datetime.strptime(moment, _TIME_FORMAT).replace(tzinfo=timezone.utc)

    def load(self) -> RunRecord | None:
        """Return None if the record is just being made, or is damaged."""
        with suppress(FileNotFoundError, stored.Unreadable):
            return stored.load(RunRecord, self.folder / RUN)
        return None

    def damage(self) -> stored.Unreadable | None:
        try:
            stored.load(RunRecord, self.folder / RUN)
        except FileNotFoundError:
            return None
        except stored.Unreadable as error:
            return error
        return None

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def entries() -> list[Entry]:
    """Newest first."""
    return [Entry(path) for path in sorted(_folder().glob("[0-9]*-*-*"), key=os.fspath)[::-1]]


def newest_first() -> Iterator[RunRecord]:
    """The records that can be read."""
    return filter(None, map(Entry.load, entries()))


def _folder() -> Path:
    return paths.state_dir() / "runs"
