"""Local packages. Jobs import their code from the snapshot, so that decides no dependency."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.requirements import manifests, pyproject
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.model import Requirements, extras_in, name_of


def add(requirements: Requirements, folder: Path, extras: str = "") -> None:
    """Add a package, with extras written as "[a,b]". The root also gets the recipe's extras."""
    found, before = manifests.of_package(folder), requirements.own_code.get(folder)
    names = extras_in(extras) | extras_in(before or "")
    if folder == requirements.root:
        names.update(chosen_extras(requirements, found))
        if not requirements.leaves_tools_to_the_build or "project" in pyproject.read(folder):
            requirements.python = requirements.python or found.python
    if before is not None and names == extras_in(before):
        return
    table = pyproject.read(folder)
    if before is None and requirements.unused_code.pop(requirements.relative(folder), None) is None:
        _record(requirements, folder, table)
    requirements.own_code[folder] = extras if names == extras_in(extras) else as_text(names)
    lines = found.lines(names)
    for line in lines:
        requirements.mention(line)
    needed = {name_of(line): line for line in lines}
    optional = {
        name_of(line)
        for group in (*found.extras.values(), *found.groups.values())
        for line in group
    }
    for name, path in _path_sources(folder, table).items():
        if name in optional and name not in needed:
            add_unused(requirements, path)
        elif name in needed or path.is_relative_to(requirements.root):
            add(requirements, path)


def add_unused(requirements: Requirements, folder: Path) -> None:
    """Record a package that only unchosen extras or groups need. Nothing installs it."""
    key = requirements.relative(folder)
    is_known = folder in requirements.own_code or key in requirements.unused_code
    is_there = any((folder / name).is_file() for name in (pyproject.NAME, "setup.py", "setup.cfg"))
    if is_there and not is_known and folder.is_relative_to(requirements.root):
        requirements.unused_code[key] = ""
        table = pyproject.read(folder)
        _record(requirements, folder, table)
        for path in _path_sources(folder, table).values():
            add_unused(requirements, path)


def chosen_extras(requirements: Requirements, found: Declared) -> list[str]:
    """List the extras that the recipe chooses of a package, by its key or as in `.[name]`."""
    hidden = map(canonicalize_name, requirements.extras if found.has_hidden_extras else [])
    written = extras_in(requirements.own_code.get(found.path.parent, ""))
    return sorted({*requirements.chosen("extras", [*found.extras, *hidden]), *written})


def as_text(extras: set[str] | list[str]) -> str:
    return f"[{','.join(sorted(extras))}]" if extras else ""


def _record(requirements: Requirements, folder: Path, table: dict[str, Any]) -> None:
    """Record what decides the package's dependencies."""
    project, uv = table.get("project", {}), table.get("tool", {}).get("uv", {})
    keys = ("name", "dependencies", "optional-dependencies", "requires-python")
    requirements.contents.append([[project.get(key) for key in keys], repr(uv)])
    if not pyproject.is_static(table):
        files = [folder / "setup.py", folder / "setup.cfg", *folder.glob("requirements*.txt")]
        limit = userfiles.MAX_GENERATED_BYTES
        texts = [
            userfiles.read_text(file, max_bytes=limit) for file in sorted(files) if file.exists()
        ]
        requirements.contents.append(digests.of_data(texts, repr(table.get("tool"))))
        if not texts and not table:
            raise UsageError(
                f"{folder} is not a Python package: no pyproject.toml or setup.py.",
                "If it is a git submodule, run `git submodule update --init --recursive`.",
            )


def _path_sources(folder: Path, table: dict[str, Any]) -> dict[str, Path]:
    """Return the folders that [tool.uv.sources] names, by package."""
    paths = {
        name_of(name): userfiles.real_path(folder / source["path"])
        for name, source in table.get("tool", {}).get("uv", {}).get("sources", {}).items()
        if isinstance(source, dict) and "path" in source
    }
    return {name: path for name, path in paths.items() if path.is_dir()}
