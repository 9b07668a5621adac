"""Gives the commands that start runs their flags, from the table in jobs/options.py."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ctk.jobs.options import OPTIONS, Group, RunOptions, Use, flag_of, taken_by

_USES = {
    "run": Use.RUN,
    "rerun": Use.RERUN,
    "resume": Use.RESUME,
    "alloc": Use.ALLOC,
    "shell": Use.SESSION,
    "notebook": Use.SESSION,
}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with its flags in place of `**options`, where Typer looks for them."""
    # Not get_type_hints: on Python 3.10 it wraps a hint in Optional, which hides it from Typer.
    *own, _ = inspect.signature(command, eval_str=True).parameters.values()
    groups = list(Group)
    names = sorted(taken_by(_USES[command.__name__]), key=lambda n: groups.index(OPTIONS[n].group))
    parameters = [
        *map(_flag, names),
        *(each.replace(kind=each.KEYWORD_ONLY) for each in own),
    ]

    def flagged(**arguments: Any) -> None:
        command(**arguments)

    flagged.__doc__ = command.__doc__
    flagged.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flagged


def _flag(name: str) -> inspect.Parameter:
    """A flag only collects text. RunOptions checks it, as it does for ctk.toml and Python."""
    option, default = OPTIONS[name], RunOptions.model_fields[name].default
    kind: Any = str
    if isinstance(default, bool):
        kind = bool
    elif isinstance(default, list | dict):
        kind = list[str]
    flag = flag_of(name)
    details = typer.Option(
        f"{flag}/--no-follow" if name == "follow" else flag,
        metavar=option.metavar or None,
        help=option.help,
        show_default=False,
        rich_help_panel=option.group.value,
    )
    annotation: Any = Annotated[kind | None, details]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
