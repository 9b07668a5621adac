"""Says what a piece of Python code depends on to run: nothing, a launcher's variables, or more."""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterator

_TORCHRUN_VARIABLES = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}
RANK_VARIABLES = _TORCHRUN_VARIABLES | {"SLURM_JOB_ID", "SLURM_PROCID", "SLURM_NTASKS"}


class When(enum.IntEnum):
    """Of two nested conditions, the higher counts."""

    ALWAYS = 0
    BY_OPTION = 1  # in any other `if`
    WITH_RANK = 2  # in an `if` that looks at a launcher's variables


def walk(module: ast.Module) -> Iterator[tuple[ast.AST, When]]:
    """Like `ast.walk`, with the condition of each node. Calls are not followed."""
    rank_names = _names_of_rank_values(module)
    pending: list[tuple[ast.AST, When]] = [(module, When.ALWAYS)]
    for node, when in pending:
        yield node, when
        for child in ast.iter_child_nodes(node):
            is_branch = isinstance(node, ast.If | ast.IfExp) and child is not node.test
            own = _condition(node, rank_names) if is_branch else When.ALWAYS
            pending.append((child, max(when, own)))
            # What follows `if ...: return` depends on that condition too.
            if isinstance(child, ast.If) and _has_own(child, ast.Return):
                when = max(when, _condition(child, rank_names))


def requires_rank_variable(module: ast.Module) -> bool:
    """Whether the code fails where one of torchrun's variables is not set."""
    for node, when in walk(module):
        if isinstance(node, ast.Assert | ast.If) and _mentions(node.test, set()):
            if isinstance(node, ast.Assert) or _has_own(node, ast.Raise) or _exits(node):
                return True
        elif when is not When.WITH_RANK and _reads_without_default(node):
            return True
    return False


def _condition(branch: ast.AST, rank_names: set[str]) -> When:
    assert isinstance(branch, ast.If | ast.IfExp)
    if _mentions(branch.test, rank_names):
        return When.WITH_RANK
    names = set(map(name_of, ast.walk(branch.test)))
    return When.ALWAYS if names & {"__name__", "is_initialized"} else When.BY_OPTION


def _names_of_rank_values(module: ast.Module) -> set[str]:
    """As in `ddp = "RANK" in os.environ`, and whatever is computed from those."""
    names: set[str] = set()
    assignments = [node for node in ast.walk(module) if isinstance(node, ast.Assign)]
    for assignment in sorted(assignments, key=lambda node: node.lineno):
        is_small = not any(isinstance(node, ast.keyword) for node in ast.walk(assignment.value))
        if is_small and _mentions(assignment.value, names):
            names.update(filter(None, map(name_of, assignment.targets)))
    return names


def _mentions(tree: ast.AST, rank_names: set[str]) -> bool:
    return any(
        node.value in RANK_VARIABLES
        if isinstance(node, ast.Constant)
        else name_of(node) in rank_names
        for node in ast.walk(tree)
    )


def _reads_without_default(node: ast.AST) -> bool:
    """As in `os.environ["RANK"]` and `int(os.getenv("RANK"))`."""
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        keys = [node.slice]
    elif isinstance(node, ast.Call) and name_of(node.func) == "int" and node.args:
        keys = getattr(node.args[0], "args", [])
    else:
        return False
    return (
        len(keys) == 1
        and isinstance(keys[0], ast.Constant)
        and keys[0].value in _TORCHRUN_VARIABLES
    )


def _has_own(branch: ast.If, kind: type[ast.stmt]) -> bool:
    return any(isinstance(statement, kind) for statement in _statements(branch))


def _exits(branch: ast.If) -> bool:
    calls = (getattr(statement, "value", None) for statement in _statements(branch))
    return any(isinstance(call, ast.Call) and name_of(call.func) == "exit" for call in calls)


def _statements(branch: ast.If) -> Iterator[ast.stmt]:
    """Those of the `if`, of each `elif`, and of the `else`."""
    rest: list[ast.stmt] = [branch]
    while len(rest) == 1 and isinstance(rest[0], ast.If):
        yield from rest[0].body
        rest = rest[0].orelse
    yield from rest


def name_of(node: ast.AST | None) -> str:
    """Return `c` for both `c` and `a.b.c`, and '' for any other code."""
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
