"""Runs git, which is optional: ctk also works without it and outside a repository."""

from __future__ import annotations

import shutil
from pathlib import Path

from ctk.common import process


def output(folder: Path, *arguments: str) -> str | None:
    """Return what git prints, or None if it fails, is missing, or `folder` has no repository."""
    in_repository = any((parent / ".git").exists() for parent in (folder, *folder.parents))
    if not in_repository or not shutil.which("git"):
        return None
    # Without the option, `git status` takes the index's lock, and the user's own git may then fail.
    result = process.run(["git", "--no-optional-locks", "-C", folder, *arguments], check=False)
    return result.stdout if result.ok else None


def line(folder: Path, *arguments: str) -> str:
    """Return git's one-line answer, or '' if there is none."""
    return (output(folder, *arguments) or "").strip()
