"""What the user asked to run, frozen so that it can be run again anywhere."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctk.common import git, stored
from ctk.common.image import Image
from ctk.common.project import Config, Project
from ctk.jobs import options as run_options
from ctk.jobs.datasets import Dataset
from ctk.jobs.options import Launcher, RunOptions
from ctk.jobs.resources import Resources

_MAX_DIFF_CHARACTERS = 1_000_000


class Git(stored.Record):
    commit: str | None
    changed: list[str]  # untracked files too
    diff: str

    @classmethod
    def of(cls, root: Path) -> Git | None:
        status = git.output(root, "status", "--porcelain=v2", "--branch", "--no-renames", ".")
        if status is None:
            return None
        lines = status.splitlines()
        commit = lines[0].split()[-1]
        changed = [
            line.split(" ", 8 if line[0] == "1" else 1)[-1] for line in lines if line[0] != "#"
        ]
        diff = (
            git.output(root, "diff", "--no-ext-diff", "--no-color", "HEAD", ".") if changed else ""
        )
        text = (diff or "")[:_MAX_DIFF_CHARACTERS].encode(errors="replace").decode()
        return cls(commit=None if commit == "(initial)" else commit, changed=changed, diff=text)


class Experiment(stored.Record):
    project_root: Path
    workdir: str
    config: dict[str, Any]  # ctk.toml as it was
    flags: dict[str, Any]
    command: list[str]
    name: str
    signs: list[str] = []
    file_env: dict[str, str] = {}
    tasks: dict[int, dict[str, str]] = {}
    code_layers: list[str] = []
    image: Image | None = None  # absent only in a dry run
    git: Git | None = None

    @property
    def project(self) -> Project:
        return Project(self.project_root, Config(**self.config))

    def options(self, cluster: str) -> RunOptions:
        return run_options.combine(RunOptions(**self.flags), self.project, cluster)

    def with_flags(self, flags: RunOptions) -> Experiment:
        merged = run_options.overlay(RunOptions(**self.flags), flags)
        return self.model_copy(update={"flags": merged.model_dump(exclude_unset=True)})


class Job(stored.Record):
    """An experiment, and how it was placed on a cluster."""

    experiment: Experiment
    launcher: Launcher
    resources: Resources
    datasets: list[Dataset]
    script: str
