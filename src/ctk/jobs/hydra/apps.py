"""Finds out whether a command's arguments go to Hydra. That a script imports it is not enough."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctk.jobs import calls
from ctk.jobs.calls import Call
from ctk.jobs.conditions import name_of
from ctk.jobs.signs import Module, Source

_ENTRIES_OF_OTHERS = ("hydra_main", "hydra_runner")  # of hydra-zen and of NeMo
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*]\}?")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class App:
    argument_count: int  # the command ends with this many arguments of the script
    own_options: set[str]  # those of a parser that takes its part before Hydra does
    folder: Path  # of the file with hydra.main
    config_path: str | None  # these two are None where the code does not spell them out
    config_name: str | None


def find(found: Sequence[Call], script: Path | None, source: Source) -> App | None:
    """`found` has the command's own call first. `script` is the file that gets its arguments."""
    if not script or script not in source.modules or not _may_use_hydra(source):
        return None
    reached = [(path, node) for path, node in _reached(source, script) if type(node) is ast.Call]
    entries = [(path, call) for path, call in reached if _is_entry(call, source.modules[path])]
    if not entries:
        return None
    (path, entry), command = entries[0], found[0]
    settings = dict(zip(("config_path", "config_name"), entry.args, strict=False))
    settings |= {keyword.arg or "": keyword.value for keyword in entry.keywords}
    if shell_script := calls.shell_script_of(command):
        position = [word.text for word in command.words].index(shell_script)
        settings = {}  # the shell script may choose another config
    else:
        position = command.script_position or 0
    declarations = (call for _, call in reached if name_of(call.func) in ("add_argument", "option"))
    return App(
        argument_count=len(command.words) - position - 1,
        own_options={_text(word) or "" for call in declarations for word in call.args},
        folder=path.parent,
        config_path=_text(settings.get("config_path", ast.Constant("."))),
        config_name=_text(settings.get("config_name")),
    )


def receiver(found: Sequence[Call], words: Sequence[str]) -> Call | None:
    """The call that gets the command's last words: itself, or one with "$@" in its shell script."""
    if not found or [word.text for word in found[0].words[-1:]] != list(words[-1:]):
        return None  # as in `bash -c 'python train.py'`
    if not calls.shell_script_of(found[0]):
        return found[0] if len(found) == 1 else None
    takers = [
        call
        for call in found[1:]
        if call.program not in ("echo", "printf")
        and any(_ALL_ARGUMENTS.fullmatch(word.text) for word in call.words)
    ]
    reads_them_itself = any(call.program in ("shift", "getopts") for call in found)
    return takers[0] if len(takers) == 1 and not reads_them_itself else None


def _may_use_hydra(source: Source) -> bool:
    marks = ("hydra", *_ENTRIES_OF_OTHERS)
    return any(module.names.intersection(marks) for module in source.modules.values())


def _is_entry(call: ast.Call, module: Module) -> bool:
    is_hydras = _origin(call.func, module.imported) in ("hydra.main", "hydra.main.main")
    return is_hydras or name_of(call.func) in _ENTRIES_OF_OTHERS


def _reached(source: Source, script: Path) -> Iterator[tuple[Path, ast.AST]]:
    """Yield the code that runs at import, and the functions and classes that this code names."""
    pending: list[tuple[Path, ast.AST]] = []
    unreached: dict[str, dict[Path, ast.AST]] = {}
    own_names: dict[Path, set[str]] = {path: set() for path in source.modules}
    for path, module in source.modules.items():
        for statement in module.tree.body:
            if isinstance(statement, _DEFINITIONS):
                unreached.setdefault(statement.name, {})[path] = statement
                own_names[path].add(statement.name)
            elif path == script or not _is_only_for_script(statement):
                pending.append((path, statement))

    for path, code in pending:
        imported = source.modules[path].imported
        for node in ast.walk(code):
            yield path, node
            name, places = name_of(node), []
            if isinstance(node, ast.Name) and name in own_names[path]:
                places = [path]
            elif origin := _origin(node, imported):
                package, _, name = origin.rpartition(".")
                places = [each for each in unreached.get(name, {}) if _is_in(each, package)]
            for place in places:
                if definition := unreached[name].pop(place, None):
                    pending.append((place, definition))


def _origin(node: ast.AST, imported: dict[str, str]) -> str | None:
    """Give `pkg.train.main` for `train.main`, after `from pkg import train`."""
    if isinstance(node, ast.Attribute):
        owner = _origin(node.value, imported)
        return owner and f"{owner}.{node.attr}"
    return imported.get(name_of(node))


def _is_in(path: Path, package: str) -> bool:
    """Whether the file is that module, or a part of that package."""
    return not package or package.rpartition(".")[2] in (path.stem, *path.parent.parts)


def _is_only_for_script(statement: ast.stmt) -> bool:
    test = statement.test if isinstance(statement, ast.If) else ast.Constant(None)
    return "__name__" in map(name_of, ast.walk(test))


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
