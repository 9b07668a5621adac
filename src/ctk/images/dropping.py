"""Drops the files of images that runs made by themselves. `store.check_out` restores them."""

from __future__ import annotations

from pathlib import Path

from ctk.common import locks, paths, process
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.images import build_folder, remainders, store


def superseded(project: Path | None = None) -> set[str]:
    """Return the digests of the images that runs made, and that no project uses now.

    They count only with this machine's records of runs, which say what a local job needs.
    """
    named = {pointer.digest for pointer in store.pointers()}
    found = [
        made
        for made in store.made_by_runs()
        if made.digest not in named
        and made.machine == paths.machine_id()
        and project in (None, made.project)
    ]
    keeping = set(filter(_keeps_images, {made.project for made in found}))
    return {made.digest for made in found if made.project not in keeping}


def prepare(digest: str) -> bool:
    """Keep what restores the image. Return False if it could not be restored."""
    if not (entry := store.entry_of(digest)):
        return False
    if entry.image.path.exists() and store.is_untouched(entry):
        return remainders.keep(entry.image, entry.made_from)
    return remainders.can_restore(digest)


def is_in_use(digest: str) -> bool:
    """Say whether another ctk on this machine is using the image."""
    with build_folder.no_new_builds():  # so that no thread takes a lease meanwhile
        return _is_leased(digest)


def drop(digest: str) -> bool:
    """Delete a prepared image's file, unless it was asked for since. Return whether it went."""
    path = store.file_of(digest, ".sif")
    if not path.exists():
        return False
    with path.open("rb") as file, build_folder.no_new_builds():
        if _is_leased(digest) or digest not in superseded():
            return False
        path.unlink()
        # Freeing gigabytes takes seconds, and whoever closes the file last has to wait for that.
        linger = ["sh", "-c", "sleep 1 &"]
        with process.start(linger, stdout=file, stderr=process.DEVNULL, detached=True) as starter:
            starter.wait()
    return True


def _keeps_images(project: Path) -> bool:
    try:
        return Project.find(project).config.keep_images
    except CtkError:  # its ctk.toml may be in the middle of an edit
        return True


def _is_leased(digest: str) -> bool:
    path = store.file_of(digest, ".use")
    return path.exists() and locks.is_leased_by_another(path)
