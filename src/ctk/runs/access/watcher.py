"""Notices that a project's files have changed, by looking at their times.

The system's own notices would miss changes on NFS and on WSL's Windows drives, and would need a
watch on every folder of the data and the virtual environments in a project.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Iterable, Iterator

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_FOR_A_LOOK = 0.015  # so a large project takes several looks, and little CPU
_SECONDS_OF_QUIET = 0.1  # an editor saves in several steps
_WAITS_FOR_QUIET = 5  # some file may never stop changing
_RECENT_PATHS = 200  # the last to change are in every look
_NEVER_CODE = {".git", "__pycache__"}

_Stamp = tuple[int, int, int] | None


class Watcher:
    def __init__(self) -> None:
        self._stamps: dict[str, _Stamp] = {}
        self._recent: dict[str, None] = {}
        self._rest: Iterator[str] = iter(())
        self._without_code: set[str] = set()

    def follow(self, files: Iterable[str], roots: Iterable[str]) -> bool:
        """Watch these files and the folders in which new ones may appear.

        Return whether any is new to the watcher, which has missed its changes until now.
        """
        paths = dict.fromkeys(files)
        folders = set(roots)
        for path in paths:
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        self._without_code = set(_folders_without_code(folders))
        paths |= dict.fromkeys([*folders, *self._without_code])
        new = {path: _stamp(path) for path in paths if path not in self._stamps}
        self._stamps = {path: self._stamps.get(path) for path in paths} | new
        self._recent = {path: None for path in self._recent if path in paths}
        self._rest = iter(())
        return bool(new)

    def wait(self, stop: threading.Event, seconds: float) -> None:
        """Return when a change is complete, after `seconds`, or at `stop`."""
        start = time.monotonic()
        while not stop.wait(_SECONDS_BETWEEN_LOOKS) and time.monotonic() < start + seconds:
            # A program may be filling an ignored folder, so such folders count only after a while.
            skipped = self._without_code if time.monotonic() < start + seconds / 10 else set()
            paths = itertools.chain(self._recent, self._next_share())
            if self._look(path for path in paths if path not in skipped):
                self._look(self._stamps)
                for _ in range(_WAITS_FOR_QUIET):
                    if stop.wait(_SECONDS_OF_QUIET) or not self._look(self._recent):
                        break
                return

    def _next_share(self) -> Iterator[str]:
        end = time.monotonic() + _SECONDS_FOR_A_LOOK
        while time.monotonic() < end:
            if not (paths := list(itertools.islice(self._rest, 100))):
                self._rest = iter(self._stamps)
                return
            yield from paths

    def _look(self, paths: Iterable[str]) -> bool:
        changed = {path: now for path in paths if (now := _stamp(path)) != self._stamps[path]}
        self._stamps.update(changed)
        recent = [*(path for path in self._recent if path not in changed), *changed]
        self._recent = dict.fromkeys(recent[-_RECENT_PATHS:])
        return bool(changed)


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116  # pathlib would double the time
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _folders_without_code(with_code: set[str]) -> Iterator[str]:
    """Yield those next to the code. Of a chain of empty ones, as from `mkdir -p`, yield all."""
    to_list = list(with_code)
    while to_list:
        parent = to_list.pop()
        inner = []
        try:
            with os.scandir(parent) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        inner += [] if entry.name in _NEVER_CODE else [entry.path]
                    elif parent not in with_code:  # it has files, and all are ignored
                        inner = []
                        break
        except OSError:
            continue
        found = [path for path in inner if path not in with_code]
        to_list += found if parent in with_code or len(found) == 1 else []
        yield from found
