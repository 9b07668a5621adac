"""`ctk init`: writes a project's first [image] table."""

from __future__ import annotations

from pathlib import Path

import tomlkit

from ctk.common import stored, userfiles
from ctk.common.api import public
from ctk.common.errors import UsageError
from ctk.common.project import Project
from ctk.images import built_ins
from ctk.images.requirements import infer
from ctk.maintenance.github import write_workflow

_IMAGE_HINTS = """\
# python = "3.12"
# cuda = "auto"          # or "12.6", "13.0", "none"
# apt = ["ffmpeg"]
"""
_RUN_HINTS = """
# [run]                  # any option of `ctk run`
# gpus = 1
# time = "3h"
"""


@public()
def init(*, recipe: str | None = None, github: bool = False) -> list[Path]:
    """Write the project's ctk.toml and, with `github`, its workflow. Return the files written."""
    project, written = Project.find(), []
    if not (github and project.config_path.exists()):
        written.append(_write_config(project, recipe))
    if github:
        written.append(write_workflow(Project.find()))
    return written


def _write_config(project: Project, recipe: str | None = None) -> Path:
    """Write down what ctk would infer, or start from a built-in recipe."""
    path = project.config_path
    if project.config.image is not None:
        raise UsageError(f"{path} already has an [image] table.", "Edit it, or delete it first.")
    if recipe:
        built_ins.path(recipe)  # refuses an unknown name
    table = infer.with_recipe(project, recipe) if recipe else infer.table(project)
    text = tomlkit.dumps({"image": table}) + ("" if "source" in table else _IMAGE_HINTS)
    text = f"{userfiles.read_text(path)}\n{text}" if path.exists() else text + _RUN_HINTS
    stored.write_atomically(path, text.encode())
    return path
