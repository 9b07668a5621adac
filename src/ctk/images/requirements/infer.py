"""Works out an [image] table for a project that has none, from its files or its imports."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import messages, python_imports, userfiles
from ctk.common.project import Project
from ctk.images.requirements import project_files, pyproject
from ctk.images.requirements.model import Requirements

MAX_MODULES = 2000  # of the project's own that are read for their imports

_BY_SUFFIX = {".java": "java", ".jar": "java", ".cu": "cuda"}
_PACKAGE_FILES = (
    "uv.lock",
    "pyproject.toml",
    "requirements.txt",
    "environment.yml",
    "environment.yaml",
    "setup.py",
)


def table(project: Project, script: Path | None = None) -> dict[str, Any]:
    """Infer the table, and tell the user what it holds."""
    found, evidence = _guess(project.root, script.absolute() if script else None)
    words = "; ".join(
        f"{key} {value if isinstance(value, str) else ', '.join(value)}"
        for key, value in found.items()
    )
    messages.say_once(f"Image inferred from {evidence}: {words}.")
    return found


def with_recipe(project: Project, recipe: str) -> dict[str, Any]:
    """Return a table that extends this recipe, with the packages that the project's files list."""
    found, _ = _guess(project.root, None)
    return {"extends": [recipe], **{key: found[key] for key in found if key == "requirements"}}


def _guess(root: Path, script: Path | None) -> tuple[dict[str, Any], str]:
    if script and script.suffix in _BY_SUFFIX and not (root / "Dockerfile").is_file():
        return {"extends": [_BY_SUFFIX[script.suffix]]}, script.name
    if script and not (script.suffix == ".py" and script.is_file()):
        script = None
    if script and project_files.script_metadata(script) is not None:
        return _from_file(root, script), f"the metadata in {script.name}"
    for name in _PACKAGE_FILES:
        if (root / name).is_file() and _lists_packages(root / name):
            return _from_file(root, root / name), name
    for name in ("Dockerfile", "Containerfile"):
        if (root / name).is_file():
            return {"source": name}, name
    scripts = [script] if script else sorted(root.glob("[!.]*.py"))
    for path in [] if scripts else sorted(root.iterdir()):
        if path.suffix in _BY_SUFFIX or path.name == "pom.xml":
            return {"extends": [_BY_SUFFIX.get(path.suffix, "java")]}, path.name
    packages = _imported_packages(root, scripts)
    found = {"extends": _recipes_for(packages), **({"pip": packages} if packages else {})}
    return found, f"the imports of {script.name if script else 'the project'}"


def _lists_packages(path: Path) -> bool:
    return path.name != pyproject.NAME or pyproject.lists_packages(path)


def _from_file(root: Path, path: Path) -> dict[str, Any]:
    requirements = Requirements(root)
    project_files.read(requirements, path)
    name = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return {"extends": _recipes_for(requirements.mentioned), "requirements": name}


def _recipes_for(packages: Iterable[str]) -> list[str]:
    used = set(packages)
    return [name for name, marks in _table()["recipes"].items() if used & set(marks)] or ["python"]


def _imported_packages(root: Path, scripts: list[Path]) -> list[str]:
    """List what the scripts import from outside the project, also through its own modules."""
    folders = list(dict.fromkeys([*(script.parent for script in scripts), root, root / "src"]))
    imports = python_imports.walk(
        scripts, folders, nodes_of=_required_imports, max_files=MAX_MODULES
    )
    packages = set()
    for file, node in imports:
        if python_imports.is_relative(node):
            continue
        for module in python_imports.modules_named(node):
            top = module.partition(".")[0]
            is_own = any(python_imports.module_files(module, folders)) or any(
                _has_code(folder / top) for folder in (*folders, file.parent)
            )
            if not is_own and top not in sys.stdlib_module_names:
                packages.add(_table()["packages"].get(top, canonicalize_name(top)))
    return sorted(packages)


def _has_code(module: Path) -> bool:
    """Say whether this is a module or a folder of them. wandb/ often holds only data."""
    # Unlike pathlib, os.path answers for a name that is too long.
    is_folder = os.path.isdir(module)  # noqa: PTH112
    return os.path.isfile(f"{module}.py") or (is_folder and any(module.glob("*.py")))  # noqa: PTH113


def _required_imports(file: Path) -> Iterator[ast.AST]:
    """Yield the import statements that the file cannot do without."""
    try:
        module = python_imports.parse(file)
    except (SyntaxError, OSError):
        module = None
    if not module:
        messages.warn(f"cannot read the imports of {file.name}, so the image may lack some.")
        return
    pending: list[ast.AST] = [module]
    for node in pending:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif not isinstance(node, ast.expr) and not _is_optional(node):
            pending += ast.iter_child_nodes(node)


def _is_optional(node: ast.AST) -> bool:
    if isinstance(node, ast.Try):
        caught = " ".join(_names(handler.type) for handler in node.handlers if handler.type)
        return "ImportError" in caught or "ModuleNotFoundError" in caught
    return isinstance(node, ast.If) and "TYPE_CHECKING" in _names(node.test)


def _names(expression: ast.expr) -> str:
    nodes = ast.walk(expression)
    return " ".join(getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes)


@cache
def _table() -> dict[str, Any]:
    return userfiles.read_toml(Path(__file__).with_name("imports.toml"))
