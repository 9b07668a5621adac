"""Gives the outlines of a snapshot's Python files, and reads only those that have changed."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

from ctk.builds.preflight import cache, outline
from ctk.builds.preflight.job import Job
from ctk.builds.preflight.outline import Event
from ctk.common import file_changes, python_imports


class Sources:
    def __init__(self, job: Job, store: cache.Cache) -> None:
        self._job, self._store = job, store
        self._new: dict[str, Any] = {}
        # For each file that was asked for: its content's hash, and its outline's.
        self.used: dict[str, list[str]] = {}
        self.unreadable: list[str] = []
        self.looked_for: set[str] = set()  # the names of modules, without dots

    def outline(self, name: str) -> list[Event]:
        content = self._job.files[name][2]
        entry = self._new.get(name) or self._saved.get(name)
        if not entry or entry[0] != content:
            entry = self._read(name)
        self.used[name] = entry[:2]
        events = list(map(Event._make, entry[2]))
        if events == outline.UNREADABLE:
            self.unreadable.append(name)
        return events

    def are_unchanged(self, used: dict[str, list[str]]) -> bool:
        """Say whether these files have outlines of the same shape as then."""
        for name, (content, shape) in used.items():
            if name not in self._job.files:
                return False
            if content != self._job.files[name][2] and self._read(name)[1] != shape:
                return False
            self.used[name] = [self._job.files[name][2], shape]
        return True

    def save(self) -> None:
        if self._new:
            entries = (self._saved | self._new).items()
            self._store.save({n: entry for n, entry in entries if n in self._job.files}, "outlines")

    @cached_property
    def _saved(self) -> dict[str, Any]:
        return self._store.load("outlines") or {}

    def _read(self, name: str) -> Any:
        size, changed_ns, content = self._job.files[name]
        path = self._job.path_of(name)
        with suppress(OSError), path.open("rb") as file:
            source = file.read(python_imports.MAX_SOURCE_BYTES)
            # The user may have edited it while the image was built. The job gets the earlier text.
            statuses = (path.stat(), path.lstat())
            stamps = [(each.st_size, file_changes.last_change_ns(each)) for each in statuses]
            if (size, changed_ns) in stamps:
                events = outline.of(source)
                shape = cache.fingerprint(outline.shape(events))
                self._new[name] = [content, shape, events]
                return self._new[name]
        return ["", "", outline.UNREADABLE]
