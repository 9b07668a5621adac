"""Lets Python find the modules that the build of a project's own package made.

This file runs in the image. A job's code comes from the project, which has no compiled extensions
and no generated _version.py. Those are in the image, at the same place under another folder.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

WORKSPACE, BUILT = "/workspace", "/opt/env/ctk-built"


class Finder:
    def __init__(self, workspace: str = WORKSPACE, built: str = BUILT) -> None:
        self._workspace, self._built = workspace, built
        self._names = {name.partition(".")[0] for _, _, names in os.walk(built) for name in names}

    def find_spec(
        self, module: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        name = module.rpartition(".")[2]
        if name not in self._names:
            return None
        # os.path, because importing pathlib would slow down every start of Python.
        for folder in map(os.path.abspath, sys.path if path is None else path):
            # A source file wins, so that an edit of it is never hidden.
            has_source = os.path.exists(f"{folder}/{name}.py")  # noqa: PTH110
            if f"{folder}/".startswith(f"{self._workspace}/") and not has_source:
                place = self._built + folder[len(self._workspace) :]
                spec = PathFinder.find_spec(module, [place])
                if spec and spec.has_location:
                    return spec
        return None


def install() -> None:
    """Go first, since the project may hold an extension that was compiled for the laptop."""
    sys.meta_path.insert(0, Finder())
