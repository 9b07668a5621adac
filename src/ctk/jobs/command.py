"""The user's command, and the interpreter that runs it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ctk.common import messages, python_imports, userfiles
from ctk.common.errors import UsageError, suggest
from ctk.common.project import Project

WORKSPACE = "/workspace"
_INTERPRETERS = {".py": ["python"], ".sh": ["bash"], ".java": ["java"], ".jar": ["java", "-jar"]}


@dataclass(frozen=True)
class Command:
    words: list[str]  # as run in the container
    script: Path | None  # the project's file that it starts, if that is known


def resolve(words: Sequence[str], project: Project, cwd: Path) -> Command:
    """Turn `train.py` into `python train.py`. Any other command is left as it is."""
    if not words:
        raise UsageError("there is nothing to run.", "Name a script: ctk run train.py")
    first, arguments = words[0], list(words[1:])
    for word in arguments:
        if re.match(r"[–—]\w", word):
            messages.warn(
                f"'{word}' starts with a long dash, not with '--'. It is passed as it is."
            )
    suffix = Path(first).suffix
    if suffix == ".ipynb":
        raise UsageError(f"{first} is a notebook.", "Open it with `ctk notebook`.")
    if suffix in _INTERPRETERS:
        script, name = _locate(first, project, cwd)
        return Command([*_INTERPRETERS[suffix], name, *arguments], script)
    if re.fullmatch(r"python[0-9.]*", first):
        return _python_command(first, arguments, project, cwd)
    return Command([first, *arguments], None)


def _python_command(python: str, arguments: list[str], project: Project, cwd: Path) -> Command:
    for position, word in enumerate(arguments):
        if word == "-m" and arguments[position + 1 :]:
            script = python_imports.main_file(arguments[position + 1], [cwd, project.root / "src"])
            return Command([python, *arguments], script)
        if word.endswith(".py"):
            script, arguments[position] = _locate(word, project, cwd)
            return Command([python, *arguments], script)
        if word == "-c" or not word.startswith("-"):
            break
    return Command([python, *arguments], None)


def _locate(name: str, project: Project, cwd: Path) -> tuple[Path | None, str]:
    """Return a script's file, and its name in the container. An absolute one may be the image's."""
    path = userfiles.checked_path(Path(os.path.normpath(cwd / name)))
    if not path.is_relative_to(project.root):
        path = userfiles.real_path(path.parent) / path.name
    if path.is_relative_to(project.root) and path.is_file():
        relative = os.path.relpath(path, cwd)
        _check_encoding(path, relative)
        return path, f"./{relative}" if relative.startswith("-") else relative
    if path.is_file():
        raise UsageError(
            f"{name} is outside the project, {project.root}.",
            "Run ctk from the script's own project, or put a ctk.toml in a folder above both.",
        )
    if Path(name).is_absolute():
        return None, name
    beside = [file.name for file in path.parent.glob(f"*{path.suffix}")]
    raise UsageError(f"there is no file {name}.", suggest(path.name, beside[:20]))


def _check_encoding(script: Path, name: str) -> None:
    """Refuse what no version of the script's interpreter can read."""
    with script.open("rb") as file:
        source = file.read(python_imports.MAX_SOURCE_BYTES)
    if script.suffix != ".jar" and not json.detect_encoding(source).startswith("utf-8"):
        raise UsageError(
            f"{name} is not UTF-8 text, so it cannot be run.",
            "Save it as UTF-8. Windows PowerShell's > writes UTF-16.",
        )
    if script.suffix == ".py" and b"\0" in source:
        line = source.partition(b"\0")[0].count(b"\n") + 1
        raise UsageError(
            f"{name}, line {line}: Python cannot run a file with a NUL character.",
            "Remove it, and save the file as UTF-8.",
        )
