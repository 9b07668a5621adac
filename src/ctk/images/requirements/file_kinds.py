"""Tells the kinds of dependency file apart, so that a run imports only the reader that it needs."""

from __future__ import annotations

import re
from pathlib import Path

from ctk.images.requirements import pyproject

SETUP_SCRIPT, SETUP_CONFIG = "setup.py", "setup.cfg"
UV_LOCK, POETRY_LOCK, PDM_LOCK = "uv.lock", "poetry.lock", "pdm.lock"
PIXI, PIXI_LOCK = "pixi.toml", "pixi.lock"
PIPFILE, PIPFILE_LOCK = "Pipfile", "Pipfile.lock"

PACKAGE_FILES = (pyproject.NAME, SETUP_SCRIPT, SETUP_CONFIG)
# The locks that a file can have beside it.
LOCKS_OF = {
    pyproject.NAME: (UV_LOCK, POETRY_LOCK, PDM_LOCK, PIXI_LOCK),
    PIXI: (PIXI_LOCK,),
    PIPFILE: (PIPFILE_LOCK,),
}
# Reading one of these settles whether the package beside it is installed.
OF_PACKAGE = (*PACKAGE_FILES, UV_LOCK, POETRY_LOCK, PDM_LOCK)

_CONDA_LIST_HEADER = r"(?m)^(@EXPLICIT\s*$|# \$ conda create --name <env> --file)"
_LISTED_BY_CONDA = r"(?m)^[\w.-]+=[\w.!+]+=[\w.]+[ \t]*$"


def is_conda_list(text: str) -> bool:
    """Say whether `conda list` wrote this text. People often name it requirements.txt."""
    first = re.search(r"^[^#\s].*", text, re.MULTILINE)
    return bool(
        re.search(_CONDA_LIST_HEADER, text) or (first and re.match(_LISTED_BY_CONDA, first[0]))
    )


def pixi_manifest_in(folder: Path) -> Path | None:
    """Find the file that pixi would read."""
    if (folder / PIXI).is_file():
        return folder / PIXI
    return folder / pyproject.NAME if "pixi" in pyproject.read(folder).get("tool", {}) else None
