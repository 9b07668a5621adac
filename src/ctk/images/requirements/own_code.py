"""Packages in the project. Jobs import them from /workspace, so only their dependencies count."""

from __future__ import annotations

from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.requirements import pyproject
from ctk.images.requirements.model import Requirements, name_of


def add(requirements: Requirements, folder: Path, extras: str = "") -> None:
    """Add a package, and record what decides its dependencies. Its code does not."""
    if folder in requirements.own_code:
        return
    requirements.own_code[folder] = extras
    table = pyproject.read(folder)
    project, uv = table.get("project", {}), table.get("tool", {}).get("uv", {})
    keys = ("name", "dependencies", "optional-dependencies", "requires-python")
    requirements.contents.append([[project.get(key) for key in keys], repr(uv)])
    requirements.mentioned.update(name_of(line) for line in project.get("dependencies", []))
    if folder == requirements.root:
        requirements.python = requirements.python or project.get("requires-python")
    if not pyproject.is_static(table):
        files = [folder / "setup.py", folder / "setup.cfg", *folder.glob("requirements*.txt")]
        limit = userfiles.MAX_GENERATED_BYTES
        texts = [
            userfiles.read_text(file, max_bytes=limit) for file in sorted(files) if file.exists()
        ]
        requirements.contents.append(digests.of_data(texts, repr(table.get("tool"))))
        if not texts and not table:
            raise UsageError(f"{folder} is not a Python package: no pyproject.toml or setup.py.")
    for source in uv.get("sources", {}).values():
        if isinstance(source, dict) and "path" in source:
            path = userfiles.real_path(folder / source["path"])
            if path.is_dir() and path.is_relative_to(requirements.root):
                add(requirements, path)
