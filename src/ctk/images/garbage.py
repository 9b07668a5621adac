"""Finds and deletes the stored images and build caches that nothing needs."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ctk.common import paths
from ctk.common.image import Image
from ctk.images import build_folder, remainders, store

_CACHES = ("layers", "downloads")
# On a cluster, no purge may take a part of a tree. Those known begin at 30 days.
_DAYS_KEPT = {"layers/*": 28, "layers/*/files": 7, "downloads/*": 7}


def find(
    keep_digests: Collection[str] = (), to_restore: Collection[str] = ()
) -> list[tuple[Path, int, str]]:
    """List what can be deleted, as (path, bytes, why). Pass each path to `discard`.

    An image in `to_restore` that was ever dropped keeps its remainder and its layers.
    """
    named = (name for name in store.pointers() if not name.project or name.project.exists())
    kept = {*keep_digests, *(name.digest for name in named)}
    found = [(path, "left by a build that was killed") for path in build_folder.abandoned()]
    for path in sorted(store.folder().glob("*.sif")):
        if f"sha256:{path.stem}" not in kept and not store.is_in_use(path):
            found.append((path, "superseded image"))
    for path in sorted(remainders.folder().glob("*.bytes")):
        digest = f"sha256:{path.stem}"
        sif = store.file_of(digest, ".sif")
        if digest in to_restore:
            kept.add(digest)
        elif digest not in kept and not sif.exists() and not store.is_in_use(sif):
            found.append((path, f"what restores the dropped image {digest[:19]}"))
    if not build_folder.is_busy():
        found += [(path, "half-stored image") for path in store.folder().glob(".*.sif.*.part")]
        entries = filter(None, map(store.entry_of, kept))
        needed = {piece for entry in entries for piece in entry.made_from}
        for folder in _CACHES:
            for path in sorted((paths.cache_dir() / folder).glob("*")):
                if f"{folder}/{path.name}" not in needed:
                    found.append((path, "unused build cache"))
    return [(path, build_folder.disk_usage(path), why) for path, why in found]


def discard_old_caches() -> None:
    """Delete the layers that no build has asked for lately, and the older unpacked files."""
    for pattern, days in _DAYS_KEPT.items():
        for path in list(paths.cache_dir().glob(pattern)):
            with build_folder.no_new_builds(), suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > days * 86400 and not build_folder.is_busy():
                    build_folder.remove_at_once(path)


def discard(path: Path, to_restore: Collection[str] = ()) -> None:
    """Delete one path that `find` listed, unless another ctk has started to use it since."""
    with build_folder.no_new_builds():
        if path.parent in (store.folder(), remainders.folder()) and path.suffix != ".part":
            _discard_image(f"sha256:{path.stem}", to_restore)
        elif path.parent.name not in _CACHES:
            build_folder.remove(path)
        elif not build_folder.is_busy():
            build_folder.remove_at_once(path)


def _discard_image(digest: str, to_restore: Collection[str]) -> None:
    sif = store.file_of(digest, ".sif")
    if store.is_in_use(sif):
        return
    if digest in to_restore and remainders.exists(digest):
        sif.unlink(missing_ok=True)
    else:
        store.remove(Image(name="", digest=digest, path=sif, size=0))
