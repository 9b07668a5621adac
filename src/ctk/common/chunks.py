"""Finds the bytes that two images share, wherever they have moved to.

An image is cut wherever two particular bytes occur. In compressed data that happens about every
64 kB, and because the cuts depend on content, an insertion changes only the chunk around it.

An index lists each chunk's hash and length. The hash 0 stands for padding with zeros. A last entry
of length 0 is no chunk, and holds the CRC of the whole image.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO, FileIO
from pathlib import Path

import xxhash

from ctk.common import paths

_CUT = b"\x8d\x3a"
_MIN_BYTES, _MAX_BYTES = 32 << 10, 1 << 20
_READ_BYTES = 4 << 20
_HEADER = b"ctk chunks 1\n"
_ENTRY = struct.Struct("<QI")
_ZEROS = 0

Chunk = tuple[int, int]  # hash and length; a collision is caught by the check of the whole image


@dataclass
class Piece:
    """A stretch of the new image, and where the older image has it, if it does."""

    offset: int
    length: int
    base_offset: int | None
    is_zeros: bool = False

    @property
    def is_missing(self) -> bool:
        return self.base_offset is None and not self.is_zeros


def index_path(digest: str) -> Path:
    return paths.cache_dir() / "chunks" / digest.removeprefix("sha256:")


def index(source: Path | bytes, length: int | None = None) -> bytes:
    """Return the index of a file or of bytes, or of the first `length` of them."""
    with source.open("rb", buffering=0) if isinstance(source, Path) else BytesIO(source) as file:
        return _HEADER + b"".join(_ENTRY.pack(*chunk) for chunk in _cut(file, length))


def index_of_zeros(length: int) -> bytes:
    return _HEADER + (_ENTRY.pack(_ZEROS, length) if length else b"")


def with_crc(data: bytes, crc: int) -> bytes:
    return data + _ENTRY.pack(crc, 0)


def crc_in(data: bytes) -> int | None:
    """Return the CRC that an index holds, if it does."""
    return next((crc for crc, length in _entries(data)[-1:] if not length), None)


def join(indexes: Iterable[bytes]) -> bytes:
    """Return an index of the indexed parts, one after another."""
    return _HEADER + b"".join(part.removeprefix(_HEADER) for part in indexes)


def read_index(data: bytes) -> list[Chunk]:
    """Parse an index.

    A damaged index, or one of another version, just shares nothing.
    """
    return [chunk for chunk in _entries(data) if chunk[1]]


def plan(new: list[Chunk], base: list[Chunk]) -> list[Piece]:
    """Split the new image into the fewest pieces that are in the base or have to be sent."""
    base_at = dict(_with_offsets(base))
    offset_in_base = {chunk: offset for offset, chunk in reversed(base_at.items())}
    pieces: list[Piece] = []
    for offset, chunk in _with_offsets(new):
        last = pieces[-1] if pieces else None
        source = offset_in_base.get(chunk)
        if chunk[0] == _ZEROS:
            pieces.append(Piece(offset, chunk[1], None, is_zeros=True))
            continue
        if last is None or last.is_zeros:
            continues = False
        elif last.base_offset is None:
            continues = source is None
        else:
            continues = base_at.get(last.base_offset + last.length) == chunk
        if last and continues:
            last.length += chunk[1]
        else:
            pieces.append(Piece(offset, chunk[1], source))
    return pieces


def _entries(data: bytes) -> list[Chunk]:
    entries = data.removeprefix(_HEADER)
    if entries == data or len(entries) % _ENTRY.size:
        return []
    return list(_ENTRY.iter_unpack(entries))


def _with_offsets(chunks: list[Chunk]) -> Iterator[tuple[int, Chunk]]:
    offset = 0
    for chunk in chunks:
        yield offset, chunk
        offset += chunk[1]


def _cut(file: FileIO | BytesIO, length: int | None) -> Iterator[Chunk]:
    buffer = bytearray(_READ_BYTES)
    view = memoryview(buffer)
    while filled := file.readinto(view if length is None else view[: length - file.tell()]):
        # Stop where a chunk might reach past the buffer, unless the file ends there.
        enough = filled if filled < _READ_BYTES else filled - _MAX_BYTES
        start = 0
        while start < enough:
            limit = min(start + _MAX_BYTES, filled)
            end = buffer.find(_CUT, start + _MIN_BYTES, limit)
            end = limit if end < 0 else end
            yield xxhash.xxh3_64_intdigest(view[start:end]), end - start
            start = end
        file.seek(start - filled, 1)
