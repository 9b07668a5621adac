"""Adds a package by its pyproject.toml or its setup files, with Poetry's or PDM's lock."""

from __future__ import annotations

from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import (
    file_kinds,
    manifests,
    own_code,
    pdm,
    pins,
    pip_lines,
    poetry,
    pyproject,
)
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.model import Requirements

_LOCKS = {
    file_kinds.POETRY_LOCK: (poetry.read_lock, "poetry lock"),
    file_kinds.PDM_LOCK: (pdm.read_lock, "pdm lock"),
}


def read(requirements: Requirements, path: Path) -> None:
    if not path.exists():
        userfiles.read_text(path)  # raises the error for a missing file
    folder = userfiles.real_path(path.parent)
    if requirements.leaves_tools_to_the_build:
        own_code.add(requirements, folder)
        return
    found = manifests.of_package(folder)
    extras = own_code.chosen_extras(requirements, found)
    groups = requirements.chosen("groups", found.groups)
    if found.needs_its_tool:
        _add_listed(requirements, found, found.lines(extras, groups), extras)
        return
    if not _has_only_groups(found):
        own_code.add(requirements, folder, own_code.as_text(extras))
    pip_lines.add_declared(requirements, [*found.indexes, *found.in_groups(groups)], found.path)


def read_lock(requirements: Requirements, path: Path) -> None:
    read_it, command = _LOCKS[path.name]
    lock = read_it(path)
    if not path.with_name(pyproject.NAME).is_file():
        raise UsageError(
            f"{path} has no {pyproject.NAME} beside it, which says what the project needs of it.",
            "Restore that file, or name another under `requirements`.",
        )
    found = manifests.of_package(userfiles.real_path(path.parent))
    extras = own_code.chosen_extras(requirements, found)
    lines = found.lines(extras, requirements.chosen("groups", found.groups))
    pins.warn_if_stale(requirements, path, lock.unmet(lines), command)
    _add_listed(requirements, found, pins.keep(requirements, lock, lines, extras=extras), extras)


def _add_listed(
    requirements: Requirements, found: Declared, lines: list[str], extras: list[str]
) -> None:
    """Add a package's dependencies one by one, so that the package itself is only installed."""
    folder = found.path.parent
    requirements.python = requirements.python or found.python
    lines = pins.without_extra_markers(lines, extras)
    pip_lines.add_declared(requirements, [*found.indexes, *lines], found.path)
    if found.is_package:
        own_code.add(requirements, folder, own_code.as_text(extras))
    is_all_listed = pyproject.is_static(table := pyproject.read(folder))
    if folder in requirements.own_code and (is_all_listed or "poetry" in table.get("tool", {})):
        requirements.locked_code.append(folder)


def _has_only_groups(found: Declared) -> bool:
    """PEP 735 lets a project that is no package have a pyproject.toml with nothing else."""
    has_setup = any(found.path.with_name(name).exists() for name in file_kinds.PACKAGE_FILES[1:])
    return bool(found.groups) and not (found.name or found.always or has_setup)
