"""Images from what users already have: Dockerfiles, definition files, SIFs and URIs."""

from __future__ import annotations

from collections.abc import Callable

from ctk.common.errors import CtkError, UsageError
from ctk.common.target import this_architecture
from ctk.images import compressions, digests, registry, store
from ctk.images.foreign import uris
from ctk.images.foreign.definition_file import DefinitionFile
from ctk.images.foreign.dockerfile import Dockerfile
from ctk.images.foreign.sif_file import SifFile
from ctk.images.foreign.source import OciSource, Source
from ctk.images.image import Image
from ctk.images.request import Request

# Raise this when the same source must give other files than before.
_CONVERTER_VERSION = 1

_FILES: dict[str, Callable[[Request], Source]] = {
    "dockerfile": Dockerfile,
    "definition": DefinitionFile.read,
    "sif": SifFile,
}
_SCHEMES: dict[str, Callable[[Request], Source]] = {
    "docker": uris.DockerImage,
    "oras": uris.InRegistry,
    "docker-daemon": uris.InDocker,
    "oci-archive": uris.InArchive,
}


def build(kind: str, request: Request) -> Image:
    """The image, from the store if its inputs are unchanged."""
    source = open_source(kind, request)
    if isinstance(source, OciSource | DefinitionFile):
        return _converted(source)
    if isinstance(source, SifFile):
        return source.store()
    return registry.fetch(source.label)


def definition(kind: str, request: Request) -> str:
    return open_source(kind, request).definition()


def inputs_key(kind: str, request: Request) -> str:
    """HEX that stands for the inputs, the same on every machine."""
    source = open_source(kind, request)
    inputs = source.identify() if isinstance(source, uris.InRegistry) else source.key()
    return digests.of_data(_CONVERTER_VERSION, inputs, request.target.arch)


def open_source(kind: str, request: Request) -> Source:
    if request.locked:
        raise UsageError(f"--locked needs a recipe's lock, and {request.source} has none.")
    if request.stage and kind != "dockerfile":
        raise UsageError(f"--target picks a Dockerfile's stage, and {request.source} is none.")
    if kind != "uri":
        return _FILES[kind](request)
    scheme = (request.source or "").partition(":")[0]
    return _SCHEMES[scheme](request)


def _converted(source: OciSource | DefinitionFile) -> Image:
    request = source.request
    if request.target.arch != this_architecture():
        raise CtkError(
            f"this machine is {this_architecture()}, and cannot build for {request.target.arch}.",
            "Build on the cluster with `ctk build --remote`.",
        )
    compression = compressions.choose(request.compression, request.target)
    inputs = source.key()
    key = digests.of_data(_CONVERTER_VERSION, inputs, compression)
    if not request.update and (image := store.recall(key)):
        return image
    from ctk.images.foreign.convert import convert

    with store.one_builder(key, waiting_for=f"another ctk that is building {source.label}"):
        if not request.update and (image := store.recall(key)):
            return image
        if isinstance(source, OciSource):
            # Other inputs often give the same image, such as after an edit to a comment.
            result_key = digests.of_data(_CONVERTER_VERSION, source.identify(), compression)
            image = store.recall(result_key) or convert(source, compression)
            store.remember(result_key, image)
        else:
            image = convert(source, compression)
        if source.key() == inputs:  # else a file was edited during the build
            store.remember(key, image)
        return image
