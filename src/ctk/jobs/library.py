"""The files of lib/, of which each run's folder gets a copy."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).with_name("lib")


@cache
def files() -> dict[str, str]:
    """Their texts, by their paths from lib/."""
    # The patterns leave out hidden and backup files.
    paths = [FOLDER / "README.md", *FOLDER.glob("**/[!.]*.sh"), *FOLDER.glob("*/[!.]*.py")]
    return {str(path.relative_to(FOLDER)): path.read_text("utf-8") for path in sorted(paths)}


def fingerprint() -> str:
    return hashlib.sha256("\0".join(files().values()).encode()).hexdigest()[:16]
