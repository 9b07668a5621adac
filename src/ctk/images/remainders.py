"""The remainder of an image: the few bytes that no cached layer holds, and the layers' places.

Together with those layers it gives the same file again. That needs no network, no recipe and no
tool, so it does not depend on the version of any.

images/remainders/HEX.json, images/remainders/HEX.bytes
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from ctk.common import paths, stored
from ctk.common.image import Image
from ctk.images import digests
from ctk.images.sif import splicing

_BLOCK_BYTES = splicing.ALIGNMENT
_DATA_END_FIELD = slice(64, 72)  # of a squashfs superblock: where the inode table starts
_ZEROS = bytes(16 * _BLOCK_BYTES)
_MOST_BYTES_BETWEEN_LAYERS = 64 << 20


class Place(stored.Record):
    """At `offset`, the image holds the first `length` bytes of a layer, or else zeros."""

    layer: str | None  # its file, relative to the cache
    offset: int
    length: int


class Remainder(stored.Record):
    places: list[Place]
    written_ns: int  # when the image was written from these layers


def keep(image: Image, made_from: Sequence[str]) -> bool:
    """Keep the remainder of an intact image. Return whether the image can now be restored."""
    if can_restore(image.digest):
        return True
    layers = [f"{folder}/{image.compression}.squashfs" for folder in made_from]
    with suppress(FileNotFoundError), image.path.open("rb") as file:
        if not (places := _places_in(file, layers)):
            return False
        places += _zeros_in(file, places[-1].offset + places[-1].length)
        rest, position = bytearray(), 0
        for place in places:
            file.seek(position)
            rest += file.read(place.offset - position)
            position = place.offset + place.length
        file.seek(position)
        record, content = files(image.digest)
        stored.write_atomically(content, zlib.compress(rest + file.read(), 1))
        stored.save(record, Remainder(places=places, written_ns=image.path.stat().st_mtime_ns))
    return can_restore(image.digest)


def can_restore(digest: str) -> bool:
    """Say whether `write` would give this digest. That reads the layers only if one has changed."""
    if not (found := _load(digest)):
        return False
    remainder, pieces = found
    # Whatever writes or replaces a file sets its ctime, which no program can set back.
    layers = (piece.path for piece in pieces if isinstance(piece, splicing.Extent))
    if all(layer.stat().st_ctime_ns <= remainder.written_ns for layer in layers):
        return True
    return digests.of_pieces(splicing.content(pieces)) == digest


def write(digest: str, path: Path) -> bool:
    """Write the image again. Return whether that gave its digest."""
    if not (found := _load(digest)):
        return False
    _, pieces = found
    with ThreadPoolExecutor(1) as pool:
        hashing = pool.submit(digests.of_pieces, splicing.content(pieces))
        splicing.write(path, pieces)
        return hashing.result() == digest


def exists(digest: str) -> bool:
    return all(path.exists() for path in files(digest))


def files(digest: str) -> tuple[Path, Path]:
    record = folder() / f"{digest.removeprefix('sha256:')}.json"
    return record, record.with_suffix(".bytes")


def folder() -> Path:
    return paths.cache_dir() / "images" / "remainders"


def _places_in(image: IO[bytes], layers: Sequence[str]) -> list[Place]:
    """Find each layer's compressed blocks, which the image holds in this order, or else none."""
    places, position = [], 0
    for layer in layers:
        with (paths.cache_dir() / layer).open("rb") as file:
            first = file.read(_BLOCK_BYTES)
            length = int.from_bytes(first[_DATA_END_FIELD], "little") // _BLOCK_BYTES * _BLOCK_BYTES
            if not 0 < length <= (paths.cache_dir() / layer).stat().st_size:
                continue  # a tiny layer stays in the remainder
            last = _block_at(file, length - _BLOCK_BYTES)
        for offset in range(position, position + _MOST_BYTES_BETWEEN_LAYERS, _BLOCK_BYTES):
            position = offset + length
            if _block_at(image, offset) == first and _block_at(image, position - len(last)) == last:
                places.append(Place(layer=layer, offset=offset, length=length))
                break
        else:
            return []
    return places


def _zeros_in(image: IO[bytes], start: int) -> list[Place]:
    """Find the padding after the layers. It grows with the image, so it is not held in memory."""
    places: list[Place] = []
    image.seek(offset := start)
    while block := image.read(len(_ZEROS)):
        if block == _ZEROS:
            if not places or places[-1].offset + places[-1].length != offset:
                places.append(Place(layer=None, offset=offset, length=0))
            places[-1].length += len(block)
        offset += len(block)
    return places


def _block_at(file: IO[bytes], offset: int) -> bytes:
    file.seek(offset)
    return file.read(_BLOCK_BYTES)


def _load(digest: str) -> tuple[Remainder, list[splicing.Piece]] | None:
    """Return the image's pieces too, or None if any of them is missing or cut short."""
    record, content = files(digest)
    with suppress(FileNotFoundError, stored.Unreadable, zlib.error):
        remainder, rest = stored.load(Remainder, record), zlib.decompress(content.read_bytes())
        pieces: list[splicing.Piece] = []
        position = taken = 0
        for place in remainder.places:
            gap = place.offset - position
            pieces.append(rest[taken : taken + gap])
            if place.layer is None:
                pieces.append(splicing.Zeros(place.length))
            elif (layer := paths.cache_dir() / place.layer).stat().st_size >= place.length:
                pieces.append(splicing.Extent(layer, place.length))
            else:
                return None
            position, taken = place.offset + place.length, taken + gap
        return remainder, [*pieces, rest[taken:]]
    return None
