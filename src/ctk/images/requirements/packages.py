"""Knows which package provides a module, and which built-in recipe suits a package."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.images.requirements.model import Requirements


def providing(module: str) -> tuple[str, bool]:
    """Return the requirement that provides a dotted module, and whether that is known.

    If it is not known, it is a guess from the module's name, and may be a stranger's package.
    """
    name = module
    while name:
        if name in _table()["packages"]:
            return _table()["packages"][name], True
        name = name.rpartition(".")[0]
    top = module.partition(".")[0]
    return canonicalize_name(top), top in _table()["same_name"]


def is_costly(package: str) -> bool:
    """Say whether a package is too slow or too fragile to install in case it is needed."""
    return package in _table()["costly"]


def has_no_package(module: str) -> bool:
    return module in _table()["no_package"]


def is_used(recipe: str, requirements: Requirements) -> bool:
    """Say whether the project asks for a package that this built-in recipe is for."""
    return not requirements.mentioned.isdisjoint(_table()["recipes"][recipe]["for"])


def recipes_for(requirements: Requirements) -> list[str]:
    """List the built-in recipes that suit these packages, and that cannot upset their versions.

    This is a head start: the build adds what the resolved packages turn out to need.
    """
    from_conda = {re.split(r"[^\w.-]", spec.rpartition("::")[2])[0] for spec in requirements.conda}
    return [
        name
        for name, recipe in _table()["recipes"].items()
        if is_used(name, requirements)
        and from_conda.isdisjoint([*recipe["for"], *recipe["not_beside"]])
        and requirements.pinned.isdisjoint(recipe["not_beside"])
    ]


@cache
def _table() -> dict[str, Any]:
    return userfiles.read_toml(Path(__file__).with_name("imports.toml"))
