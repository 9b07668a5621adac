"""Commands that lead other programs into a running job: ssh, VS Code and a browser."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

import ctk
from ctk.cli.output import Json, Node, Task, print_result
from ctk.common.errors import UsageError

ActiveRun = Annotated[
    str | None,
    typer.Argument(
        metavar="[RUN]",
        help="A run's name, its id or the start of it, or a job id. "
        "Default: the latest active one.",
        show_default=False,
    ),
]


def ssh_config(
    run: ActiveRun = None, task: Task = None, node: Node = None, json: Json = False
) -> None:
    """Print an SSH host that leads into a running job's container.

    Save it in a file for `ssh -F FILE`, or at the top of ~/.ssh/config.
    """
    host = ctk.ssh_config(run, task=task, node=node)
    print_result(host, host.config.rstrip(), as_json=json)


def code(
    run: ActiveRun = None,
    task: Task = None,
    node: Node = None,
    yes: Annotated[
        bool,
        typer.Option("--yes", "-y", help="Add ctk's Include line to ~/.ssh/config without asking."),
    ] = False,
    json: Json = False,
) -> None:
    """Open VS Code in a running job's container."""

    def confirm(question: str) -> bool:
        return yes or (sys.stdin.isatty() and typer.confirm(question, err=True))

    host = ctk.code(run, task=task, node=node, confirm=confirm)
    print_result(host, host.host, as_json=json)


def forward(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN] PORT",
            help="Default for RUN: the latest active one.",
            show_default=False,
        ),
    ] = None,
    task: Task = None,
    node: Node = None,
    json: Json = False,
) -> None:
    """Reach a port of a running job from this machine, until the run ends.

    Ctrl-C closes only the tunnel.
    """
    if not words:
        raise UsageError("name the port to reach.", "For example: ctk forward 8000")
    *runs, port = words
    if len(runs) > 1 or not port.isdecimal():
        raise UsageError(
            f"'{' '.join(words)}' is not a port, or a run and a port.",
            "Give one port, as the last word: ctk forward 8000",
        )
    with ctk.forward(runs[0] if runs else None, int(port), task=task, node=node) as tunnel:
        print_result(tunnel, tunnel.url, as_json=json)
        sys.stdout.flush()
        tunnel.wait()
