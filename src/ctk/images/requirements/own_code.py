"""Packages in the project. Jobs import them from /workspace, so only their dependencies count."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.requirements.model import Requirements, name_of


def add(requirements: Requirements, folder: Path, extras: str = "") -> None:
    """Add a package, and record what decides its dependencies. Its code does not."""
    if folder in requirements.own_code:
        return
    requirements.own_code[folder] = extras
    pyproject = folder / "pyproject.toml"
    table = userfiles.read_toml(pyproject) if pyproject.exists() else {}
    project, uv = table.get("project", {}), table.get("tool", {}).get("uv", {})
    keys = ("name", "dependencies", "optional-dependencies", "requires-python")
    requirements.contents.append([[project.get(key) for key in keys], repr(uv)])
    requirements.mentioned.update(name_of(line) for line in project.get("dependencies", []))
    if folder == requirements.root:
        requirements.python = requirements.python or project.get("requires-python")
    if not is_static(table):
        files = [folder / "setup.py", folder / "setup.cfg", *folder.glob("requirements*.txt")]
        texts = [userfiles.read_text(path) for path in sorted(files) if path.exists()]
        requirements.contents.append(digests.of_data(texts, repr(table.get("tool"))))
        if not texts and not table:
            raise UsageError(f"{folder} is not a Python package: no pyproject.toml or setup.py.")
    for source in uv.get("sources", {}).values():
        if isinstance(source, dict) and "path" in source:
            path = (folder / source["path"]).resolve()
            if path.is_dir() and path.is_relative_to(requirements.root):
                add(requirements, path)


def is_static(pyproject: dict[str, Any]) -> bool:
    """Say whether the dependencies can be read without running the package's build."""
    return "project" in pyproject and "dependencies" not in pyproject["project"].get("dynamic", [])
