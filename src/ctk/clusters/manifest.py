"""Lists what a local dataset holds. The digest of that list names the dataset's version."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ctk.common import file_changes, mac_files, messages, paths, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.files import BLOCK_BYTES

_MOST_BYTES_READ_SILENTLY = 200_000_000
_MOST_FILES_READ_SILENTLY = 10_000

Kind = Literal["f", "d", "l"]  # a file, a folder or a link, as `find -printf %y` says it


class Entry(NamedTuple):
    name: str
    kind: Kind
    size: int = 0
    digest: str = "-"  # of a file's contents, or of a link's target
    is_executable: bool = False
    target: str = ""

    @property
    def key(self) -> str:
        """Files with the same key can be hard links to each other."""
        return self.digest + ("x" if self.is_executable else "")


@dataclass(frozen=True)
class Manifest:
    folder: Path  # the entries' names are relative to it
    entries: list[Entry]
    left_out: list[str]  # what is neither a file nor a folder, such as a link to nothing

    @cached_property
    def text(self) -> bytes:
        """The manifest as the cluster keeps it. Queued jobs read this format."""
        return os.fsencode("".join(f"{e.key} {e.kind} {e.size} {e.name}\0" for e in self.entries))

    @property
    def version(self) -> str:
        return hashlib.sha256(self.text).hexdigest()[:16]

    @property
    def has_files(self) -> bool:
        return any(entry.kind == "f" for entry in self.entries)


class SourceChanged(CtkError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} changed while ctk was reading its dataset. Nothing was submitted.",
            "Wait until nothing writes to the dataset, and run the same command again.",
        )


class _Found(NamedTuple):
    """What a walk sees. What cannot be sent has no kind."""

    kind: Kind | None
    target: str = ""
    size: int = 0
    is_executable: bool = False
    inode: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    shared_device: int | None = None  # set if the file has several names
    had_settled: bool = False  # whether its next edit is sure to change these values


class _Digests(stored.Record):
    """The digests of one dataset's files, so that only the changed ones are read again."""

    pairs: list[str] = []  # a fingerprint, a space and a digest


def scan(source: Path) -> Manifest:
    """List a folder's contents, or one file."""
    folder = source if source.is_dir() else source.parent
    try:
        found = dict(_walk(source))
        digests = _digests(source, folder, found)
    except OSError as error:
        raise unreadable(Path(error.filename or source), error) from error
    entries, left_out = [], []
    for name in sorted(found):
        item = found[name]
        if item.kind == "f":
            entries.append(Entry(name, "f", item.size, digests[name], item.is_executable))
        elif item.kind == "l":
            digest = hashlib.sha256(os.fsencode(item.target)).hexdigest()
            entries.append(Entry(name, "l", digest=digest, target=item.target))
        elif item.kind == "d":
            entries.append(Entry(name, "d"))
        else:
            left_out.append(name)
    return Manifest(folder, entries, left_out)


def unreadable(path: Path, error: OSError) -> CtkError:
    if isinstance(error, FileNotFoundError):
        return SourceChanged(path)
    cause = f"cannot read {path}: {error.strerror}."
    return UsageError(cause, "Make it readable, or move it out of the dataset.")


def read_blocks(path: str, size: int) -> Iterator[bytes]:
    """Yield the first `size` bytes of a file, or as many as it still has."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  # for speed
        while size and (block := file.read(min(size, BLOCK_BYTES))):
            size -= len(block)
            yield block


def _digest_of(path: str, size: int, advance: Callable[[int], object]) -> str:
    digest = hashlib.sha256()
    for block in read_blocks(path, size):
        digest.update(block)
        advance(len(block))
    return digest.hexdigest()


def _walk(source: Path) -> Iterator[tuple[str, _Found]]:
    if source.is_dir():
        yield from _contents(source)
    else:
        yield source.name, _describe(source.stat())


def _describe(status: os.stat_result) -> _Found:
    if not stat.S_ISREG(status.st_mode):
        return _Found(None)
    return _Found(
        "f",
        size=status.st_size,
        is_executable=bool(status.st_mode & stat.S_IXUSR),
        inode=status.st_ino,
        mtime_ns=status.st_mtime_ns,
        ctime_ns=status.st_ctime_ns,
        shared_device=status.st_dev if status.st_nlink > 1 else None,
        had_settled=file_changes.had_settled(status, read_at_ns=time.time_ns()),
    )


def _contents(source: Path) -> Iterator[tuple[str, _Found]]:
    """Follow only the links that lead out, since what they point to is not on the cluster."""
    root = source.resolve()
    # Each folder comes with the real folders that hold the links by which it was reached.
    folders: list[tuple[str, Path, tuple[Path, ...]]] = [("", root, ())]
    while folders:
        prefix, folder, came_from = folders.pop()
        with os.scandir(folder) as listing:
            children = [each for each in listing if not mac_files.is_metadata(folder, each.name)]
        for child in children:
            name = prefix + child.name
            if child.is_dir(follow_symlinks=False):
                folders.append((f"{name}/", folder / child.name, came_from))
                yield name, _Found("d")
            elif not child.is_symlink():
                yield name, _describe(child.stat())
            elif (real := _file_or_folder_behind(child.path)) is None:
                yield name, _Found(None)
            elif real.is_relative_to(root):
                yield name, _Found("l", os.path.relpath(real, root / prefix))
            elif not real.is_dir():
                yield name, _describe(real.stat())
            elif any(passed.is_relative_to(real) for passed in (*came_from, folder)):
                cause = f"{source / name} links to a folder above itself."
                raise UsageError(cause, "Remove that link.")
            else:
                folders.append((f"{name}/", real, (*came_from, folder)))
                yield name, _Found("d")


def _file_or_folder_behind(link: str) -> Path | None:
    path = Path(link)
    return path.resolve() if path.is_file() or path.is_dir() else None


def _digests(source: Path, folder: Path, found: dict[str, _Found]) -> dict[str, str]:
    """Return each file's digest by its name. Only files that have changed are read."""
    cache = paths.cache_dir() / "uploads" / f"{_short_hash(str(source))}.json"
    digests = _cached_digests(cache, found)
    unread = [name for name, item in found.items() if item.kind == "f" and name not in digests]
    if unread:
        digests |= _read(source, folder, {name: found[name] for name in unread})
        _check_unchanged(source, folder, found)
        settled = (name for name in digests if found[name].had_settled)
        pairs = [f"{_fingerprint(name, found[name])} {digests[name]}" for name in settled]
        with suppress(OSError):  # the files are then only read again
            stored.save(cache, _Digests(pairs=pairs))
    return digests


def _cached_digests(cache: Path, found: dict[str, _Found]) -> dict[str, str]:
    try:
        known = dict(pair.split(" ") for pair in stored.load(_Digests, cache).pairs)
    except (OSError, ValueError, stored.Unreadable):
        return {}
    digests = ((name, known.get(_fingerprint(name, item))) for name, item in found.items())
    return {name: digest for name, digest in digests if digest}


def _fingerprint(name: str, item: _Found) -> str:
    return _short_hash(f"{name} {item.size} {item.inode} {item.mtime_ns} {item.ctime_ns}")


def _check_unchanged(source: Path, folder: Path, found: dict[str, _Found]) -> None:
    """Reading takes time. Without this second look, a manifest could mix old and new files."""
    unseen = dict(found)
    for name, now in _walk(source):
        before = unseen.pop(name, None)
        if before is None or now._replace(had_settled=before.had_settled) != before:
            raise SourceChanged(folder / name)
    if unseen:
        raise SourceChanged(folder / min(unseen))


def _read(source: Path, folder: Path, files: dict[str, _Found]) -> dict[str, str]:
    """Return the files' digests. A file with several names is read once."""
    first_names: dict[object, str] = {}
    read_as = {
        name: first_names.setdefault(name if item.shared_device is None else item, name)
        for name, item in files.items()
    }
    total = sum(files[name].size for name in first_names.values())
    is_long = total > _MOST_BYTES_READ_SILENTLY or len(files) > _MOST_FILES_READ_SILENTLY
    progress = messages.transfer(f"Reading {source.name}", total) if is_long else nullcontext(int)
    with progress as advance:
        digests = {
            name: _digest_of(f"{folder}/{name}", files[name].size, advance)
            for name in first_names.values()
        }
    return {name: digests[first] for name, first in read_as.items()}


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
