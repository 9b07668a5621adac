"""Tells whether the files that a build reads have changed, mostly without reading them."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ctk.common import file_changes, paths, stored
from ctk.common.errors import UsageError
from ctk.images import digests

File = tuple[str, os.stat_result]  # a path from the root, and its status


class _CachedFingerprint(stored.Record):
    statuses: str
    contents: str


def of_files(root: Path, files: Iterable[File], *, reader: str) -> str:
    """Hash the files' names and contents. The result is the same in every checkout.

    `reader` names what reads them, so that two builds in one folder are cached separately.
    """
    found = sorted(dict(files).items())
    marks = [(name, s.st_mode, *_change_marks(s)) for name, s in found]
    statuses = digests.of_data(marks)
    cache_path = paths.cache_dir() / "fingerprints" / f"{digests.of_data(str(root), reader)}.json"
    with suppress(FileNotFoundError, stored.Unreadable):
        if (memo := stored.load(_CachedFingerprint, cache_path)).statuses == statuses:
            return memo.contents
    now_ns = time.time_ns()
    contents = digests.of_data([(name, _describe(root / name, s)) for name, s in found])
    if all(file_changes.had_settled(status, read_at_ns=now_ns) for _, status in found):
        stored.save(cache_path, _CachedFingerprint(statuses=statuses, contents=contents))
    return contents


def _change_marks(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return ()  # its times also move with the ignored files in it
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _describe(path: Path, status: os.stat_result) -> str:
    try:
        if stat.S_ISLNK(status.st_mode):
            return f"link to {path.readlink()}"
        if not stat.S_ISREG(status.st_mode):
            return "folder"
        is_program = bool(status.st_mode & stat.S_IXUSR)  # the only mode bit that git keeps
        return f"{digests.of_file(path)} {is_program}"
    except OSError as error:
        raise UsageError(f"cannot read {path}, which the build copies: {error.strerror}.") from None
