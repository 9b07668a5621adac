"""This machine's copies of a run's event files: those that were fetched, and a mirror.

The mirror is in the run's record, so it is private, and `ctk forget` removes it.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from ctk.common import stored
from ctk.common.files import BLOCK_BYTES
from ctk.runs import records
from ctk.runs.board.search import is_event_file
from ctk.runs.records import RunRecord
from ctk.runs.results import fetch

_MIRROR = "events"
_DAYS_KEPT = 14
# These are asked for again, to see that the file is still the same. They end in a checksum.
_OVERLAP_BYTES = 64
_ZEROS_OF_A_GAP = 8  # no complete event file ends in so many


class Copies:
    def __init__(self, record: RunRecord) -> None:
        self._mirror = record.folder / _MIRROR
        self._fetched = dict(fetch.ledger_of(record).copies(is_event_file))
        self.note_use()

    def note_use(self) -> None:
        with suppress(OSError):
            os.utime(self._mirror)

    def names(self) -> set[str]:
        files = (path for path in self._mirror.rglob("[!.]*") if path.is_file())
        return {*self._fetched, *(str(path.relative_to(self._mirror)) for path in files)}

    def longest(self, name: str) -> Path:
        mirrored = self._mirror / name
        return max(self._fetched.get(name, mirrored), mirrored, key=size_of)

    def offset_for(self, name: str, size: int) -> int | None:
        """Say from where to read the cluster's file of this size. None if the copy is complete."""
        copy, mirrored = self.longest(name), self._mirror / name
        if size in (0, size_of(copy)):
            return None
        if copy != mirrored and copy.exists():  # a fetched file is the user's, so it stays as it is
            with stored.replacing(mirrored) as partial:
                shutil.copyfile(copy, partial)
        self._fetched.pop(name, None)
        return max(0, min(size, size_of(mirrored)) - _OVERLAP_BYTES)

    def receive(
        self, name: str, offset: int, pipe: IO[bytes], length: int, advance: Callable[[int], None]
    ) -> bool:
        """Write at the offset, so that two boards can share a mirror. False if it did not fit."""
        path = self._mirror / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            known = file.read(min(_OVERLAP_BYTES, length))
            fits = pipe.read(len(known)) == known
            advance(len(known))
            left, zeros = length - len(known), 0
            while left and (block := pipe.read(min(left, BLOCK_BYTES))):
                left -= len(block)
                advance(len(block))
                # NFS can show a file's new size before its new bytes, which then read as zeros.
                # TensorBoard would never get past those, so they wait for what follows them.
                if fits and (body := block.rstrip(b"\0")):
                    file.seek(zeros, os.SEEK_CUR)
                    file.write(body)
                    zeros = len(block) - len(body)
                else:
                    zeros += len(block)
            if fits and zeros < _ZEROS_OF_A_GAP:
                file.write(bytes(zeros))
        if not fits:
            path.unlink(missing_ok=True)
        return fits


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def remove_old_mirrors() -> None:
    """Remove those that no board has shown lately."""
    for entry in records.entries():
        with suppress(OSError):
            mirror = entry.folder / _MIRROR
            if time.time() - mirror.stat().st_mtime > _DAYS_KEPT * 86400:
                shutil.rmtree(mirror)
