"""A run's record as its folder on the cluster holds it."""

from __future__ import annotations

import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import PurePosixPath
from typing import IO, TypeVar

from ctk.clusters import slurm
from ctk.common import stored
from ctk.common.errors import Unreachable, UsageError
from ctk.jobs.folder import RunFolder
from ctk.runs import records
from ctk.runs.model import Run, Task
from ctk.runs.records import Commands, RunRecord, SubmittedJob

RecordT = TypeVar("RecordT", bound=stored.Record)

UNKNOWN = "unknown"  # the project and the machine of a run that left no record


class _JobOnCluster(SubmittedJob):
    cluster: str  # each laptop has its own name for the cluster, and ctk.toml uses this one


def files_for(record: RunRecord, *others: SubmittedJob | Commands | None) -> dict[str, bytes]:
    """The files to keep on the cluster, by their paths from the run's folder."""
    files: dict[str, stored.Record] = {records.RUN: record}
    for other in others:
        if isinstance(other, SubmittedJob):
            # The diff may quote files that must not leave this machine, such as an env file.
            git = other.experiment.git and other.experiment.git.model_copy(update={"diff": ""})
            fields = dict(other) | {"experiment": other.experiment.changed(git=git)}
            files[records.JOB] = _JobOnCluster(**fields, cluster=record.run.cluster)
        elif other:
            files[records.COMMANDS] = other
    folder = RunFolder.records(record.submission)
    return {f"{folder}/{name}": stored.to_bytes(content) for name, content in files.items()}


@dataclass
class ClusterRecord:
    """What send_records.sh sent of one run."""

    folder: PurePosixPath
    changed_at: float
    files: dict[str, bytes] = field(default_factory=dict)
    tasks: list[int] = field(default_factory=list)

    @property
    def submission(self) -> int:
        numbers = (name.removeprefix(RunFolder.TRIED) for name in self.files)
        return max((int(number) for number in numbers if number.isdigit()), default=1)

    @property
    def token(self) -> str:
        return self._text(f"{RunFolder.TRIED}{self.submission}")

    def record(self, cluster: str) -> RunRecord:
        record = self._load(RunRecord, records.RUN) or self._record_from_script()
        record.run.cluster, record.run.folder = cluster, str(self.folder)
        record.token = self.token
        if job_id := self._job_id(self.submission):  # the record was written before it had one
            tasks = [task.index for task in record.run.tasks if task.is_active]
            record.accept(job_id, self._queued_tasks() or tasks)
        return record

    def job(self, cluster: str) -> SubmittedJob | None:
        """What was submitted, with ctk.toml's entries for the cluster under this name for it."""
        if not (job := self._load(_JobOnCluster, records.JOB)):
            return None
        config = job.experiment.config
        for table in (config.get("clusters"), *config.get("datasets", {}).values()):
            if isinstance(table, dict) and job.cluster in table:
                table[cluster] = table[job.cluster]
        return SubmittedJob(**dict(job))

    def commands(self) -> Commands | None:
        return self._load(Commands, records.COMMANDS)

    def _record_from_script(self) -> RunRecord:
        """Format 1 kept records only on the laptop. The job's own notes will give the state."""
        run = Run(
            id=self.folder.name,
            name=self._directive("job-name").strip('"') or self.folder.name,
            cluster="",
            folder="",
            submitted_at=datetime.fromtimestamp(self.changed_at, timezone.utc),
            tasks=[Task(index=index) for index in sorted(self.tasks)],
        )
        earlier_jobs = list(filter(None, map(self._job_id, range(1, self.submission))))
        return RunRecord(
            run=run,
            project=UNKNOWN,
            machine=UNKNOWN,
            submission=self.submission,
            earlier_jobs=earlier_jobs,
        )

    def _queued_tasks(self) -> list[int]:
        with suppress(UsageError):
            return slurm.parse_array(self._directive("array").partition("%")[0])
        return []

    def _directive(self, name: str) -> str:
        found = re.search(f"^#SBATCH --{name}=(.*)", self._text(RunFolder.SCRIPT), re.MULTILINE)
        return found[1] if found else ""

    def _job_id(self, submission: int) -> str:
        return self._text(f"{RunFolder.JOB_ID}{submission}")

    def _text(self, name: str) -> str:
        return self.files.get(name, b"").decode(errors="replace").strip()

    def _load(self, model: type[RecordT], name: str) -> RecordT | None:
        name = f"{RunFolder.records(self.submission)}/{name}"
        try:
            return stored.from_bytes(model, self.files[name], self.folder / name)
        except stored.TooNew:
            raise
        except (KeyError, stored.Unreadable):
            return None


def read(pipe: IO[bytes]) -> Iterator[ClusterRecord]:
    """Read the output of send_records.sh, in which each run's folder comes before its files."""
    try:
        yield from _read(pipe)
    except tarfile.TarError as error:
        raise Unreachable(f"the runs' records arrived damaged: {error}.") from None


def _read(pipe: IO[bytes]) -> Iterator[ClusterRecord]:
    current = None
    with tarfile.open(fileobj=pipe, mode="r|") as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if not current or not path.is_relative_to(current.folder):
                yield from filter(None, [current])
                current = ClusterRecord(path, member.mtime)
            elif path.parent.name == RunFolder.TASKS and path.name.isdigit():
                current.tasks.append(int(path.name))
            elif member.isfile() and (content := archive.extractfile(member)):
                current.files[os.path.relpath(path, current.folder)] = content.read()
                current.changed_at = min(current.changed_at, member.mtime)
    yield from filter(None, [current])
