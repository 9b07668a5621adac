"""Finds the project's own modules in a snapshot, as the image's Python will in /workspace."""

from __future__ import annotations

import os
import posixpath
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from ctk.builds.preflight.job import Job
from ctk.jobs.command import WORKSPACE


class Module(NamedTuple):
    file: str | None = None  # its source
    folders: tuple[str, ...] = ()  # where its submodules are
    is_opaque: bool = False  # compiled, bound or behind a link: it is there, and no more is known

    @property
    def is_namespace(self) -> bool:
        return not self.file and not self.is_opaque


def inside(path: str, start: str = "") -> str | None:
    """Turn a path of the container into one from the top of the workspace, if it is in there."""
    path = posixpath.normpath(posixpath.join(WORKSPACE, start, path))
    return path[len(WORKSPACE) + 1 :] if f"{path}/".startswith(f"{WORKSPACE}/") else None


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class Workspace:
    def __init__(self, job: Job, built: Sequence[str], looked_for: set[str]) -> None:
        """`built` are the files that the image adds. `looked_for` collects the names asked for."""
        self._looked_for = looked_for
        self._files, self._built = job.files, sorted(built)
        self._names = sorted(job.files)
        self._binds = [name for place in job.binds if (name := inside(place)) is not None]
        self._covered, self._path_of = job.covered, job.path_of
        self.covered_modules: list[str] = []  # those that were asked for

    def find(self, name: str, folders: Sequence[str]) -> Module | None:
        """Look for a name without dots. As in Python, a folder with no __init__.py comes last."""
        self._looked_for.add(name)
        portions = []
        for folder in folders:
            path = join(folder, name)
            if f"{path}/__init__.py" in self._files:
                return Module(f"{path}/__init__.py", (path,), is_opaque=self.is_bound(path))
            if f"{path}.py" in self._files and self._is_covered(path):  # data.py, beside data/
                return Module(f"{path}.py")
            if self._is_covered(path) and not self._note_covered_module(path):
                portions.append(path)  # a module of the image, such as `datasets`, comes first
                continue
            if self._is_opaque(path):
                return Module(is_opaque=True)
            if f"{path}.py" in self._files:
                return Module(f"{path}.py")
            if self.has_folder(path) or _starting_with(f"{path}/", self._built):
                portions.append(path)
        return Module(folders=tuple(portions)) if portions else None

    @property
    def has_binds(self) -> bool:
        return bool(self._binds)

    def has_folder(self, path: str) -> bool:
        return bool(_starting_with(f"{path}/", self._names))

    def is_bound(self, path: str) -> bool:
        """Say whether --bind or a dataset puts something at this path, or at a folder above it."""
        return any(
            f"{path}/".startswith(f"{bind}/") or bind == f"{path}.py" for bind in self._binds
        )

    def is_behind_link(self, path: str) -> bool:
        """A snapshot lists a link to a folder as a file."""
        parts = path.split("/")
        return any("/".join(parts[:count]) in self._files for count in range(1, len(parts)))

    def folders_with(self, name: str) -> list[str]:
        """List every folder in which this name is a module, or a folder with some."""
        self._looked_for.add(name)
        return sorted(self._folders_by_name.get(name, ()), key=lambda path: (len(path), path))

    @cached_property
    def _folders_by_name(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for path in (*self._names, *self._built, *self._binds):
            if path.endswith((".py", ".so", ".pyx")) or "." not in path:
                folder, _, name = path.rpartition("/")
                found.setdefault(name.partition(".")[0], set()).add(folder)
                while folder:
                    folder, _, name = folder.rpartition("/")
                    if folder in found.setdefault(name, set()):
                        break
                    found[name].add(folder)
        return found

    def _is_covered(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{place}/") for place in self._covered)

    def _note_covered_module(self, path: str) -> bool:
        """Say whether this machine has a module there, which the job would miss."""
        for name in (f"{path}/__init__.py", f"{path}.py"):
            if os.path.isfile(self._path_of(name)):  # noqa: PTH113  # pathlib raises at a long name
                self.covered_modules.append(name)
                return True
        return False

    def _is_opaque(self, path: str) -> bool:
        if path in self._files and f"{path}.py" not in self._files:  # perhaps a link to a folder
            return True
        if self.is_bound(path) or self.is_behind_link(path):
            return True
        if any(bind.startswith(f"{path}/") for bind in self._binds) and not self.has_folder(path):
            return True
        compiled = (n for n in _starting_with(f"{path}.", self._names, 20) if n.endswith(".so"))
        built = _starting_with(f"{path}.", self._built) or f"{path}/__init__.py" in self._built
        return any(compiled) or bool(built and f"{path}.py" not in self._files)


def _starting_with(start: str, names: list[str], most: int = 1) -> list[str]:
    first = bisect_left(names, start)
    return [name for name in names[first : first + most] if name.startswith(start)]
