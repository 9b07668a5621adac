"""Lists the packages that a project's scripts import, for a project that declares none."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from ctk.common import messages, python_imports, selection
from ctk.common.python_imports import Statement
from ctk.images.requirements import packages

MAX_MODULES = 2000  # of the project's own that are read for their imports

_NOT_FOR_JOBS = {"build", "doc", "docs", "site-packages", "test", "tests", "third_party"}
_NOT_SCRIPTS = ("setup.py", "conftest.py", "noxfile.py")


class Imports:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._statements = cache(_statements)

    def packages(self, scripts: list[Path]) -> dict[str, bool]:
        """Return what the scripts need, also through the project's own modules.

        Each requirement comes with whether it is known, and not guessed from the module's name.
        """
        found = dict(self._needed(scripts, always=True))
        for requirement, is_known in self._needed(scripts, always=False):
            if is_known and not packages.is_costly(requirement):
                found[requirement] = True
        return dict(sorted(found.items()))

    def top_scripts(self) -> list[Path]:
        scripts = sorted(self._root.glob("[!.]*.py"))
        return [path for path in scripts if path.name not in _NOT_SCRIPTS]

    def all_scripts(self) -> list[Path]:
        return [
            self._root / path
            for path in self._code
            if path.suffix == ".py"
            and path.name not in _NOT_SCRIPTS
            and not any(part in _NOT_FOR_JOBS or part[0] == "." for part in path.parts)
        ][:MAX_MODULES]

    def _needed(self, scripts: list[Path], *, always: bool) -> Iterator[tuple[str, bool]]:
        parents = {script.parent for script in scripts}
        beside = sorted(parents) if len(parents) == 1 else []
        folders = list(dict.fromkeys([*beside, self._root, self._root / "src"]))
        imports = python_imports.walk(
            scripts,
            folders,
            nodes_of=lambda file: [
                it.node for it in self._statements(file) if it.always_runs or not always
            ],
            max_files=MAX_MODULES,
        )
        named = {
            (module, file.parent)
            for file, node in imports
            if not python_imports.is_relative(node)
            for module in python_imports.modules_named(node)
        }
        for module, folder in named:
            top = module.partition(".")[0]
            if top in sys.stdlib_module_names or packages.has_no_package(top):
                continue
            requirement, is_known = packages.providing(module)
            # In a package, loggers/wandb.py is not what `import wandb` finds.
            places = folders if (folder / "__init__.py").exists() else [*folders, folder]
            is_own = any(python_imports.module_files(module, folders)) or any(
                _has_code(place / top) for place in places
            )
            # Scripts often add a folder to sys.path, so a namesake anywhere prevents a guess.
            if not is_own and (is_known or (always and top not in self._own_names)):
                yield requirement, is_known

    @cached_property
    def _code(self) -> list[Path]:
        names = sorted(selection.code_files(self._root))
        return [Path(name) for name in names if name.endswith((".py", ".pyx", ".so"))]

    @cached_property
    def _own_names(self) -> set[str]:
        return {part.partition(".")[0] for path in self._code for part in path.parts}


def _has_code(module: Path) -> bool:
    """Say whether this is a module or a folder of them. wandb/ often holds only data."""
    # Unlike pathlib, os.path answers for a name that is too long.
    is_folder = os.path.isdir(module)  # noqa: PTH112
    return os.path.isfile(f"{module}.py") or (is_folder and any(module.glob("*.py")))  # noqa: PTH113


def _statements(file: Path) -> list[Statement]:
    try:
        module = python_imports.parse(file)
    except (SyntaxError, OSError):
        module = None
    if not module:
        messages.warn(f"cannot read the imports of {file.name}, so the image may lack some.")
    return list(python_imports.statements(module)) if module else []
