"""Gives a stored image another compression, when its target cannot read the one that it has."""

from __future__ import annotations

from ctk.common import messages
from ctk.common.image import Image
from ctk.images import build_cache, build_folder, compressions, digests, store
from ctk.images.request import Request
from ctk.images.sif import packing


def for_target(image: Image, request: Request) -> Image:
    """Return the image itself if it will do, else a copy that is made once."""
    if request.compression == "auto" and (
        image.compression == "gzip" or image.compression in compressions.readable(request.target)
    ):
        return image
    compression = compressions.choose(request.compression, request.target)
    if compression == image.compression:
        return image
    key = digests.of_data(image.digest, compression)
    with build_cache.lock(key, waiting_for=f"another ctk to repack {image.name}"):
        repacked = build_cache.find(key) or _repack(image, compression)
        build_cache.add(key, repacked)
        return repacked


def _repack(image: Image, compression: str) -> Image:
    title = f"Repacking {image.name} from {image.compression} to {compression}"
    with messages.step(title), build_folder.private() as folder:
        copy = folder / "image.sif"
        packing.repack(image.path, copy, compression=compression)
        changes = {"digest": digests.of_file(copy), "size": copy.stat().st_size, "uri": None}
        return store.add(copy, image.model_copy(update={**changes, "compression": compression}))
