"""Reads a SIF that is on a cluster, without bringing it to this machine."""

from __future__ import annotations

import gzip
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import IO, Any

from ctk.builds import cluster_tools
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import messages
from ctk.common.errors import CtkError, Unreachable
from ctk.images import tools
from ctk.images.sif import header, inspection
from ctk.jobs import library

EXAMINE = replace(script(__file__, "examine_image"), includes=(library.FOLDER / "pinned.sh",))
_BYTES_READ_AT_ONCE = 65536  # as a rule, all of the header


@dataclass(frozen=True)
class ClusterSif:
    cluster: Cluster
    path: PurePath
    size: int

    @contextmanager
    def stream(self, action: str, *arguments: object) -> Iterator[IO[bytes]]:
        """Call a function of examine_image.sh."""
        cluster = self.cluster
        with cluster.host.stream(EXAMINE, action, cluster.root, self.path, *arguments) as output:
            yield output

    def call(self, action: str, *arguments: object) -> bytes:
        with self.stream(action, *arguments) as output:
            return output.read()

    def header(self) -> header.Contents:
        with io.BufferedReader(_Parts(self), _BYTES_READ_AT_ONCE) as file:
            return header.read_from(file, self.size, f"{self.path} on {self.cluster.name}")

    def files(self, offset: int) -> inspection.Files:
        """List the image with the site's unsquashfs, or else with one of ctk's own."""
        facts = self.cluster.facts
        assert facts
        at_hand = facts.own_runtime / "bin/unsquashfs" if facts.runtime_lack else "unsquashfs"
        try:
            return self._files(at_hand, offset)
        except Unreachable:
            raise
        except CtkError as error:  # it is missing, or too old for this image
            messages.detail(error.cause)
        folder = facts.own_runtime.with_name(f"squashfs-{facts.arch}")
        tool = cluster_tools.Tool("unsquashfs", folder, [tools.SQUASHFS_TOOLS])
        cluster_tools.ensure(self.cluster, tool)
        return self._files(folder / "bin/unsquashfs", offset)

    def _files(self, program: str | PurePath, offset: int) -> inspection.Files:
        def call(action: str, *arguments: object) -> bytes:
            return self.call(action, program, offset, *arguments)

        listing = os.fsdecode(gzip.decompress(call("list")))
        return _Files(Path(self.path), offset, listing, call)


@dataclass(frozen=True)
class _Files(inspection.Files):
    call: Callable[..., bytes]

    def text(self, *paths: str) -> str:
        return os.fsdecode(self.call("show", *paths)) if paths else ""

    def search(self, path: str, pattern: bytes) -> str:
        """The cluster sends only the strings that have the pattern's plain beginning."""
        beginning = re.split(r"[^\w ]", pattern.decode())[0]
        match = re.search(pattern, self.call("search", beginning, path))
        return match[0].decode() if match else ""


class _Parts(io.RawIOBase):
    """A file of which each read is one call to the cluster."""

    def __init__(self, sif: ClusterSif) -> None:
        self._sif, self._position = sif, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._sif.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._sif.call("part", self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
