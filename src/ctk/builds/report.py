"""Describes an image on another machine from the report that build_image.sh wrote there."""

from __future__ import annotations

import json
import os
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ctk.images.embedded import Embedded
from ctk.images.imported import entrypoint, lint
from ctk.images.sif import inspection


@dataclass(frozen=True)
class _Excerpts(inspection.Files):
    """An image's listing, its small files, and the telling strings of its large ones."""

    contents: dict[str, bytes]

    def text(self, *paths: str) -> str:
        return "".join(os.fsdecode(self._bytes(path)) for path in paths)

    def search(self, path: str, pattern: bytes) -> str:
        match = re.search(pattern, self._bytes(path))
        return match[0].decode() if match else ""

    def _bytes(self, path: str) -> bytes:
        return self.contents.get(f"excerpts/{path.lstrip('/')}", b"")


def read(stream: IO[bytes]) -> dict[str, Any]:
    """The fields of an Image, but for its name and path. Warns as a local build would."""
    contents = {}
    with tarfile.open(fileobj=stream, mode="r|gz") as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                contents[member.name.removeprefix("./")] = file.read()
    digest, size, compression, arch = contents["summary"].decode().split()
    settings = json.loads(contents["settings.json"])
    files = _Excerpts(Path("the image"), 0, "\n" + os.fsdecode(contents["listing"]), contents)

    runscript = entrypoint.from_runscript(files.text(entrypoint.RUNSCRIPT))
    facts = inspection.facts(files)
    if not (facts["recipe"] or facts["entrypoint"] or facts["cmd"]):
        lint.check(os.fsdecode(contents["lint"]).splitlines(), settings)
        start = entrypoint.from_settings(settings) if settings else runscript
        facts = _with_start(start, os.fsdecode(contents["trial"]), files)
    file_facts = {"digest": f"sha256:{digest}", "size": int(size), "compression": compression}
    return {**facts, **file_facts, "arch": arch}


def _with_start(start: Embedded, trial_output: str, files: _Excerpts) -> dict[str, Any]:
    behaviour = (
        entrypoint.parse_trial(start, trial_output)
        if start.entrypoint
        else entrypoint.EntrypointBehaviour([])
    )
    # The Python that counts is the one on the PATH that the entrypoint sets.
    files.contents["excerpts/.singularity.d/env/99-base.sh"] = os.fsencode(behaviour.path_line)
    return {**inspection.facts(files), **start.model_dump(), "wrapper": behaviour.wrapper}
