"""The versions of Python that a project allows. The builder takes one that its packages suit."""

from __future__ import annotations

import re

from packaging.specifiers import SpecifierSet

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements.model import Requirements

PYTHONS = ("3.11", "3.12", "3.10", "3.9", "3.8", "3.13", "3.14", "3.7")  # the preferred first
# The builder tries this one before the others, and keeps it if no package has to be built.
# Old source packages often need modules that it has dropped, such as distutils.
NEWER_PYTHON = "3.12"


def fitting_python(requirements: Requirements) -> str:
    """Return the version that the project's files ask for, else the default."""
    return allowed_pythons(requirements)[0]


def allowed_pythons(requirements: Requirements) -> list[str]:
    pinned = requirements.root / ".python-version"
    if requirements.python and requirements.python[0].isdigit():
        return [requirements.python]
    if pinned.is_file() and (found := re.search(r"3\.\d+", userfiles.read_text(pinned))):
        return [found[0]]
    if exact := re.fullmatch(r"==\s*(3\.\d+\.\d+)", requirements.python or ""):
        return [exact[1]]
    try:
        allowed = SpecifierSet(requirements.python or "")
        fitting = [each for each in PYTHONS if f"{each}.99" in allowed or each in allowed]
    except ValueError:
        raise UsageError(f"'{requirements.python}' is not a range of Python versions.") from None
    if fitting:
        return fitting
    raise UsageError(
        f"the project asks for Python {requirements.python}, which is none of "
        f"{', '.join(PYTHONS)}.",
        'Name the version under [image] in ctk.toml, as in python = "3.12".',
    )
