"""Sends files to a script as a tar file on its standard input."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from ctk.clusters.host import Feed

Files = Mapping[str, Path | bytes]  # by their names in the tar file: a file or folder, or content
Advance = Callable[[int], None]


def tar_of(files: Files, advance: Advance = lambda count: None) -> Feed:
    """Return the feed that writes these files. Links are followed, and content is kept private."""

    def feed(pipe: IO[bytes]) -> None:
        with tarfile.open(fileobj=Counted(pipe, advance), mode="w|", dereference=True) as archive:
            for name, source in files.items():
                add(archive, name, source)

    return feed


def add(archive: tarfile.TarFile, name: str, source: Path | bytes) -> None:
    if isinstance(source, bytes):
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(source), 0o600
        archive.addfile(member, io.BytesIO(source))
    else:
        archive.add(source, name)


class Counted(io.RawIOBase):
    """Passes bytes on, and tells `advance` how many."""

    def __init__(self, pipe: io.BufferedIOBase | IO[bytes], advance: Advance) -> None:
        self._pipe, self._advance = pipe, advance

    def write(self, data: Any) -> int:
        self._advance(count := self._pipe.write(data))
        return count
