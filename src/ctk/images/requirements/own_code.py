"""Packages in the project. Jobs import them from /workspace, so only their dependencies count."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.requirements.model import Needs, name_of


def add(needs: Needs, folder: Path, extras: str = "") -> None:
    """Add a package, and record what decides its dependencies. Its code does not."""
    if folder in needs.own_code:
        return
    needs.own_code[folder] = extras
    pyproject = folder / "pyproject.toml"
    table = userfiles.read_toml(pyproject) if pyproject.exists() else {}
    project, uv = table.get("project", {}), table.get("tool", {}).get("uv", {})
    keys = ("name", "dependencies", "optional-dependencies", "requires-python")
    needs.contents.append([[project.get(key) for key in keys], repr(uv)])
    needs.mentioned.update(name_of(line) for line in project.get("dependencies", []))
    if folder == needs.root:
        needs.python = needs.python or project.get("requires-python")
    if not is_static(table):
        files = [folder / "setup.py", folder / "setup.cfg", *folder.glob("requirements*.txt")]
        texts = [userfiles.read_text(path) for path in sorted(files) if path.exists()]
        needs.contents.append(digests.of_data(texts, repr(table.get("tool"))))
        if not texts and not table:
            raise UsageError(f"{folder} is not a Python package: no pyproject.toml or setup.py.")
    for source in uv.get("sources", {}).values():
        if isinstance(source, dict) and "path" in source:
            path = (folder / source["path"]).resolve()
            if path.is_dir() and path.is_relative_to(needs.root):
                add(needs, path)


def is_static(pyproject: dict[str, Any]) -> bool:
    """Whether the dependencies can be read without running the package's build."""
    return "project" in pyproject and "dependencies" not in pyproject["project"].get("dynamic", [])
