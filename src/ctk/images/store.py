"""The images on this machine: read-only files under their digests, and the names for them.

images/HEX.sif, images/HEX.json    an image and what is known about it
images/HEX.auto                    says that a run made it, and that nobody has asked for it since
images/names/ID.json               the latest image of a name, in one project, of one kind
images/builds/KEY.json             the image that some inputs gave

A dropped image has lost only its SIF. It is restored from its remainder when it is checked out.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from ctk.common import chunks, locks, messages, paths, stored
from ctk.common.errors import UsageError
from ctk.common.image import Image
from ctk.images import build_folder, digests

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{8,64})")
_STARTED = time.time()


class Entry(stored.Record):
    image: Image
    mtime_ns: int  # with the size, shows that the file is as it was when it was hashed
    made_from: list[str] = Field(default_factory=list)  # cached pieces, relative to the cache


class Pointer(stored.Record):
    digest: str
    name: str
    project: Path | None = None  # None for what belongs to no project, such as a built-in


class MadeByRun(stored.Record):
    digest: str
    project: Path
    machine: str


def add(sif: Path, image: Image | None = None, *, made_from: Collection[Path] = ()) -> Image:
    """Move a finished SIF into the store. `image` is its inspection, if that is already done."""
    from ctk.images.sif import inspection  # here, to keep `ctk run` quick to start

    image = image or inspection.inspect(sif)
    image = image.model_copy(update={"path": file_of(image.digest, ".sif")})
    _lease(image.digest)
    sif.chmod(0o444)
    with stored.replacing(image.path) as partial:
        shutil.move(sif, partial)
    pieces = [str(path.relative_to(paths.cache_dir())) for path in made_from]
    if not pieces and (earlier := entry_of(image.digest)):  # a copy of one that ctk built here
        pieces = earlier.made_from
    entry = Entry(image=image, mtime_ns=image.path.stat().st_mtime_ns, made_from=pieces)
    stored.save(file_of(image.digest, ".json"), entry)
    return image


def tag(image: Image, name: str, project: Path | None, *, is_for_run: bool = False) -> Image:
    """Make `name` mean this image. Builds of it for other kinds of machine keep the name too."""
    if not is_for_run:
        keep(image.digest)
    kind = digests.of_data(name, str(project), image.arch, image.cuda, image.compression)
    path = folder() / "names" / f"{kind[:32]}.json"
    pointer = Pointer(digest=image.digest, name=name, project=project)
    if load(Pointer, path) != pointer:
        stored.save(path, pointer)
    os.utime(path)
    return image.model_copy(update={"name": name})


def note_made_by_run(digest: str, project: Path) -> None:
    made = MadeByRun(digest=digest, project=project, machine=paths.machine_id())
    stored.save(file_of(digest, ".auto"), made)


def made_by_runs() -> list[MadeByRun]:
    return list(filter(None, (load(MadeByRun, path) for path in folder().glob("*.auto"))))


def keep(digest: str) -> None:
    """Note that the user has asked for this image, so that only `ctk gc` may remove it."""
    file_of(digest, ".auto").unlink(missing_ok=True)


def known_digests() -> set[str]:
    """Return the digests of the stored images, and of the dropped ones."""
    return {f"sha256:{path.stem}" for path in folder().glob("*.json")}


def images() -> list[Image]:
    """Return the named images, latest first."""
    entries = ((pointer, entry_of(pointer.digest)) for pointer in pointers())
    return [
        entry.image.model_copy(update={"name": pointer.name})
        for pointer, entry in entries
        if entry and entry.image.path.exists()
    ]


def find(name_or_digest: str, project: Path | None = None) -> Image | None:
    """Find an image by name, preferring this project's own, or by the start of its digest."""
    named = [pointer for pointer in pointers() if pointer.name == name_or_digest]
    for owner in (project, None):
        if own := [pointer for pointer in named if pointer.project == owner]:
            return check_out(own[0])
    if len({pointer.project for pointer in named}) > 1:
        choices = ", ".join(f"{pointer.digest[:19]} ({pointer.project})" for pointer in named)
        raise UsageError(
            f"several projects have an image named '{name_or_digest}'.",
            f"Give its digest instead: {choices}.",
        )
    if named:
        return check_out(named[0])
    digest = _DIGEST.fullmatch(name_or_digest)
    matches = list(folder().glob(f"{digest[1]}*.json")) if digest else []
    entry = entry_of(matches[0].stem) if len(matches) == 1 else None
    return check_out(Pointer(digest=entry.image.digest, name=entry.image.name)) if entry else None


def remove(image: Image) -> None:
    from ctk.images import remainders  # here, to keep `ctk run` quick to start

    for kind in ("names", "builds"):
        for path in (folder() / kind).glob("*.json"):
            if (pointer := load(Pointer, path)) and pointer.digest == image.digest:
                path.unlink(missing_ok=True)
    own = [file_of(image.digest, suffix) for suffix in (".auto", ".json", ".sif", ".use")]
    for path in (*own, *remainders.files(image.digest), chunks.index_path(image.digest)):
        path.unlink(missing_ok=True)


def check_out(pointer: Pointer) -> Image | None:
    """Return the image, verified, and safe from `ctk gc` while this process lives."""
    _lease(pointer.digest)
    entry = entry_of(pointer.digest)
    if entry is None:
        return None
    image = entry.image
    if not image.path.exists():
        if not _restore(entry):
            return None
    elif not is_untouched(entry):
        mtime_ns = image.path.stat().st_mtime_ns
        with messages.step(f"Verifying {pointer.name}, whose file has been touched"):
            is_intact = digests.of_file(image.path) == image.digest
        if not is_intact:
            messages.warn(f"the stored image '{pointer.name}' was damaged, so ctk removed it.")
            image.path.unlink(missing_ok=True)
            if restored := check_out(pointer):  # a cluster may have dropped its copy
                return restored
            remove(image)
            return None
        entry.mtime_ns = mtime_ns
        stored.save(file_of(image.digest, ".json"), entry)
    return image.model_copy(update={"name": pointer.name})


def is_untouched(entry: Entry) -> bool:
    status = entry.image.path.stat()
    return (status.st_size, status.st_mtime_ns) == (entry.image.size, entry.mtime_ns)


def is_in_use(sif: Path) -> bool:
    """Say whether another process uses this image now, or has since this process started."""
    path = sif.with_suffix(".use")
    if locks.has_own_lease(path) or not path.exists():
        return False
    return locks.is_leased(path) or path.stat().st_mtime > _STARTED


def pointers() -> Iterator[Pointer]:
    """Yield the names, latest first."""
    dated = []
    for path in (folder() / "names").glob("*.json"):
        with suppress(FileNotFoundError):
            dated.append((path.stat().st_mtime_ns, path))
    for _, path in sorted(dated, reverse=True):
        if pointer := load(Pointer, path):
            yield pointer


def entry_of(digest: str) -> Entry | None:
    entry = load(Entry, file_of(digest, ".json"))
    if entry:
        entry.image.path = file_of(digest, ".sif")  # the cache may have been moved
    return entry


def load(model: type[stored.RecordT], path: Path) -> stored.RecordT | None:
    """Load a record, or return None if it is missing or damaged. That only costs a build."""
    try:
        return stored.load(model, path)
    except (FileNotFoundError, stored.Unreadable):
        return None


def _restore(entry: Entry) -> bool:
    from ctk.images import remainders

    image = entry.image
    if not remainders.exists(image.digest):
        return False
    lock = paths.cache_dir() / "locks" / image.path.name
    with locks.exclusive(lock, waiting_for=f"another ctk to restore {image.name}"):
        if image.path.exists():
            return True
        title = f"Restoring image {image.digest[:19]} from its cached layers"
        with messages.step(title), build_folder.private(needed_bytes=image.size) as scratch:
            if is_whole := remainders.write(image.digest, sif := scratch / image.path.name):
                add(sif, image)
    if not is_whole:
        messages.warn(f"image {image.digest[:19]} cannot be restored: a layer is gone or damaged.")
        for path in remainders.files(image.digest):
            path.unlink(missing_ok=True)
    return is_whole


def _lease(digest: str) -> None:
    path = file_of(digest, ".use")
    path.parent.mkdir(parents=True, exist_ok=True)
    with build_folder.no_new_builds():  # `ctk gc` holds the same lock while it deletes
        locks.lease(path)
        os.utime(path)


def file_of(digest: str, suffix: str) -> Path:
    return folder() / (digest.removeprefix("sha256:") + suffix)


def folder() -> Path:
    return paths.cache_dir() / "images"
