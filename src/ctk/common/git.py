"""Runs git, which is optional: ctk also works without it and outside a repository."""

from __future__ import annotations

import os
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


def make_tagged_repository(folder: Path, tag: str, *, time: int) -> None:
    """Make `folder` a repository with one empty commit, which is the same on every machine."""
    if not shutil.which("git"):
        return
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {
            f"GIT_{role}_NAME": "ctk",
            f"GIT_{role}_EMAIL": "",
            f"GIT_{role}_DATE": f"@{time} +0000",
        }
    for words in (["init"], ["commit", "--allow-empty", "--message", tag], ["tag", "--force", tag]):
        process.run(["git", "-C", folder, *words], env=env)
