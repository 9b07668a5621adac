"""Uploads and downloads SIFs as ORAS artefacts, in the form that `apptainer pull` reads."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctk.common import messages, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.images import digests
from ctk.images.registry.reference import Reference

if TYPE_CHECKING:
    from ctk.images.registry.client import Manifest

GHCR_LAYER_LIMIT_BYTES = 10_000_000_000

# The second is what early Singularity wrote, misspelling included.
_SIF_LAYERS = ("application/vnd.sylabs.sif.layer.v1.sif", "appliciation/vnd.sylabs.sif.layer.tar")
_SIF_CONFIG = "application/vnd.sylabs.sif.config.v1+json"
_EMPTY_CONFIG = b"{}"
# An annotation that says what the image holds, so that using it takes no download or Apptainer.
_FACTS = "ctk.image"


@dataclass(frozen=True)
class Published:
    uri: str  # pinned by the manifest's digest
    digest: str  # of the SIF itself
    size: int
    image: Image | None = None  # where ctk pushed it. Its `path` means nothing


def push(image: Image, uri: str) -> Image:
    """Upload an image as it is, unless the registry has it. The result's `uri` is pinned."""
    from ctk.images.registry import client

    reference = destination(uri)
    if warning := size_warning(reference, image.size):
        messages.warn(warning)
    manifest = client.Manifest(json.dumps(_manifest_for(image)).encode())

    def pieces() -> Iterator[bytes]:
        with messages.transfer(f"Pushing {image.name} to {reference}", image.size) as advance:
            for piece in digests.pieces(image.path):
                yield piece
                advance(len(piece))

    with client.connect(reference, to_push=True) as repository:
        if not repository.has_blob(image.digest):
            repository.put_blob(image.digest, pieces)
        repository.put_blob(digests.of_pieces([_EMPTY_CONFIG]), _EMPTY_CONFIG)
        repository.put_manifest(reference.tag, manifest)
        repository.manifest(manifest.digest)  # fails unless the registry serves these very bytes
    return image.model_copy(update={"uri": str(reference.pinned(manifest.digest))})


def look_up(uri: str) -> Published:
    """Return what the registry holds under `uri`. Raises `client.NotFound` if nothing."""
    from ctk.images.registry import client

    reference = parse_uri(uri)
    with client.connect(reference) as repository:
        return _published(reference, repository.manifest(reference.version))


def download(published: Published, folder: Path) -> Path:
    from ctk.images.registry import client

    reference = Reference.parse(published.uri)
    path = folder / f"{reference.name}.sif"
    with (
        client.connect(reference) as repository,
        messages.transfer(f"Pulling {reference.name}", published.size) as advance,
    ):
        digest = digests.write(path, repository.blob(published.digest), advance)
    if digest != published.digest:
        raise CtkError(
            f"what {reference.host} sent does not match its digest {published.digest}.",
            "Try again; if that fails too, push the image again.",
        )
    return path


def add_tag(uri: str, tag: str) -> None:
    from ctk.images.registry import client

    reference = parse_uri(uri)
    with client.connect(reference, to_push=True) as repository:
        repository.put_manifest(tag, repository.manifest(reference.version))


def destination(uri: str) -> Reference:
    reference = parse_uri(uri)
    if reference.digest:
        raise UsageError(f"cannot push to a digest, as in {uri}.", "Give a tag instead.")
    return reference


def size_warning(reference: Reference, size: int) -> str:
    if reference.host != "ghcr.io" or size <= GHCR_LAYER_LIMIT_BYTES:
        return ""
    return (
        f"the image is one layer of {messages.size(size)}, and ghcr.io takes at most "
        f"{messages.size(GHCR_LAYER_LIMIT_BYTES)} in one. If the push fails, use `ctk ship`."
    )


def parse_uri(uri: str) -> Reference:
    reference = Reference.parse(uri)
    if reference.scheme != "oras":
        raise UsageError(
            f"{uri} is the address of a Docker image, not of a SIF.",
            "Start it with oras://, or convert a Docker image with `ctk build docker://...`.",
        )
    return reference


def _manifest_for(image: Image) -> dict[str, Any]:
    from ctk.images.registry import client

    config = {"digest": digests.of_pieces([_EMPTY_CONFIG]), "size": len(_EMPTY_CONFIG)}
    title = {"org.opencontainers.image.title": f"{image.name}.sif"}
    facts = image.model_dump(mode="json", exclude={"name", "digest", "path", "size", "uri"})
    layer = {"digest": image.digest, "size": image.size, "annotations": title}
    return {
        "schemaVersion": 2,
        "mediaType": client.OCI_MANIFEST,
        "config": {"mediaType": _SIF_CONFIG, **config},
        "layers": [{"mediaType": _SIF_LAYERS[0], **layer}],
        "annotations": {_FACTS: json.dumps({"format": stored.FORMAT, **facts})},
    }


def _published(reference: Reference, manifest: Manifest) -> Published:
    layers = manifest.fields.get("layers") or []
    if len(layers) != 1 or layers[0].get("mediaType") not in _SIF_LAYERS:
        raise CtkError(
            f"{reference} is not a SIF.", "If it is a Docker image, start it with docker://."
        )
    file: dict[str, Any] = {"uri": str(reference.pinned(manifest.digest))}
    file |= {key: layers[0][key] for key in ("digest", "size")}
    if not re.fullmatch("sha256:[0-9a-f]{64}", file["digest"]):  # it will name files
        raise CtkError(f"{reference} has a digest that is not a SHA-256.")
    with suppress(KeyError, ValueError, TypeError):
        facts = json.loads(manifest.fields["annotations"][_FACTS])
        if facts["format"] <= stored.FORMAT:
            return Published(**file, image=Image(**facts | file, name=reference.name, path=Path()))
    return Published(**file)
