"""A SIF that already exists. It enters the store byte for byte, so its signatures stay valid."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from ctk.common import messages, process
from ctk.common.image import Image
from ctk.images import build_cache, build_folder, digests, store
from ctk.images.embedded import Embedded
from ctk.images.imported import entrypoint, source
from ctk.images.request import Request
from ctk.images.sif import header, squashtools


class SifFile(source.ImportedSource):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.path = Path(self.label)

    def key(self) -> str:
        return digests.of_large_file(self.path).removeprefix("sha256:")

    def definition(self) -> str:
        return f"Bootstrap: localimage\nFrom: {self.path}\n"

    def store(self) -> Image:
        key = self.key()
        with build_cache.lock(key, waiting_for=f"another ctk that is copying {self.path.name}"):
            if image := build_cache.find(key):
                return image
            image = self._copy()
            build_cache.add(key, image)
            return image

    def _copy(self) -> Image:
        header.read(self.path)  # refuses any other file before it is copied
        # A copy, so that a queued job keeps its image when the user builds over the file.
        with build_folder.private(needed_bytes=self.path.stat().st_size) as folder:
            with messages.step(f"Copying {self.path.name} into the store"):
                copy = Path(shutil.copyfile(self.path, folder / self.path.name))
            return store.add(copy, describe(copy))


def describe(path: Path, digest: str | None = None) -> Image:
    """Inspect a SIF in a private folder, and find out how it starts if ctk did not build it."""
    from ctk.images.sif import inspection

    image = inspection.inspect(path, digest=digest)
    if knows_start(image):
        return image
    contents = header.read(path)
    reading = squashtools.read_command(path, [entrypoint.RUNSCRIPT], offset=contents.offset)
    start = start_of(process.run(reading, check=False).stdout, contents)
    wrapper = entrypoint.run_trial(start, path, path.parent).wrapper
    return image.model_copy(update={**start.model_dump(), "wrapper": wrapper})


def knows_start(image: Image) -> bool:
    """Say whether ctk has built the image, and has written in it how it starts."""
    return bool(image.entrypoint or image.cmd or image.recipe)


def start_of(runscript: str, contents: header.Contents) -> Embedded:
    start = entrypoint.from_runscript(runscript)
    if contents.oci_config:  # the only place where Apptainer keeps WORKDIR
        start.workdir = entrypoint.from_settings(json.loads(contents.oci_config)).workdir
    return start
