"""Tells from a file's status whether it has changed, so that it need not be read again."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

from ctk.common import trees

# On a filesystem with a coarse clock, two edits this close together can have the same time.
_CLOCK_STEP_NS = 2_000_000_000
_CODE = (".py", ".toml")


def last_change_ns(status: os.stat_result) -> int:
    """Return when the file last changed. Unlike mtime, ctime cannot be set back by `cp -p`."""
    return max(status.st_ctime_ns, status.st_mtime_ns)


def had_settled(status: os.stat_result, *, read_at_ns: int) -> bool:
    """Say whether every edit after that reading is sure to show in the file's status.

    Only then may an unchanged status stand for unchanged contents.
    """
    return last_change_ns(status) < read_at_ns - _CLOCK_STEP_NS


@cache
def code_version(package: Path) -> int:
    """Return a number that changes when ctk's own files in this folder do, as in an upgrade."""
    files = (entry for entry in trees.entries_under(package) if entry.name.endswith(_CODE))
    return max(last_change_ns(entry.stat()) for entry in files)
