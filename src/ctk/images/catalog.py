"""Lists and describes images and the built-in recipes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctk.common import messages
from ctk.common.api import public
from ctk.common.errors import CtkError, UsageError, suggest
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.images import built_ins, metadata, store
from ctk.images.recipes.recipe import built_in
from ctk.images.sif import inspection


class InspectedImage(Image):
    """An image with what its author wrote in it. These are None where Apptainer could not tell."""

    labels: dict[str, str] | None = None
    help: str | None = None
    runscript: str | None = None


@public()
def list_recipes() -> list[dict[str, Any]]:
    """List the built-in recipes, each as its `name` and its keys."""
    return [describe_recipe(name) for name in built_ins.names()]


def describe_recipe(name: str) -> dict[str, Any]:
    return {"name": name, **built_in(name).table}


@public()
def list_images() -> list[Image]:
    """List the stored images, latest first."""
    return store.images()


@public()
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
