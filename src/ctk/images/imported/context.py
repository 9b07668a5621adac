"""The files of a Docker build context that a Dockerfile can read."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ctk.common import ignore_files, trees, userfiles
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
            target = userfiles.real_path(context / name)  # COPY follows a link given by name
            if target != context / name and target.is_relative_to(context):
                yield from _walk(context, str(target.relative_to(context)), rules)


def has(context: Path, source: str) -> bool:
    """Say whether a path or a pattern of a COPY line names anything in the context."""
    return bool(_expand(context, _clean(source).replace("[^", "[!")))


class _Rules:
    """A .dockerignore: like a .gitignore, except that each pattern starts at the top."""

    def __init__(self, path: Path | None) -> None:
        lines = [line.strip() for line in ignore_files.read_lines(path)] if path else []
        rules = [
            ("!" * line.startswith("!"), _clean(line.removeprefix("!").strip()))
            for line in lines
            if line and not line.startswith("#")
        ]
        self._exception_tops = {pattern.split("/")[0] for sign, pattern in rules if sign}
        anchored = [f"{sign}/{pattern}" for sign, pattern in rules if pattern]
        self._patterns = ignore_files.Patterns(anchored, for_docker=True)

    def ignores(self, name: str) -> bool:
        return bool(name and self._patterns.ignores(name))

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


def _walk(context: Path, top: str, rules: _Rules) -> Iterator[File]:
    def found(names: Iterable[str]) -> Iterator[tuple[File, bool]]:
        for name in names:
            is_ignored = rules.ignores(name)
            if not is_ignored or rules.may_except_below(name):
                with suppress(OSError):
                    yield (name, os.lstat(f"{context}/{name}")), is_ignored

    def below(parent: tuple[File, bool]) -> Iterator[tuple[File, bool]]:
        name, status = parent[0]
        children = _children(f"{context}/{name}") if stat.S_ISDIR(status.st_mode) else []
        return found(posixpath.join(name, child) for child in children)

    return (file for file, is_ignored in trees.descend(found([top]), below) if not is_ignored)


def _children(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each file doubles the time)
    except OSError:  # the engine reports what it cannot read
        return []
