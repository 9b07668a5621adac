"""What another machine needs to build an image: a definition file, and the files that it reads."""

from __future__ import annotations

import gzip
import io
import json
import os
import stat
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ctk.images.embedded import Embedded
from ctk.images.imported import convert, entrypoint
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.source import OciSource

_FILES = "files"  # stands for this machine's root folder


@dataclass
class Bundle:
    definition: str
    files: dict[str, Path] = field(default_factory=dict)  # by their names in the archive
    links: set[str] = field(default_factory=set)  # those to be sent as links, not followed
    context: str = "."
    settings: dict[str, Any] = field(default_factory=dict)  # of an OCI image

    @classmethod
    def of_definition(cls, source: DefinitionFile) -> Bundle:
        context = f"{_FILES}{source.context}"
        root = os.path.relpath(_FILES, context)
        bundle = cls("".join(stage.relocated(root) for stage in source.stages), context=context)
        for name, status in source.files():
            path = source.context / name
            bundle.files[member := f"{_FILES}{os.path.normpath(path)}"] = path
            if stat.S_ISLNK(status.st_mode):
                bundle.links.add(member)
        return bundle

    @classmethod
    def of_oci_image(cls, source: OciSource, scratch: Path) -> Bundle:
        settings = convert.fetch_settings(source, scratch / "layout")
        files = {str(path.relative_to(scratch)): path for path in scratch.glob("layout/**/*")}
        return cls("Bootstrap: oci\nFrom: layout\n", files, settings=settings)

    @property
    def start(self) -> Embedded:
        return entrypoint.from_settings(self.settings)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files.values() if path.is_file())

    def write(self, pipe: IO[bytes], advance: Callable[[int], None]) -> None:
        """As the gzipped tar file that build_image.sh reads."""
        start = self.start
        words = entrypoint.trial_command(start) if start.entrypoint else []
        texts = {
            "image.def": self.definition,
            "settings.json": json.dumps(self.settings),
            "values.sh": entrypoint.exact_values(self.settings),
            "workdir.sh": entrypoint.workdir_line(start, takes_commands=not start.entrypoint),
            "entrypoint": "".join(f"{word}\0" for word in words[: -len(entrypoint.TRIAL)]),
        }
        with (
            gzip.GzipFile(fileobj=pipe, mode="wb", compresslevel=1) as compressed,
            tarfile.open(fileobj=compressed, mode="w|") as tar,
        ):
            for name, text in texts.items():
                member = tarfile.TarInfo(name)
                member.size = len(content := os.fsencode(text))
                tar.addfile(member, io.BytesIO(content))
            for name, path in self.files.items():
                member = tar.gettarinfo(
                    path if name in self.links else os.path.realpath(path), name
                )
                if member.isreg():
                    with _Counted(path, advance) as file:
                        tar.addfile(member, file)
                else:
                    tar.addfile(member)


class _Counted(io.BufferedReader):
    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path))
        self._advance = advance

    def read(self, size: int | None = -1, /) -> bytes:
        self._advance(len(piece := super().read(size)))
        return piece
