"""Reads a run's logs by offset, so that following them survives a broken connection."""

from __future__ import annotations

import re
import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.clusters.schedulers.base import Write
from ctk.common import messages
from ctk.common.errors import CtkError, UsageError
from ctk.jobs.folder import RunFolder
from ctk.jobs.launchers import LAUNCHERS
from ctk.runs.following.log_lines import Lines, Output
from ctk.runs.records import RunRecord

_READ = script(__file__, "read_logs")
_FIND_TAILS = script(__file__, "find_tails")
# A progress bar is one line, which can grow to gigabytes. So a tail is limited in bytes too.
_TAIL_BYTES, _TAIL_BYTES_PER_LINE = 250_000, 4000
_MOST_TAIL_LINES = 10**12  # keeps the bytes within bash's numbers
_BLOCK_BYTES = 1 << 16  # small, so that a slow link shows output soon
_LONGEST_HEADING = 256


@dataclass(frozen=True)
class Filter:
    rank: int | None = None
    task: int | None = None
    attempt: int | None = None
    tail: int | None = None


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
        self._record, self._host, self._wanted = record, cluster.host, wanted
        self._output = Output(write) if write else None
        self._files: dict[str, _File] = {}
        self._by_rank = wanted.rank is not None and _has_rank_logs(record, wanted.rank)
        self._tail = wanted.tail  # until the files' offsets are there
        self.notes = b""
        run = record.run
        if wanted.task is not None and wanted.task not in (task.index for task in run.tasks):
            raise UsageError(f"run {run.id} has no task {wanted.task}.")
        if wanted.attempt and wanted.attempt > run.attempts and not run.is_active:
            raise UsageError(f"run {run.id} had {run.attempts} attempt(s).")

    def read(self) -> bool:
        """Write what is new, and say whether there was any."""
        run, here, found_any = self._record.run, _unguessable_spelling_of_here(), False
        self._add_wanted_files()
        if self._tail is not None:
            self._skip_to_tails(min(self._tail, _MOST_TAIL_LINES))
            self._tail = None
        rows = (f"{name} {file.offset} {file.end or ''}\n" for name, file in self._files.items())
        offsets = "".join(rows).encode()
        with self._host.stream(
            _READ, run.folder, here, feed=lambda pipe: pipe.write(offsets)
        ) as reply:
            self.notes = reply.readline()
            if self.notes == b"gone\n":
                raise CtkError(
                    f"the folder of run {run.id} is not on {self._host.name}.",
                    "It was purged, or `ctk gc` removed it after it had been fetched.",
                )
            for name, offset, block in _blocks(reply, here):
                self._files[name].offset = offset + len(block)
                self._files[name].lines.add(block)
                found_any = True
        return found_any

    def flush(self) -> None:
        for file in self._files.values():
            file.lines.flush()

    def _skip_to_tails(self, count: int) -> None:
        by_task: dict[int | None, list[str]] = {}
        for name, file in reversed(self._files.items()):
            by_task.setdefault(file.task, []).append(name)
        names = "".join(f"{' '.join(logs)}\n" for logs in by_task.values()).encode()
        attempt = None if self._by_rank else self._wanted.attempt
        most_bytes = _TAIL_BYTES + count * _TAIL_BYTES_PER_LINE
        arguments = (self._record.run.folder, count, most_bytes, attempt or "")
        reply = read_reply(
            self._host.call(_FIND_TAILS, *arguments, feed=lambda pipe: pipe.write(names))
        )
        for name, start in map(str.split, reply.get("start", [])):
            self._files[name].offset = int(start)
        for name, end in map(str.split, reply.get("end", [])):
            self._files[name].end = int(end)
        for name in reply.get("inside", []):
            self._files[name].lines.begin_inside_attempt()
        if "cut" in reply:
            size = messages.size(most_bytes)
            messages.say(f"These lines are very long, so only their last {size} are shown.")

    def _add_wanted_files(self) -> None:
        run, wanted = self._record.run, self._wanted
        for index, part in run.parts:
            if not self._output or wanted.task not in (None, index):
                continue
            label = f"[task {index}] " if run.tasks and wanted.task is None else ""
            names, only_attempt = [RunFolder.LOG], wanted.attempt
            if self._by_rank:
                numbers = [wanted.attempt] if wanted.attempt else range(1, part.attempts + 1)
                names = [RunFolder.rank_log(number, wanted.rank or 0) for number in numbers]
                only_attempt = None
            for name in names:
                if (path := f"{RunFolder.task(index)}/{name}") not in self._files:
                    self._files[path] = _File(index, Lines(self._output, label, only_attempt))


@dataclass
class _File:
    task: int | None
    lines: Lines
    offset: int = 0
    end: int | None = None  # nothing from here on is wanted


def _unguessable_spelling_of_here() -> str:
    return "".join(secrets.choice(("./", ".//")) for _ in range(32))


def _blocks(reply: IO[bytes], here: str) -> Iterator[tuple[str, int, bytes]]:
    """Yield the files' bytes in the reply of read_logs.sh, with their file's name and offset."""
    heading = re.compile(rb"\n==> %b(\S*) ?(\d*) <==\n" % re.escape(here.encode()))
    name, offset, unread = "", 0, b""
    while block := reply.read(_BLOCK_BYTES):
        unread += block
        start = 0
        for match in heading.finditer(unread):
            if match.start() > start:
                yield name, offset, unread[start : match.start()]
            name, offset, start = match[1].decode(), int(match[2] or 0), match.end()
        # The end may be the start of a heading. A last heading, with no name, ends the reply.
        end = max(start, len(unread) - _LONGEST_HEADING)
        if end > start:
            yield name, offset, unread[start:end]
        offset, unread = offset + end - start, unread[end:]


def _has_rank_logs(record: RunRecord, rank: int) -> bool:
    job = record.job()
    launcher = LAUNCHERS[job.launcher]
    if rank < 0 or (rank >= job.resources.ranks and not launcher.may_choose_ranks):
        last = job.resources.ranks - 1
        raise UsageError(f"run {record.run.id} has ranks 0 to {last}, not {rank}.")
    shares_log = bool(job.experiment.service) and "start_with=terminal" not in job.script
    return launcher.has_rank_logs(job.resources, has_service=shares_log)
