"""Writes one large file from pieces of others, as cheaply as the filesystem allows."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ALIGNMENT = 4096  # pieces whose sizes are multiples of this take the quick ways

_CLONE_RANGE = 0x4020940D  # the FICLONERANGE ioctl
_WINDOW_BYTES = 1 << 24
_BLOCK_BYTES = 1 << 18  # small enough to stay in the CPU's cache between reading and hashing


@dataclass(frozen=True)
class Extent:
    """The first `length` bytes of a file."""

    path: Path
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass(frozen=True)
class Zeros:
    length: int

    def __len__(self) -> int:
        return self.length


Piece = bytes | Extent | Zeros


def content(pieces: Sequence[Piece], start: int = 0, length: int | None = None) -> Iterator[bytes]:
    """Yield the bytes that `write` writes, or `length` of them from `start` on."""
    end = sum(map(len, pieces)) if length is None else start + length
    for piece in pieces:
        if start < len(piece) and end > 0:
            yield from _blocks(piece, max(start, 0), min(end, len(piece)))
        start, end = start - len(piece), end - len(piece)


def write(path: Path, pieces: Sequence[Piece]) -> None:
    position = 0
    with path.open("wb") as output:
        for piece in pieces:
            is_large = isinstance(piece, Extent) and len(piece) > _WINDOW_BYTES
            if not (
                isinstance(piece, Extent)
                and is_large
                and _clone_or_direct_copy(piece, path, position)
            ):
                output.seek(position)
                output.writelines(content([piece]))
            position += len(piece)


def _blocks(piece: Piece, start: int, end: int) -> Iterator[bytes]:
    sizes = (min(_BLOCK_BYTES, end - at) for at in range(start, end, _BLOCK_BYTES))
    if isinstance(piece, Extent):
        with piece.path.open("rb") as file:
            file.seek(start)
            yield from map(file.read, sizes)
    elif isinstance(piece, Zeros):
        yield from map(bytes, sizes)
    else:
        yield piece[start:end]


def _clone_or_direct_copy(extent: Extent, path: Path, position: int) -> bool:
    """Share the blocks (btrfs, XFS, ZFS), or else write them past the page cache.

    Filling the cache with gigabytes took up to eight times as long as writing them to the disk.
    """
    try:
        with extent.path.open("rb") as source, open(path, "r+b", 0, opener=_direct) as output:
            try:
                request = struct.pack("qQQQ", source.fileno(), 0, len(extent), position)
                fcntl.ioctl(output, _CLONE_RANGE, request)
            except OSError:
                _copy(source.fileno(), output.fileno(), len(extent), position)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENODEV, errno.EOPNOTSUPP):
            raise
        return False
    return True


def _direct(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_DIRECT)


def _copy(source: int, output: int, length: int, position: int) -> None:
    done = 0
    while done < length:
        size = min(_WINDOW_BYTES, length - done)
        with mmap.mmap(source, size, access=mmap.ACCESS_READ, offset=done) as window:
            done += os.pwrite(output, window, position + done)
