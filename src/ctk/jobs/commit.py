"""The git commit that a run was made from."""

from __future__ import annotations

from pathlib import Path

from ctk.common import git, stored
from ctk.common.errors import CtkError

_MAX_DIFF_CHARACTERS = 1_000_000
_CHANGES_LISTED = 10


class Git(stored.Record):
    commit: str | None
    changed: list[str]  # untracked files too
    diff: str


def read(root: Path) -> Git | None:
    """Return None if the project is in no repository."""
    status = git.output(root, "status", "--porcelain=v2", "--branch", "--no-renames", ".")
    if status is None:
        return None
    lines = status.splitlines()
    commit = lines[0].split()[-1]
    # A changed file's name is the ninth field, and an untracked file's is the second.
    changed = [line.split(" ", 8 if line[0] == "1" else 1)[-1] for line in lines if line[0] != "#"]
    diff = git.output(root, "diff", "--no-ext-diff", "--no-color", "HEAD", ".") if changed else ""
    # A diff may have bytes that are not UTF-8, and JSON cannot hold those.
    text = (diff or "")[:_MAX_DIFF_CHARACTERS].encode(errors="replace").decode()
    return Git(commit=None if commit == "(initial)" else commit, changed=changed, diff=text)


def require_clean(state: Git | None) -> None:
    if state is None or state.commit is None:
        raise CtkError("--require-clean needs a git commit, and the project has none.")
    if state.changed:
        listing = "\n".join(f"  {name}" for name in state.changed[:_CHANGES_LISTED])
        raise CtkError(f"the project has uncommitted changes:\n{listing}", "Commit them first.")
