"""Chooses the context for a Dockerfile that is not in the project's top folder."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from ctk.common import messages
from ctk.images.imported import context, dockerfile_text, source
from ctk.images.request import Request

# These describe how to build, so they are not what a `COPY .` is for.
_ABOUT_THE_BUILD = re.compile(
    r".*(docker|container)file.*|.*compose.*\.ya?ml|\..*|.*\.md|readme.*|makefile|build.*\.sh",
    re.IGNORECASE,
)
_INSTALLS_THE_FOLDER = re.compile(
    r"\b(pip3? install\b.*\s[\"']?\.(?![\w.])|uv sync|poetry install)"
)
_PACKAGE_FILES = {"pyproject.toml", "setup.py"}


def choose(request: Request, file: Path, text: str, sources: Collection[str]) -> Path:
    """Choose the Dockerfile's own folder or the project's, whichever has what it copies."""
    chosen, own, root = (
        source.choose_context(request, file, sources),
        file.parent,
        request.project.root,
    )
    if request.context or chosen == root or root not in own.parents:
        return chosen
    named = [it for it in sources if it != dockerfile_text.WHOLE_CONTEXT]
    in_own, in_root = (sum(context.has(it, name) for name in named) for it in (own, root))
    if in_own != in_root:
        return own if in_own > in_root else root
    if named or not sources or (own / ".dockerignore").exists():
        return own
    return _for_copying_all(file, text, root)


def _for_copying_all(file: Path, text: str, root: Path) -> Path:
    """`COPY . DIR` works in any folder, so go by the files that the other instructions use."""
    own = file.parent
    instructions = "\n".join(it for it in text.splitlines() if not it.lstrip().startswith("#"))
    words = set(re.findall(r"[\w.-]+", instructions))
    if _INSTALLS_THE_FOLDER.search(instructions):
        words |= _PACKAGE_FILES
    in_own, in_root = _contents(own), _contents(root)
    if not in_own or len(words & in_root) > len(words & in_own):
        return root
    if not words & in_own:
        messages.say_once(
            f"warning: {file.name} copies its whole context, which is {own.relative_to(root)}/. "
            "To copy the project, pass --context with its top folder, or set `context` in ctk.toml."
        )
    return own


def _contents(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir() if not _ABOUT_THE_BUILD.fullmatch(path.name)}
