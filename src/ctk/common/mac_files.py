"""What a Mac does to a user's files: it adds its own, and it finds a name under other spellings."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from pathlib import Path

_APPLE_DOUBLE = b"\x00\x05\x16\x07"


def is_metadata(folder: Path, name: str) -> bool:
    """Whether this is Finder's .DS_Store, or a ._NAME that holds the attributes of NAME.

    Finder rewrites the first whenever a folder is looked at. macOS makes the second on a disk that
    has no attributes, such as an exFAT one, and a data loader would take ._cat.jpg for a picture.
    """
    last = name[name.rfind("/") + 1 :]
    if not last.startswith("._"):
        return last == ".DS_Store"
    try:
        if not (folder / name).is_file():
            return False
        with (folder / name).open("rb") as file:
            return file.read(len(_APPLE_DOUBLE)) == _APPLE_DOUBLE
    except OSError:
        return False


def folded(name: str) -> str:
    """Names with the same folded form are one file on a Mac or on Windows."""
    return unicodedata.normalize("NFD", name).casefold()


def spelling_advice(name: str, names: Iterable[str]) -> str | None:
    """Say how a name is spelt among `names`, if they have it with another case or accents."""
    twin = next((other for other in names if folded(other) == folded(name)), None)
    return twin and f"Write it as {twin}: on the cluster, case and the form of accents count."
