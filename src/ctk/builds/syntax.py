"""Finds a script's syntax error before the queue, by the rules of the image's Python."""

from __future__ import annotations

import sys
from pathlib import Path

from ctk.common import messages, python_imports
from ctk.common.errors import UsageError
from ctk.common.image import Image
from ctk.images import apptainer, build_folder

# A mistake is worded to follow the script's name.
_MARK = "ctk-mistake"
_PRINT_MISTAKE = f"""\
import ast, sys
try:
    ast.parse(sys.stdin.buffer.read())
except SyntaxError as error:
    print("{_MARK}, line %s: %s" % (error.lineno, error.msg))
except (RecursionError, MemoryError):
    print("{_MARK}: {python_imports.TOO_DEEP}")
"""


def check(script: Path, image: Image) -> None:
    if not image.python or not (mistake := _mistake_by_own_python(script)):
        return
    # A newer Python than ctk's own may have syntax that this one does not know.
    if tuple(map(int, image.python.split(".")[:2])) > sys.version_info[:2]:
        confirmed = _mistake_by_images_python(script, image)
        if confirmed is None:
            messages.warn(f"{script}{mistake}, unless that is new in Python {image.python}.")
        mistake = confirmed or ""
    if mistake:
        raise UsageError(f"{script}{mistake}.", "Fix it, or pass --force.")


def _mistake_by_own_python(script: Path) -> str:
    try:
        python_imports.parse(script)
    except SyntaxError as error:
        return f", line {error.lineno}: {error.msg}" if error.lineno else f": {error.msg}"
    return ""


def _mistake_by_images_python(script: Path, image: Image) -> str | None:
    """Return '' if there is no mistake, and None if the image cannot run on this machine."""
    program = apptainer.find()
    if not program or image.in_place or not image.path.exists():
        return None
    words = ["python", "-I", "-S", "-c", _PRINT_MISTAKE]
    with build_folder.private() as scratch:
        result = program.exec(image.path, words, scratch, input=script.read_bytes())
    # The image's start-up code may have printed something before.
    said = [line for line in result.stdout.splitlines() if line.startswith(_MARK)]
    return "".join(said[-1:]).removeprefix(_MARK) if result.ok else None
