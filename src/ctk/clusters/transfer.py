"""Sends files to a script as a tar file on its standard input."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from ctk.clusters.host import Feed

Files = Mapping[str, Path | bytes]  # by their names in the tar file: a file or folder, or content


def tar_of(files: Files) -> Feed:
    """Return the feed that writes these files. Links are followed, and content is kept private."""

    def feed(pipe: IO[bytes]) -> None:
        with tarfile.open(fileobj=pipe, mode="w|", dereference=True) as archive:
            for name, source in files.items():
                if isinstance(source, bytes):
                    member = tarfile.TarInfo(name)
                    member.size, member.mode = len(source), 0o600
                    archive.addfile(member, io.BytesIO(source))
                else:
                    archive.add(source, name)

    return feed
