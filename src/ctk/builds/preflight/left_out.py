"""Explains why code that is on this machine is not in the snapshot."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ctk.builds.preflight.job import Job
from ctk.builds.preflight.workspace import join
from ctk.common import selection, userfiles


class LeftOut(NamedTuple):
    cause: str  # worded to follow "but"
    advice: str
    is_folder: bool = False


def module(job: Job, name: str, folders: Iterable[str]) -> LeftOut | None:
    """Look for a module whose name has no dots."""
    for folder in folders:
        path = join(folder, name)
        there = str(job.path_of(path))
        if os.path.isfile(f"{there}.py"):  # noqa: PTH113  # pathlib raises for too long a name
            return file(job, f"{path}.py")
        if os.path.isdir(there) and (source := _first_source(Path(there))):  # noqa: PTH112
            found = file(job, f"{path}/{source}")
            return found and found._replace(is_folder=True)
        if os.path.isdir(there) and (found := _empty_submodule(job, path)):  # noqa: PTH112
            return found
    return None


def file(job: Job, name: str) -> LeftOut | None:
    path, root = job.path_of(name), job.experiment.project_root
    if name in job.files:
        return None
    if not os.path.isfile(path):  # noqa: PTH113
        return _empty_submodule(job, name)
    if not path.resolve().is_relative_to(root):
        return None
    if not (rule := selection.ignoring_rule(root, name)):
        return None
    ignored = rule.ignored + "/" * (rule.ignored != name)
    return LeftOut(
        f"{ignored} is not sent, because {rule.file}, line {rule.line}, ignores '{rule.pattern}'",
        f"Add this line at the end of {rule.file_to_edit}: {rule.exception}",
    )


def empty_submodules(job: Job) -> list[str]:
    listing = job.experiment.project_root / ".gitmodules"
    text = userfiles.read_text(listing, errors="replace") if listing.is_file() else ""
    found = []
    for folder in re.findall(r"(?m)^\s*path\s*=\s*(.*?)\s*$", text):
        with suppress(OSError):
            if not any(job.path_of(folder).iterdir()):
                found.append(folder)
    return found


def _empty_submodule(job: Job, path: str) -> LeftOut | None:
    for folder in empty_submodules(job):
        if f"{path}/".startswith(f"{folder}/"):
            advice = "Run `git submodule update --init --recursive`."
            return LeftOut(f"the git submodule {folder} is empty", advice, is_folder=True)
    return None


def _first_source(folder: Path) -> str | None:
    """Look only near the top, since an ignored folder may hold a large dataset."""
    if (folder / "__init__.py").is_file():
        return "__init__.py"
    with suppress(OSError), os.scandir(folder) as entries:
        for _, entry in zip(range(200), entries, strict=False):
            if entry.name.endswith(".py"):
                return entry.name
            if entry.is_dir() and Path(entry.path, "__init__.py").is_file():
                return f"{entry.name}/__init__.py"
    return None
