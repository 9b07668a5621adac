"""Remembers which stored image some inputs gave, so that they are built only once."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

from ctk.common import locks, paths, stored
from ctk.common.image import Image
from ctk.images import store


def find(key: str) -> Image | None:
    """Return the image that these inputs gave, if it is still intact."""
    pointer = store.load(store.Pointer, _path(key))
    return store.check_out(pointer) if pointer else None


def add(key: str, image: Image) -> None:
    stored.save(_path(key), store.Pointer(digest=image.digest, name=image.name))


def lock(key: str, *, waiting_for: str) -> AbstractContextManager[None]:
    """Let one process at a time make what `key` stands for. The others then find it cached."""
    return locks.exclusive(paths.cache_dir() / "locks" / key, waiting_for=waiting_for)


def _path(key: str) -> Path:
    return store.folder() / "builds" / f"{key}.json"
