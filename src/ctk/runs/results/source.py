"""Reads the files in a run's folder on the cluster."""

from __future__ import annotations

import hashlib
import os
import tarfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from ctk.clusters.host import Feed, Host, script
from ctk.common import messages
from ctk.common.errors import CtkError, Unreachable
from ctk.common.files import BLOCK_BYTES
from ctk.runs.results.listing import File

_SEND = script(__file__, "send_results")
_STAT = script(__file__, "stat_results")
_DIGEST = script(__file__, "digest_results")

# This is given a file's name, the pipe from which to read it, and its length.
Receiver = Callable[[str, IO[bytes], int], None]


class Start(NamedTuple):
    """Files on this machine that, one after the other, may be the start of the file `name`."""

    name: str
    pieces: tuple[Path, ...]

    @property
    def length(self) -> int:
        return sum(piece.stat().st_size for piece in self.pieces)

    def digest(self) -> str | None:
        digest = hashlib.sha256()
        try:
            for piece in self.pieces:
                with piece.open("rb") as file:
                    while block := file.read(BLOCK_BYTES):
                        digest.update(block)
        except PermissionError:
            return None
        return digest.hexdigest()


class End(NamedTuple):
    name: str
    offset: int
    length: int


@dataclass(frozen=True)
class Source:
    host: Host
    folder: str

    def true_starts(self, starts: Sequence[Start]) -> set[Start]:
        """Return those with which the cluster's files begin now, going by checksums."""
        if not starts:
            return set()
        requests = _feed([f"{start.length} {start.name}" for start in starts])
        with (
            messages.step(f"Comparing {len({start.name for start in starts})} file(s)"),
            self.host.stream(_DIGEST, self.folder, feed=requests) as pipe,
        ):
            # Each digest is computed here while the cluster computes its own.
            return {start for start in starts if start.digest() == pipe.readline().decode().strip()}

    def stat(self, names: Iterable[str]) -> dict[str, File]:
        fields = self.host.call(_STAT, self.folder, feed=_feed(names)).split("\0")
        return dict(zip(fields[::2], map(File.parse, fields[1::2]), strict=False))

    def read(self, ends: Sequence[End], whole: Sequence[str], receive: Receiver) -> bool:
        """Receive the ends of some files and the whole of others, leaving out what is gone.

        The result is False if some file had a read error, and so arrived with zeros in it.
        """
        requests = _feed([*(f"{end.offset} {end.length} {end.name}" for end in ends), *whole])
        reached_end = False
        try:
            with self.host.stream(_SEND, self.folder, len(ends), feed=requests) as pipe:
                for end in ends:
                    receive(end.name, pipe, end.length)
                self._read_archive(pipe, set(whole), receive)
                reached_end = True
        except CtkError as error:
            if isinstance(error, Unreachable) or not reached_end:
                raise
            messages.detail(error.cause)
            return False
        return True

    def _read_archive(self, pipe: IO[bytes], names: set[str], receive: Receiver) -> None:
        try:
            # tarfile copies its whole buffer for each header, and waits until the buffer is full.
            with tarfile.open(fileobj=pipe, mode="r|", bufsize=1 << 16) as archive:
                for member in archive:
                    if member.name in names and member.isfile():
                        content = archive.extractfile(member)
                        assert content
                        receive(member.name, content, member.size)
        except tarfile.TarError as error:
            raise Unreachable(
                f"the files from {self.host.name} arrived damaged: {error}.",
                "Run the same command again: it continues where it stopped.",
            ) from None


def _feed(requests: Iterable[str]) -> Feed:
    return lambda pipe: pipe.write(b"".join(os.fsencode(request) + b"\0" for request in requests))
