"""Follows the imports of Python scripts through a project's own modules, without running them."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeGuard

MAX_SOURCE_BYTES = 1_000_000
TOO_DEEP = "an expression is too long or too deeply nested for Python"

_CATCH_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_LISTS_FOLDER = re.compile(rb"(?s)\A(?=.*__all__).*\b(glob|listdir|iterdir|iter_modules)\b")


class Statement(NamedTuple):
    node: ast.Import | ast.ImportFrom
    always_runs: bool  # or it stands in a function, a loop or a branch


def parse(path: Path) -> ast.Module | None:
    """Parse a Python file, unless it is so large that it must be data.

    Every mistake is a SyntaxError, whose `lineno` may be None.
    """
    with path.open("rb") as file:
        return parse_source(file.read(MAX_SOURCE_BYTES))


def parse_source(source: bytes) -> ast.Module | None:
    if len(source) >= MAX_SOURCE_BYTES:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as those about the script's escape sequences
            return ast.parse(source)
    except ValueError as error:  # for a NUL, in older Pythons
        raise SyntaxError(str(error)) from None
    except (RecursionError, MemoryError):  # the parser reports a full stack as MemoryError
        raise SyntaxError(TOO_DEEP) from None


def statements(module: ast.Module) -> Iterator[Statement]:
    """Yield a module's imports, except the optional ones, whose failure the module survives."""
    pending: list[tuple[ast.AST, bool]] = [(module, True)]
    for node, always_runs in pending:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield Statement(node, always_runs)
        elif not isinstance(node, ast.expr) and not is_optional(node):
            always_runs &= isinstance(node, ast.Module | ast.ClassDef | ast.With)
            pending += [(child, always_runs) for child in ast.iter_child_nodes(node)]


def is_optional(node: ast.AST) -> bool:
    """Say whether the imports within this statement may fail, or never run, without harm."""
    if isinstance(node, ast.Try):
        caught = [handler.type for handler in node.handlers]
        return any(not kind or _names(kind) & _CATCH_A_MISSING_MODULE for kind in caught)
    if isinstance(node, ast.With):  # contextlib.suppress
        return any(_names(item.context_expr) & _CATCH_A_MISSING_MODULE for item in node.items)
    return isinstance(node, ast.If) and "TYPE_CHECKING" in _names(node.test)


def _names(expression: ast.expr) -> set[str]:
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(expression)}


def walk(
    scripts: Sequence[Path],
    folders: Sequence[Path],
    *,
    nodes_of: Callable[[Path], Iterable[ast.AST]],
    max_files: int,
) -> Iterator[tuple[Path, ast.AST]]:
    """Yield each file with each of its nodes: first the scripts, then the modules they import.

    Imports are looked up in `folders`. Only those among the nodes that `nodes_of` gives count.
    """
    files, seen = list(scripts), set(scripts)
    for file in files:
        for node in nodes_of(file):
            yield file, node
            for module in modules_named(node):
                found = list(module_files(module, _folders_for(node, file, folders)))
                for path in [*found, *(_starred(found) if module.endswith("*") else [])]:
                    if path not in seen and len(files) < max_files:
                        files.append(path)
                        seen.add(path)


def _starred(found: list[Path]) -> list[Path]:
    """Return the modules that `import *` loads from a package whose `__all__` lists its folder."""
    if found and found[-1].name == "__init__.py" and _LISTS_FOLDER.search(found[-1].read_bytes()):
        return sorted(found[-1].parent.glob("*.py"))
    return []


def modules_named(node: ast.AST) -> list[str]:
    """Return the dotted names that a node imports. `from a import b` gives 'a.b'."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    package = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
    return [package + alias.name for alias in node.names]


def module_files(module: str, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that importing `a.b.c` runs, outermost first."""
    for path in folders:
        for part in module.split("."):
            path = path / part
            yield from filter(os.path.isfile, (path / "__init__.py", Path(f"{path}.py")))
            if not os.path.isdir(path):  # noqa: PTH112  # pathlib raises for too long a name
                break


def main_file(module: str, folders: Sequence[Path]) -> Path | None:
    """Return the file that `python -m` runs."""
    found = list(module_files(f"{module}.__main__", folders))
    return found[-1] if found else None


def is_relative(node: ast.AST) -> TypeGuard[ast.ImportFrom]:
    return isinstance(node, ast.ImportFrom) and node.level > 0


def _folders_for(node: ast.AST, importer: Path, folders: Sequence[Path]) -> Sequence[Path]:
    return importer.parents[node.level - 1 : node.level] if is_relative(node) else folders
