"""Reads a run's logs by offset, so that following them survives a broken connection."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common.errors import CtkError, UsageError
from ctk.runs import records
from ctk.runs.records import RunRecord, RunRef

ATTEMPT_HEADER = re.compile(r"ctk: === attempt (\d+) of run .*")
_READ = script(__file__, "read_logs")
_BLOCK_BYTES = 1 << 20

Write = Callable[[bytes], object]


@dataclass(frozen=True)
class Filter:
    rank: int | None = None
    task: int | None = None
    attempt: int | None = None


def logs(
    run: RunRef = None,
    *,
    rank: int | None = None,
    task: int | None = None,
    attempt: int | None = None,
) -> str:
    """A run's output so far. To stream it, use `wait(run, follow=True)`."""
    pieces: list[bytes] = []
    read_once(run, Filter(rank, task, attempt), pieces.append)
    return b"".join(pieces).decode(errors="replace")


def read_once(run: RunRef, wanted: Filter, write: Write) -> None:
    from ctk.runs.state.status import refresh

    record = records.find(run)
    cluster = Cluster(record.run.cluster)
    if wanted.rank is not None or wanted.attempt is not None:
        refresh([record], cluster)
    reader = Reader(record, cluster, wanted, write)
    reader.read()
    reader.flush()


def task_folder(index: int | None) -> str:
    return "." if index is None else f"tasks/{index}"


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
    """With no `write`, it reads nothing and only notices attempts starting and ending."""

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
                rank_logs = [f"attempts/{number}/rank.{wanted.rank}.log" for number in numbers]
                for name in rank_logs if self._by_rank else ["log.txt"]:
                    file = _File(self._write, label, None if self._by_rank else wanted.attempt)
                    self._files.setdefault(f"{task_folder(index)}/{name}", file)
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
        while self.offset < end and (block := source.read(min(end - self.offset, _BLOCK_BYTES))):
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
        if self.only_attempt and (header := ATTEMPT_HEADER.search(line.decode(errors="replace"))):
            self._attempt = int(header[1])
        wanted = self.only_attempt in (None, self._attempt)
        return self.label.encode() + line + b"\n" if wanted else b""


def _has_rank_logs(record: RunRecord, rank: int) -> bool:
    from ctk.jobs.render import has_rank_logs

    job = record.job()
    ranks = job.resources.nodes * job.resources.procs_per_node
    if not 0 <= rank < ranks:
        raise UsageError(f"run {record.run.id} has ranks 0 to {ranks - 1}, not {rank}.")
    return has_rank_logs(job.launcher, job.resources)
