"""Reads from a uv.lock what planning a build needs. uv itself reads the pins, in the build."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ctk.common import paths, stored, userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.requirements import pip_lines
from ctk.images.requirements.model import Requirements

_LOCAL_SOURCES = ("editable", "virtual", "directory")


class _Summary(stored.Record):
    names: list[str]
    indexes: list[str]
    folders: list[str]  # of the packages that are not from an index, relative to the lock
    python: str | None


def read(requirements: Requirements, path: Path) -> None:
    digest = digests.of_data(read_text(path))
    summary = _cached_summary(path, digest)
    requirements.uv_locks.append(path)
    requirements.contents.append(digest)
    requirements.mentioned.update(summary.names)
    for url in summary.indexes:
        # The public index is the user's default, and recipes/python/ takes care of PyTorch's.
        if url.startswith("http") and not re.search(r"//pypi\.|/whl/", url):
            requirements.options.append(f"--extra-index-url={url}")
    requirements.python = requirements.python or summary.python
    for folder in summary.folders:
        pip_lines.add(requirements, (path.parent / folder).as_uri(), path.parent, str(path))


def read_text(path: Path) -> str:
    return userfiles.read_text(path, max_bytes=userfiles.MAX_GENERATED_BYTES)


def torch_indexes(path: Path) -> list[tuple[str, str]]:
    """List each extra of the project that asks for torch, with the index that it comes from."""
    with _parsed(path) as table:
        return [
            (extra, dependency.get("source", {}).get("registry", "").rstrip("/"))
            for package in table.get("package", [])
            if "." in package.get("source", {}).values()
            for extra, needed in package.get("optional-dependencies", {}).items()
            for dependency in needed
            if dependency["name"] == "torch"
        ]


def _cached_summary(path: Path, digest: str) -> _Summary:
    """Parse each lock only once. Every `ctk run` needs it, and a large one takes a second."""
    cache = paths.cache_dir() / "uv-locks" / f"{digest[:32]}.json"
    with suppress(FileNotFoundError, stored.Unreadable):
        return stored.load(_Summary, cache)
    summary = _summarize(path)
    stored.save(cache, summary)
    return summary


def _summarize(path: Path) -> _Summary:
    with _parsed(path) as table:
        packages = table.get("package", [])
        sources = [pair for package in packages for pair in package.get("source", {}).items()]
        return _Summary(
            names=[package["name"] for package in packages],
            indexes=list(dict.fromkeys(place for kind, place in sources if kind == "registry")),
            folders=[place for kind, place in sources if kind in _LOCAL_SOURCES],
            python=table.get("requires-python"),
        )


@contextmanager
def _parsed(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the lock's tables to a block that may trust their shape."""
    table = userfiles.parse_toml(read_text(path), where=str(path))
    try:
        yield table
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{path} is not a lock that uv wrote.", "Run `uv lock` again.") from None
