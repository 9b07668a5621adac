"""Knows which package provides a module, and which built-in recipe suits a package."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles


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


def recipes_for(packages: Iterable[str]) -> list[str]:
    """List the built-in recipes that a project with these packages should extend."""
    used = set(packages)
    return [name for name, marks in _table()["recipes"].items() if used & set(marks)]


@cache
def _table() -> dict[str, Any]:
    return userfiles.read_toml(Path(__file__).with_name("imports.toml"))
