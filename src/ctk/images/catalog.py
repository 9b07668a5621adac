"""Lists and describes images, for `ctk images` and `ctk inspect`."""

from __future__ import annotations

from pathlib import Path

from ctk.common.errors import UsageError, suggest
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.images import store


def list_images() -> list[Image]:
    """The stored images, latest first."""
    return store.images()


def inspect(image: str | Path) -> Image:
    """What a stored image, or any SIF file, holds."""
    from ctk.images.sif import inspection

    if Path(image).is_file():
        return inspection.inspect(Path(image).absolute())
    if found := store.find(str(image), Project.find().root):
        return found
    names = {known.name for known in store.images()}
    raise UsageError(f"'{image}' is neither a stored image nor a file.", suggest(str(image), names))
