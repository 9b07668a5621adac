"""`ctk init`: writes a project's first [image] table, and a [run] table from a job script."""

from __future__ import annotations

import re
from pathlib import Path

import tomlkit

from ctk.common import messages, stored, userfiles
from ctk.common.api import public
from ctk.common.errors import UsageError
from ctk.common.project import Project
from ctk.images import built_ins
from ctk.images.requirements import infer
from ctk.jobs import calls, sbatch_scripts
from ctk.jobs.combining import COMMAND_KEY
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
def init(
    *, recipe: str | None = None, github: bool = False, from_sbatch: str | Path | None = None
) -> list[Path]:
    """Write the project's ctk.toml and, with `github`, its workflow. Return the files written.

    `from_sbatch` names a job script, whose resources, variables and command go into [run].
    """
    project, written = Project.find(), []
    if from_sbatch:
        job_script = userfiles.locate(from_sbatch, Path.cwd())
        written.append(_write_run_table(project, job_script, recipe))
    elif not (github and project.config_path.exists()):
        written.append(_write_config(project, recipe))
    if github:
        written.append(write_workflow(Project.find()))
    return written


def _write_config(project: Project, recipe: str | None = None) -> Path:
    """Write down what ctk would infer, or start from a built-in recipe."""
    path = project.config_path
    if project.config.image is not None:
        raise UsageError(f"{path} already has an [image] table.", "Edit it, or delete it first.")
    text = _image_table(project, recipe)
    text = f"{userfiles.read_text(path)}\n{text}" if path.exists() else text + _RUN_HINTS
    stored.write_atomically(path, text.encode())
    return path


def _image_table(project: Project, recipe: str | None, script: Path | None = None) -> str:
    if recipe:
        built_ins.path(recipe)  # refuses an unknown name
    table = infer.to_write_down(project, recipe, script)
    return tomlkit.dumps({"image": table}) + ("" if "source" in table else _IMAGE_HINTS)


def _write_run_table(project: Project, job_script: Path, recipe: str | None) -> Path:
    """Add to ctk.toml what the job script says, and an image if there is none yet."""
    path = project.config_path
    if "run" in project.config.model_fields_set:
        raise UsageError(f"{path} already has a [run] table.", "Delete it first.")
    if recipe and project.config.image is not None:
        raise UsageError(f"{path} already has an [image] table.", "Leave out --recipe.")
    found = sbatch_scripts.convert(job_script)
    if not found.command and not found.options:
        raise UsageError(f"{job_script} has neither #SBATCH lines nor a command.")

    command, script = _from_top_of(project, found.command, job_script)
    parts = [userfiles.read_text(path)] if path.exists() else []
    if project.config.image is None:
        parts.append(_image_table(project, recipe, script))
    table = {COMMAND_KEY: command, **found.options} if command else found.options
    parts.append(tomlkit.dumps({"run": table}))
    stored.write_atomically(path, "\n".join(parts).encode())

    if found.left_out:
        messages.say("\n  ".join([f"Left out of {job_script.name}:", *found.left_out]))
    if command:
        messages.say("Next: `ctk run --dry-run` shows the job, and `ctk run` starts it.")
    else:
        messages.warn(f"ctk found no command in {job_script.name}, so name one after `ctk run`.")
    return path


def _from_top_of(
    project: Project, command: list[str], job_script: Path
) -> tuple[list[str], Path | None]:
    """Return the command as it is run in the project's top folder, and its Python script."""
    folders = [
        project.root,
        project.root / "src",
        Path.cwd().resolve(),
        job_script.resolve().parent,
    ]
    for call in calls.in_command(command, []):
        script = call.python_file(folders)
        if script and call.script and script.is_relative_to(project.root):
            if call.script.endswith(".py"):
                name = str(script.relative_to(project.root))
                pattern = rf"(?<!\S){re.escape(call.script)}(?!\S)"
                command = [re.sub(pattern, name.replace("\\", r"\\"), word) for word in command]
            return command, script
        if call.script and call.script.endswith(".py"):
            messages.warn(f"the command names {call.script}, which is not in the project.")
    return command, None
