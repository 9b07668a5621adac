"""Chooses the version of Python for a recipe that names none."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements.model import Requirements

PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.10", "3.9", "3.8")  # the first that fits is used
# The builder tries this version first. It falls back to the list, for old pins with no wheels.
NEWER_PYTHON = "3.12"


def fitting_python(requirements: Requirements, choices: Sequence[str] = PYTHONS) -> str:
    """Return the version that the project's files ask for, else the default."""
    pinned = requirements.root / ".python-version"
    if requirements.python and requirements.python[0].isdigit():
        return requirements.python
    if pinned.is_file() and (found := re.search(r"3\.\d+", userfiles.read_text(pinned))):
        return found[0]
    if not requirements.python:
        return choices[0]
    try:
        allowed = SpecifierSet(requirements.python)
        fitting = [
            version for version in choices if f"{version}.99" in allowed or version in allowed
        ]
    except ValueError:
        raise UsageError(f"'{requirements.python}' is not a range of Python versions.") from None
    if exact := re.fullmatch(r"==\s*(3\.\d+\.\d+)", requirements.python):
        return exact[1]
    if fitting:
        return fitting[0]
    raise UsageError(
        f"the project asks for Python {requirements.python}, which is none of "
        f"{', '.join(PYTHONS)}.",
        'Name the version under [image] in ctk.toml, as in python = "3.12".',
    )
