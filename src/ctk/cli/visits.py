"""`ctk exec`."""

from __future__ import annotations

from typing import Annotated

import typer

import ctk
from ctk.cli.help import WORDS_AFTER_DASHES
from ctk.cli.output import Node, Task
from ctk.common.errors import UsageError


def exec(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN] -- COMMAND [ARGS]...",
            help="Default for RUN: the latest active one.",
            show_default=False,
        ),
    ] = None,
    task: Task = None,
    node: Node = None,
) -> None:
    """Run a command in a running job's container."""
    command = context.meta[WORDS_AFTER_DASHES]
    runs = (words or [])[: len(words or []) - len(command)]
    if len(runs) > 1 or not command:
        raise UsageError("the command has to follow `--`.", "For example: ctk exec -- nvidia-smi")
    raise typer.Exit(ctk.exec(*command, run=next(iter(runs), None), task=task, node=node))
