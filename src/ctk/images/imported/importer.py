"""Gives the image for a Dockerfile, a definition file, a SIF or a URI."""

from __future__ import annotations

from collections.abc import Callable

from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.common.target import this_architecture
from ctk.images import build_cache, compressions, digests
from ctk.images.imported import pulling, uris
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.dockerfile import Dockerfile
from ctk.images.imported.sif_file import SifFile
from ctk.images.imported.source import ImportedSource, OciSource
from ctk.images.request import Request

# Raise this when the same source must give other files than before.
_CONVERTER_VERSION = 1

_FILES: dict[str, Callable[[Request], ImportedSource]] = {
    "dockerfile": Dockerfile,
    "definition": DefinitionFile.read,
    "sif": SifFile,
}
_SCHEMES: dict[str, Callable[[Request], ImportedSource]] = {
    "docker": uris.DockerImage,
    "oras": uris.InRegistry,
    "docker-daemon": uris.InDocker,
    "oci-archive": uris.InArchive,
}


def build(kind: str, request: Request) -> Image:
    """Return the image, from the store if its inputs are unchanged."""
    source = open_source(kind, request)
    if isinstance(source, OciSource | DefinitionFile):
        return _converted(source)
    if isinstance(source, SifFile):
        return source.store()
    return pulling.fetch(source.label)


def has_work(kind: str, request: Request) -> bool:
    """Say whether `build` would convert something."""
    source = open_source(kind, request)
    if not isinstance(source, OciSource | DefinitionFile):
        return False
    compression = compressions.choose(request.compression, request.target)
    key = digests.of_data(_CONVERTER_VERSION, source.key(), compression)
    return request.update or not build_cache.find(key)


def definition(kind: str, request: Request) -> str:
    return open_source(kind, request).definition()


def inputs_key(kind: str, request: Request) -> str:
    """Hash the inputs. The result is the same on every machine."""
    source = open_source(kind, request)
    inputs = source.identify() if isinstance(source, uris.InRegistry) else source.key()
    return digests.of_data(_CONVERTER_VERSION, inputs, request.target.arch)


def open_source(kind: str, request: Request) -> ImportedSource:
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
    if not request.update and (image := build_cache.find(key)):
        return image
    from ctk.images.imported.convert import convert

    with build_cache.lock(key, waiting_for=f"another ctk that is building {source.label}"):
        if not request.update and (image := build_cache.find(key)):
            return image
        if isinstance(source, OciSource):
            # Other inputs often give the same image, such as after an edit to a comment.
            result_key = digests.of_data(_CONVERTER_VERSION, source.identify(), compression)
            image = build_cache.find(result_key) or convert(source, compression)
            build_cache.add(result_key, image)
        else:
            image = convert(source, compression)
        if source.key() == inputs:  # else a file was edited during the build
            build_cache.add(key, image)
        return image
