"""The optional dependencies that a project's files offer: its extras and its groups."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from ctk.images.requirements import pyproject
from ctk.images.requirements.model import name_of


class Choice(NamedTuple):
    key: Literal["extras", "groups"]  # the key of [image] that chooses it
    name: str
    packages: frozenset[str]


def choices(root: Path) -> list[Choice]:
    """List all that the files in the project's top folder offer, with canonical names."""
    extras = pyproject.read(root).get("project", {}).get("optional-dependencies", {})
    return [
        Choice("extras", canonicalize_name(name), frozenset(map(name_of, lines)))
        for name, lines in extras.items()
    ]
