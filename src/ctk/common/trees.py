"""Walks folders of any depth. Before Python 3.12, its own walks stop at about 1,000 levels."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

Node = TypeVar("Node")


def descend(tops: Iterable[Node], children: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yield each node, then all that is below it. Its children are asked for after it is seen."""
    pending = [*tops][::-1]
    while pending:
        yield (node := pending.pop())
        pending += [*children(node)][::-1]


def entries_under(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Yield all that a folder holds, as far as it can be read. Links in it are not followed."""
    yield from descend(
        _listed(folder), lambda entry: _listed(entry) if entry.is_dir(follow_symlinks=False) else []
    )


def _listed(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
