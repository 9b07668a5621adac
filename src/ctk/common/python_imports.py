"""Follows the imports of Python scripts through a project's own modules, without running them."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeGuard


def parse(source: bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as those about the script's escape sequences
        return ast.parse(source)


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
                for path in module_files(module, _folders_for(node, file, folders)):
                    if path not in seen and len(files) < max_files:
                        files.append(path)
                        seen.add(path)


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
            yield from filter(Path.is_file, (path / "__init__.py", Path(f"{path}.py")))
            if not path.is_dir():
                break


def is_relative(node: ast.AST) -> TypeGuard[ast.ImportFrom]:
    return isinstance(node, ast.ImportFrom) and node.level > 0


def _folders_for(node: ast.AST, importer: Path, folders: Sequence[Path]) -> Sequence[Path]:
    return importer.parents[node.level - 1 : node.level] if is_relative(node) else folders
