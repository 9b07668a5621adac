"""Tells uv's resolver about the packages that conda or the base provides, and that are to stay."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from ctk.images.requirements.model import name_of


def staying(present: Mapping[str, str], lines: list[str]) -> dict[str, str]:
    """Return the versions, by name, of those that the recipe's requirements allow to stay."""
    replaced = {name_of(line) for line in lines if not _allows(line, present.get(name_of(line)))}
    return {name: version for name, version in sorted(present.items()) if name not in replaced}


def as_constraints(versions: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return a constraint for each, by name, with which uv chooses what suits these versions.

    Each names a wheel that has only a name and a version. An index may lack that release, and its
    wheel there would bring dependencies that conda has seen to.
    """
    constraints = {}
    for name, text in versions.items():
        with suppress(InvalidVersion):
            version = Version(text)
            stem = f"{name.replace('-', '_')}-{version}"
            with zipfile.ZipFile(wheel := folder / f"{stem}-py3-none-any.whl", "w") as archive:
                metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
                archive.writestr(f"{stem}.dist-info/METADATA", metadata)
                archive.writestr(f"{stem}.dist-info/RECORD", "")
            constraints[name] = f"{name} @ {wheel.as_uri()}"
    return constraints


def _allows(line: str, version: str | None) -> bool:
    try:
        wanted = Requirement(line)
        return not wanted.url and wanted.specifier.contains(version or "0", prereleases=True)
    except (InvalidRequirement, InvalidVersion):  # uv judges it
        return False
