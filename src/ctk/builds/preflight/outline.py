"""What a Python file does as it is imported: its imports in their order, and what is between."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ctk.builds.preflight import effects
from ctk.common import python_imports

# The kinds of event.
IMPORT = "import"  # of the module `subject`, whose leading dots are kept, with these `names`
EFFECT = "effect"  # `subject` is one of those in effects.py
CALL = "call"  # of the dotted name `subject`, for its result
ACTION = "action"  # the same as a statement of its own, so it is there for what it changes
DEFINITION = "definition"  # of the function or class `subject`, with these effects as `names`
HERE = "<here>"  # stands for the module in the name of its own function

# When an event happens, from the most to the least certain.
ALWAYS, IN_BRANCH, IN_FUNCTION = range(3)


class Event(NamedTuple):
    kind: str
    subject: str
    names: list[str]
    when: int = ALWAYS
    is_optional: bool = False  # whether the file goes on if this import fails
    only_as_script: bool = False  # whether it is under `if __name__ == "__main__"`
    line: int = 0


UNREADABLE = [Event(EFFECT, effects.ANYTHING, ["unreadable"])]


def of(source: bytes) -> list[Event]:
    try:
        module = python_imports.parse_source(source)
        if module is not None:
            return list(_Reader(source).events(module.body, ALWAYS, is_optional=False))
    except (SyntaxError, RecursionError):  # the image's Python may be newer than this one
        pass
    return UNREADABLE


def shape(events: Sequence[Event]) -> object:
    """Leave out what cannot change a verdict: line numbers, and a script's last actions."""
    end = len(events)
    while end and events[end - 1].only_as_script and events[end - 1].kind != IMPORT:
        end -= 1
    return [event._replace(line=0) for event in events[:end]]


class _Reader:
    def __init__(self, source: bytes) -> None:
        self._lines = source.splitlines()
        self._imported: dict[str, str] = {}  # the full name of each imported one
        self._defined: set[str] = set()
        self._own_paths: set[str] = set()
        self._called: set[tuple[str, str]] = set()

    def events(self, nodes: Iterable[ast.AST], when: int, *, is_optional: bool) -> Iterator[Event]:
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from self._imports(node, when, is_optional)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield from self._function(node, node.name)
            elif isinstance(node, ast.ClassDef):
                for part in node.body:
                    if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef):
                        yield from self._function(part, node.name)
                    else:
                        yield from self.events([part], when, is_optional=is_optional)
            elif isinstance(node, ast.stmt | ast.excepthandler | ast.match_case):
                yield from self._statement(node, when, is_optional)
            elif when != IN_FUNCTION:
                yield from self._code(node)

    def _statement(self, node: ast.AST, when: int, is_optional: bool) -> Iterator[Event]:
        if not (hasattr(node, "body") or isinstance(node, ast.Match)):
            yield from self._code(node) if when != IN_FUNCTION else ()
        elif isinstance(node, ast.If) and _tests_for_script(node.test):
            called = self._called.copy()
            for event in self.events(node.body, when, is_optional=is_optional):
                yield event._replace(only_as_script=True)
            self._called = called
            yield from self.events(node.orelse, max(when, IN_BRANCH), is_optional=is_optional)
        elif isinstance(node, ast.Try) and python_imports.is_optional(node):
            yield from self.events(node.body, when, is_optional=True)
            rest = [*node.handlers, *node.orelse, *node.finalbody]
            yield from self.events(rest, max(when, IN_BRANCH), is_optional=True)
        else:
            is_optional |= python_imports.is_optional(node)
            parts = ast.iter_child_nodes(node)
            if isinstance(node, ast.If) and python_imports.is_optional(node):  # TYPE_CHECKING
                parts = iter(node.orelse)
            yield from self.events(parts, max(when, IN_BRANCH), is_optional=is_optional)

    def _imports(
        self, node: ast.Import | ast.ImportFrom, when: int, is_optional: bool
    ) -> Iterator[Event]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self._imported[alias.asname or top] = alias.name if alias.asname else top
                yield Event(IMPORT, alias.name, [], when, is_optional, line=node.lineno)
            return
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            self._imported[alias.asname or alias.name] = f"{module}.{alias.name}"
        names = [alias.name for alias in node.names]
        yield Event(IMPORT, module, names, when, is_optional, line=node.lineno)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> Iterator[Event]:
        """Most functions are only searched as text, which is much faster than a walk."""
        self._defined.add(name)
        text = b"\n".join(self._lines[node.lineno - 1 : node.end_lineno]).decode(errors="replace")
        if "import" in text:
            yield from self.events(node.body, IN_FUNCTION, is_optional=False)
        if effects.HINTS.search(text) or self._uses_another_name(text):
            found = set(effects.of(node, self._imported, self._own_paths))
            if found := found - {effects.READS_ARGUMENTS}:
                yield Event(DEFINITION, name, sorted(found))

    def _uses_another_name(self, text: str) -> bool:
        """As `run` is, after `from subprocess import run`."""
        return any(
            name in text and effects.HINTS.match(full) and re.search(rf"\b{name}\b", text)
            for name, full in self._imported.items()
        )

    def _code(self, node: ast.AST) -> Iterator[Event]:
        for effect in dict.fromkeys(effects.of(node, self._imported, self._own_paths)):
            yield Event(EFFECT, effect, [])
        for call in ast.walk(node):
            if isinstance(call, ast.Call) and (name := self._name_of_call(call)):
                kind = ACTION if isinstance(node, ast.Expr) and node.value is call else CALL
                if (kind, name) not in self._called:
                    self._called.add((kind, name))
                    yield Event(kind, name, [])
        self._note_variables(node)

    def _name_of_call(self, call: ast.Call) -> str | None:
        """Name what is called, unless effects.py knows it, as it does the standard library."""
        root, name = effects.root_name(call.func), effects.dotted(call.func, self._imported)
        if root in self._defined:
            return f"{HERE}.{name}"
        is_known = name.partition(".")[0] in sys.stdlib_module_names or effects.of_call(name)
        return name if root in self._imported and not is_known else None

    def _note_variables(self, node: ast.AST) -> None:
        names = {
            each.id
            for each in ast.walk(node)
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        }
        if isinstance(node, ast.Assign) and effects.is_own_path(
            node.value, self._imported, self._own_paths
        ):
            self._own_paths |= names
        else:
            self._own_paths -= names


def _tests_for_script(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and ast.unparse(test) in (
        "__name__ == '__main__'",
        "'__main__' == __name__",
    )
