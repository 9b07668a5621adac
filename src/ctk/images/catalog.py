"""Lists and describes images, for `ctk images` and `ctk inspect`."""

from __future__ import annotations

from pathlib import Path

from ctk.common import messages
from ctk.common.errors import CtkError, UsageError, suggest
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.images import metadata, store
from ctk.images.sif import inspection


class InspectedImage(Image):
    """An image with what its author wrote in it. These are None where Apptainer could not tell."""

    labels: dict[str, str] | None = None
    help: str | None = None
    runscript: str | None = None


def list_images() -> list[Image]:
    """List the stored images, latest first."""
    return store.images()


def inspect(image: str | Path) -> InspectedImage:
    """Describe a stored image, or any SIF file, with its labels, help and runscript."""
    found = _find(image)
    try:
        return InspectedImage(**dict(found), **metadata.read(found.path))
    except (CtkError, OSError) as error:
        messages.warn(f"the labels, help and runscript are left out, because {error}")
        return InspectedImage(**dict(found))


def _find(image: str | Path) -> Image:
    if Path(image).is_file():
        return inspection.inspect(Path(image).absolute())
    if found := store.find(str(image), Project.find().root):
        return found
    names = {known.name for known in store.images()}
    raise UsageError(f"'{image}' is neither a stored image nor a file.", suggest(str(image), names))
