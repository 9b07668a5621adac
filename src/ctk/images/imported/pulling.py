"""Brings SIFs from a registry into the store."""

from __future__ import annotations

from ctk.common.image import Image
from ctk.images import build_cache, build_folder, digests, names, store
from ctk.images.imported import sif_file
from ctk.images.registry import artefacts
from ctk.images.registry.reference import Reference


def pull(uri: str) -> Image:
    """Fetch an image, and store it under the last part of its name."""
    return store.tag(fetch(uri), names.for_uri(uri), None)


def fetch(uri: str) -> Image:
    """Return the image that `uri` means now, downloaded unless it is stored.

    Its `uri` is pinned.
    """
    reference = artefacts.parse_uri(uri)
    image = build_cache.find(digests.of_data(str(reference))) if reference.digest else None
    if image is None:
        published = artefacts.look_up(uri)
        reference = Reference.parse(published.uri)
        key = digests.of_data(published.uri)
        with build_cache.lock(key, waiting_for=f"another ctk that is pulling {reference.name}"):
            image = store.find(published.digest) or _add_to_store(published)
            build_cache.add(key, image)
    return image.model_copy(update={"uri": str(reference)})


def _add_to_store(published: artefacts.Published) -> Image:
    with build_folder.private(needed_bytes=published.size) as folder:
        path = artefacts.download(published, folder)
        image = published.image or sif_file.describe(path, published.digest)
        return store.add(path, image.model_copy(update={"uri": published.uri}))
