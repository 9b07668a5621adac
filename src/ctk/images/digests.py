"""SHA-256 of files and of plain data."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ctk.common import paths, stored

_PIECE_BYTES = 1 << 18  # small enough to stay in the CPU's cache between reading and hashing


def of_file(path: Path) -> str:
    """Return 'sha256:HEX' of a file of any size."""
    return of_pieces(pieces(path))


def of_pieces(content: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in content:
        digest.update(piece)
    return f"sha256:{digest.hexdigest()}"


def write(path: Path, content: Iterable[bytes], advance: Callable[[int], None]) -> str:
    """Write a file, telling `advance` each piece's size, and return its 'sha256:HEX'."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for piece in content:
            digest.update(piece)
            advance(file.write(piece))
    return f"sha256:{digest.hexdigest()}"


def of_data(*values: object) -> str:
    """Return a SHA-256 of these JSON values, the same on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def pieces(path: Path, length: int | None = None) -> Iterator[bytes]:
    """Yield the file's bytes, or the first `length` of them."""
    left = path.stat().st_size if length is None else length
    with path.open("rb", buffering=0) as file:
        while piece := file.read(min(left, _PIECE_BYTES)):
            left -= len(piece)
            yield piece


def of_large_file(path: Path) -> str:
    """Return the same as `of_file`, cached for as long as the file is untouched."""
    return _remembered(identity(path.resolve()), lambda: of_file(path))


def of_files(folder: Path, names: Iterable[str]) -> str:
    """Return a digest of these files' names and contents, cached while they are untouched."""
    files = {name: folder / name for name in sorted(names) if (folder / name).is_file()}
    return _remembered(
        [identity(file) for file in files.values()],
        lambda: of_data({name: of_file(file) for name, file in files.items()}),
    )


def identity(path: Path) -> list[object]:
    """Return values that change whenever the file does."""
    status = path.stat()
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _remembered(key: Sequence[object], compute: Callable[[], str]) -> str:
    memo = paths.cache_dir() / "digests" / of_data(*key)[:32]
    if not memo.exists():
        stored.write_atomically(memo, compute().encode())
    return memo.read_text()
