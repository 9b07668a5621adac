"""The files of a Docker build context that a Dockerfile can read."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from ctk.common import userfiles
from ctk.images.imported.fingerprint import File


def ignore_file(context: Path, dockerfile: Path) -> Path | None:
    """Find the .dockerignore that BuildKit would read. ctk names it to the other engines."""
    candidates = (Path(f"{dockerfile}.dockerignore"), context / ".dockerignore")
    return next((path for path in candidates if path.is_file()), None)


def files(context: Path, sources: Iterable[str], ignore: Path | None) -> Iterator[File]:
    """Yield the files under `sources`, which may be patterns, that are not ignored."""
    rules = _Rules(ignore)
    for source in sources:
        pattern = _clean(source).replace("[^", "[!")
        for name in _expand(context, pattern):
            yield from _walk(context, name, rules)
            target = (context / name).resolve()  # COPY follows a link that it is given by name
            if target != context / name and target.is_relative_to(context):
                yield from _walk(context, str(target.relative_to(context)), rules)


class _Rules:
    """A .dockerignore: like a .gitignore, except that each pattern starts at the top."""

    def __init__(self, path: Path | None) -> None:
        lines = [line.strip() for line in userfiles.read_text(path).splitlines()] if path else []
        rules = [
            ("!" * line.startswith("!"), _clean(line.removeprefix("!").strip()))
            for line in lines
            if line and not line.startswith("#")
        ]
        self._exception_tops = [pattern.split("/")[0] for sign, pattern in rules if sign]
        self._spec = None
        if rules:
            from pathspec import PathSpec

            anchored = [f"{sign}/{pattern}" for sign, pattern in rules if pattern]
            self._spec = PathSpec.from_lines("gitignore", anchored)

    def ignores(self, name: str) -> bool:
        return bool(name) and self._spec is not None and self._spec.match_file(name)

    def may_except_below(self, folder: str) -> bool:
        return any(fnmatchcase(folder.split("/")[0], top) for top in self._exception_tops)


def _clean(path: str) -> str:
    """Make a path relative to the context, which '' stands for and '..' cannot leave."""
    return posixpath.normpath(f"/{path}").lstrip("/")


def _expand(context: Path, pattern: str) -> list[str]:
    names = [""]
    for part in filter(None, pattern.split("/")):
        if part == "**":
            break
        names = [
            posixpath.join(name, child)
            for name in names
            for child in _children(f"{context}/{name}")
            if child == part or fnmatchcase(child, part)
        ]
    return names


def _walk(context: Path, name: str, rules: _Rules) -> Iterator[File]:
    path = f"{context}/{name}"
    is_ignored = rules.ignores(name)
    if is_ignored and not rules.may_except_below(name):
        return
    try:
        status = os.lstat(path)
    except OSError:
        return
    if not is_ignored:
        yield name, status
    if stat.S_ISDIR(status.st_mode):
        for child in _children(path):
            yield from _walk(context, posixpath.join(name, child), rules)


def _children(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each file doubles the time)
    except OSError:  # the engine reports what it cannot read
        return []
