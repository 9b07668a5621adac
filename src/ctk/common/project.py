"""The user's project: its top folder and its ctk.toml."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, StrictBool

from ctk.common import stored, userfiles

CONFIG_NAME = "ctk.toml"
_MAX_CLUSTERS = 100  # each run checks the table of every one
_OTHER_ROOT_MARKS = ("pyproject.toml", "requirements.txt", "environment.yml", ".git")


class Config(userfiles.Settings):
    """The tables of ctk.toml. The package that owns a table checks its keys."""

    format: int = stored.FORMAT
    keep_images: StrictBool = False  # never drop the earlier images of this project's runs
    image: dict[str, Any] | None = None
    run: dict[str, Any] = Field(default_factory=dict)
    clusters: dict[str, dict[str, Any]] = Field(default_factory=dict, max_length=_MAX_CLUSTERS)
    datasets: dict[str, str | dict[str, str]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config

    @property
    def config_path(self) -> Path:
        return self.root / CONFIG_NAME

    @classmethod
    def find(cls, start: Path | None = None) -> Project:
        """Return the project around `start`, by default the working directory."""
        root = _find_root(userfiles.real_path(start or Path.cwd()))
        path = root / CONFIG_NAME
        table = userfiles.read_toml(path) if path.exists() else {}
        stored.check_format(table.get("format", stored.FORMAT), path)
        return cls(root, userfiles.validate(Config, table, where=str(path)))


def project_key(root: Path) -> str:
    """Return a short name for the project at `root`, for use in file names."""
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:10]


def _find_root(start: Path) -> Path:
    folders = [start]
    # Never climb out of a repository, nor into a home folder, whose dotfiles may be one.
    home = Path.home().resolve()
    for parent in start.parents:
        if (folders[-1] / ".git").exists() or home.is_relative_to(parent):
            break
        folders.append(parent)
    for marks in ([CONFIG_NAME], _OTHER_ROOT_MARKS):
        for folder in folders:
            if any((folder / mark).exists() for mark in marks):
                return folder
    return start
