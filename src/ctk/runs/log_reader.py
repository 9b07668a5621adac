"""Reads a run's logs by offset, so that following them survives a broken connection."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import IO

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.clusters.schedulers.base import Write
from ctk.common.errors import CtkError, UsageError
from ctk.common.files import BLOCK_BYTES
from ctk.jobs.folder import RunFolder
from ctk.jobs.launchers import LAUNCHERS
from ctk.runs.records import RunRecord

_READ = script(__file__, "read_logs")


@dataclass(frozen=True)
class Filter:
    rank: int | None = None
    task: int | None = None
    attempt: int | None = None


def show(output: bytes) -> None:
    """Pass a job's output on to ctk's own."""
    if not output:
        return
    if buffer := getattr(sys.stdout, "buffer", None):
        sys.stdout.flush()
        buffer.write(output)
    else:  # as in a notebook
        sys.stdout.write(output.decode(errors="replace"))
    sys.stdout.flush()


class Reader:
    """Reads what is new in a run's logs, and notices when an attempt starts or ends.

    With no `write`, it does only the noticing.
    """

    def __init__(
        self, record: RunRecord, cluster: Cluster, wanted: Filter, write: Write | None
    ) -> None:
        self._run, self._host, self._wanted, self._write = record.run, cluster.host, wanted, write
        self._files: dict[str, _File] = {}
        self._by_rank = wanted.rank is not None and _has_rank_logs(record, wanted.rank)
        self.notes = b""
        if wanted.task is not None and wanted.task not in (t.index for t in self._run.tasks):
            raise UsageError(f"run {self._run.id} has no task {wanted.task}.")
        if wanted.attempt and wanted.attempt > self._run.attempts and not self._run.is_active:
            raise UsageError(f"run {self._run.id} had {self._run.attempts} attempt(s).")

    def read(self) -> bool:
        """Write what is new, and say whether there was any."""
        files = self._wanted_files()
        offsets = [word for name, file in files.items() for word in (name, file.offset)]
        before = sum(file.offset for file in files.values())
        with self._host.stream(_READ, self._run.folder, *offsets) as output:
            self.notes = output.readline()
            if self.notes == b"gone\n":
                raise CtkError(
                    f"the folder of run {self._run.id} is not on {self._host.name}.",
                    "It was purged, or `ctk gc` removed it after it had been fetched.",
                )
            for file in files.values():
                file.take(output, int(output.readline()))
        return sum(file.offset for file in files.values()) > before

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()

    def _wanted_files(self) -> dict[str, _File]:
        run, wanted = self._run, self._wanted
        for index, part in run.parts:
            if self._write and wanted.task in (None, index):
                label = f"[task {index}] " if run.tasks and wanted.task is None else ""
                numbers = [wanted.attempt] if wanted.attempt else range(1, part.attempts + 1)
                rank_logs = [RunFolder.rank_log(number, wanted.rank or 0) for number in numbers]
                for name in rank_logs if self._by_rank else [RunFolder.LOG]:
                    file = _File(self._write, label, None if self._by_rank else wanted.attempt)
                    self._files.setdefault(f"{RunFolder.task(index)}/{name}", file)
        return self._files


@dataclass
class _File:
    write: Write
    label: str
    only_attempt: int | None
    offset: int = 0
    _unfinished_line: bytes = b""
    _attempt: int = 0

    def take(self, source: IO[bytes], count: int) -> None:
        end = self.offset + count
        while self.offset < end and (block := source.read(min(end - self.offset, BLOCK_BYTES))):
            self.offset += len(block)
            if not self.label and not self.only_attempt:
                self.write(block)
                continue
            *lines, self._unfinished_line = (self._unfinished_line + block).split(b"\n")
            self.write(b"".join(map(self._shown, lines)))

    def flush(self) -> None:
        if self._unfinished_line:
            self.write(self._shown(self._unfinished_line))

    def _shown(self, line: bytes) -> bytes:
        text = line.decode(errors="replace") if self.only_attempt else ""
        if header := RunFolder.ATTEMPT_HEADER.search(text):
            self._attempt = int(header[1])
        wanted = self.only_attempt in (None, self._attempt)
        return self.label.encode() + line + b"\n" if wanted else b""


def _has_rank_logs(record: RunRecord, rank: int) -> bool:
    job = record.job()
    if not 0 <= rank < job.resources.ranks:
        last = job.resources.ranks - 1
        raise UsageError(f"run {record.run.id} has ranks 0 to {last}, not {rank}.")
    return LAUNCHERS[job.launcher].has_rank_logs(job.resources)
