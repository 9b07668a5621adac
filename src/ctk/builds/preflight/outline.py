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
CALL = "call"  # into `subject`, which is one of the plain libraries, or OTHER_CODE
DEFINITION = "definition"  # of a function, with its effects as `names`
OTHER_CODE = "<other>"  # the project's own, or a library of which nothing is known

_SETS_ATTRIBUTE = re.compile(r"\b(\w+)\.[\w.]+ *=(?!=)")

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
    """Leave out what needs no new walk: line numbers, plain calls and a script's last actions."""
    end = len(events)
    while end and events[end - 1].only_as_script and events[end - 1].kind != IMPORT:
        end -= 1
    kept = (each for each in events[:end] if each.kind != CALL or each.subject == OTHER_CODE)
    return [event._replace(line=0) for event in kept]


class _Reader:
    def __init__(self, source: bytes) -> None:
        self._lines = source.splitlines()
        self._imported: dict[str, str] = {}  # the full name of each imported one
        self._defined: set[str] = set()
        self._own_paths: set[str] = set()
        self._called: set[str] = set()  # since the last event that may give a call more effects

    def events(self, nodes: Iterable[ast.AST], when: int, *, is_optional: bool) -> Iterator[Event]:
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from self._imports(node, when, is_optional)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield from self._function(node, node.name)
                yield from self.events(node.decorator_list, when, is_optional=is_optional)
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
        if when != IN_FUNCTION:
            self._called.discard(OTHER_CODE)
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
        if names == ["*"] and effects.HINTS.fullmatch(module):
            yield Event(EFFECT, effects.ANYTHING, [])

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> Iterator[Event]:
        """Most functions are only searched as text, which is much faster than a walk."""
        self._defined.add(name)
        text = b"\n".join(self._lines[node.lineno - 1 : node.end_lineno]).decode(errors="replace")
        if "import" in text:
            yield from self.events(node.body, IN_FUNCTION, is_optional=False)
        may_patch = not self._imported.keys().isdisjoint(_SETS_ATTRIBUTE.findall(text))
        if may_patch or effects.HINTS.search(text) or self._uses_another_name(text):
            found = set(effects.of(node, self._imported, self._own_paths))
            if found := found - {effects.READS_ARGUMENTS}:
                self._called.discard(OTHER_CODE)
                yield Event(DEFINITION, "", sorted(found))

    def _uses_another_name(self, text: str) -> bool:
        """As `run` is, after `from subprocess import run`."""
        return any(
            name in text and effects.HINTS.match(full) and re.search(rf"\b{name}\b", text)
            for name, full in self._imported.items()
        )

    def _code(self, node: ast.AST) -> Iterator[Event]:
        for effect in dict.fromkeys(effects.of(node, self._imported, self._own_paths)):
            yield Event(EFFECT, effect, [])
        for part in ast.walk(node):
            callee = self._callee(part)
            if callee and callee not in self._called:
                self._called.add(callee)
                yield Event(CALL, callee, [])
        self._note_variables(node)

    def _callee(self, node: ast.AST) -> str | None:
        """Say whose code is called, unless effects.py knows it, as it does the standard library."""
        if isinstance(node, ast.Name) and node.id in self._defined:  # whoever gets it may call it
            return OTHER_CODE
        if not (isinstance(node, ast.Call) and effects.may_be_imported(node.func, self._imported)):
            return None
        name = effects.dotted(node.func, self._imported)
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or effects.of_call(name):
            return None
        return top if top in effects.PLAIN_LIBRARIES else OTHER_CODE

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
