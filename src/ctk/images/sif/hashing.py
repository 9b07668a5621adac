"""The SHA-256 of an image's pieces, resumed after those that it shares with an earlier image.

The state of the hash is saved after each piece. hashlib cannot give that state, so this calls
OpenSSL's library itself. Where there is none, all of the image is hashed.
"""

from __future__ import annotations

import ctypes
import hashlib
import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import Field

from ctk.common import paths, stored
from ctk.images import digests
from ctk.images.sif import splicing
from ctk.images.sif.splicing import Extent, Piece, Zeros

_LIBRARIES = ("libcrypto.so.3", "libcrypto.so.1.1")
_STATE_BYTES = 112  # SHA256_CTX, which is part of the interface of both versions


class _States(stored.Record):
    after_each_piece: list[tuple[str, str]] = Field(default_factory=list)  # a seal, and the state


def digest(pieces: Sequence[Piece]) -> str:
    """Return 'sha256:HEX' of these pieces, one after another."""
    if not (openssl := _openssl()):
        return digests.of_pieces(splicing.content(pieces))
    # A key stands for a piece with all those before it.
    keys = list(itertools.accumulate(map(_key, pieces), digests.of_data))
    memo = paths.cache_dir() / "digests" / f"{keys[0][:32]}.json"
    states = _saved_states(memo, keys)

    state = ctypes.create_string_buffer(_STATE_BYTES)
    openssl.SHA256_Init(state)
    if states:
        state.raw = bytes.fromhex(states[-1])
    for piece in pieces[len(states) :]:
        for block in splicing.content([piece]):
            openssl.SHA256_Update(state, block, ctypes.c_size_t(len(block)))
        states.append(state.raw.hex())
    result = ctypes.create_string_buffer(hashlib.sha256().digest_size)
    openssl.SHA256_Final(result, state)

    seals = map(digests.of_data, keys, states)
    stored.save(memo, _States(after_each_piece=list(zip(seals, states, strict=True))))
    return f"sha256:{result.raw.hex()}"


def _saved_states(memo: Path, keys: list[str]) -> list[str]:
    """Return the states up to the first that is of other pieces, or is damaged."""
    states = []
    with suppress(FileNotFoundError, stored.Unreadable):
        saved = stored.load(_States, memo).after_each_piece
        for key, (seal, state) in zip(keys, saved, strict=False):
            if seal != digests.of_data(key, state):
                break
            states.append(state)
    return states


def _key(piece: Piece) -> str:
    if isinstance(piece, Extent):
        return digests.of_data(digests.identity(piece.path), len(piece))
    if isinstance(piece, Zeros):
        return digests.of_data(len(piece))
    return digests.of_data(digests.of_pieces([piece]))


@cache
def _openssl() -> ctypes.CDLL | None:
    for name in _LIBRARIES:
        with suppress(OSError):
            library = ctypes.CDLL(name)
            if hasattr(library, "SHA256_Init"):  # deprecated, so a build may leave it out
                return library
    return None
