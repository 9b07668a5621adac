"""Makes the index with which an image is shipped. Each cached layer is read for it only once."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from ctk.common import chunks, crc, process, stored
from ctk.images.sif.splicing import Extent, Piece, Zeros


def index(pieces: Sequence[Piece]) -> bytes:
    """Return the chunks and the CRC of these pieces, one after another."""
    whole_crc = crc.of_parts(map(_crc_part, pieces))
    return chunks.with_crc(chunks.join(map(_chunks, pieces)), whole_crc)


def _chunks(piece: Piece) -> bytes:
    if isinstance(piece, Extent):
        return _remembered(piece, "chunks", lambda: chunks.index(piece.path, len(piece)))
    return chunks.index_of_zeros(len(piece)) if isinstance(piece, Zeros) else chunks.index(piece)


def _crc_part(piece: Piece) -> crc.Part:
    if isinstance(piece, Zeros):
        return crc.Part(0, len(piece))
    if isinstance(piece, Extent):
        printed = _remembered(piece, "cksum", lambda: _cksum(piece))
    else:
        printed = _cksum(piece)
    return crc.part(int(printed.split()[0]), len(piece))


def _cksum(piece: bytes | Extent) -> bytes:
    with process.start(["cksum"], stdin=process.PIPE, stdout=process.PIPE) as cksum:
        assert cksum.stdin
        if isinstance(piece, Extent):
            _send(piece, cksum.stdin.fileno())
        printed, _ = cksum.communicate(piece if isinstance(piece, bytes) else None)
    if cksum.returncode:
        raise process.CommandFailed("cksum", process.Result(cksum.returncode, "", ""))
    return printed


def _send(extent: Extent, pipe: int) -> None:
    """Hand the file's pages to the pipe, which spares two copies of every byte."""
    left = len(extent)
    with extent.path.open("rb") as file:
        while left and (sent := os.sendfile(pipe, file.fileno(), None, left)):
            left -= sent


def _remembered(extent: Extent, kind: str, compute: Callable[[], bytes]) -> bytes:
    memo = extent.path.with_suffix(f".{extent.path.stat().st_ctime_ns}.{kind}")
    if not memo.exists() or not memo.stat().st_size:  # a power cut can leave it empty
        stored.write_atomically(memo, compute())
    return memo.read_bytes()
