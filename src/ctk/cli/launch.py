"""Commands that start runs. run_options.py turns their `**options` into flags."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ctk
from ctk.cli.output import Json, Node, RunId, Task, print_json, print_result, reject_lookalike_dash
from ctk.cli.runs import finish
from ctk.common import messages

if TYPE_CHECKING:
    from ctk.runs.model import Run

Inside = Annotated[
    str | None, typer.Option("--in", metavar="RUN", help="In this allocation or running job.")
]


def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCRIPT [ARGS]...",
            help="Or: -- COMMAND [ARGS]... Default: `command` in ctk.toml.",
            show_default=False,
        ),
    ] = None,
    from_run: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="RUN[/TASK]",
            help="Start from a copy of that run's outputs and written files.",
            rich_help_panel="Sweeps and chains",
        ),
    ] = None,
    inside: Annotated[
        str | None, typer.Option("--in", metavar="RUN", help="Run in this held allocation.")
    ] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Give it this terminal, for breakpoint().")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the job script.")] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run a script: build, ship and submit, each only if needed.

    Options come before SCRIPT; everything after it belongs to the script.
    """
    words = command or []
    if words:
        reject_lookalike_dash(words[0])
    options |= {"from_run": from_run, "inside": inside, "interactive": interactive}
    if not dry_run:
        _start(lambda: ctk.run(*words, **options), json)
    elif json:
        print_json({"script": ctk.dry_run(*words, **options)})
    else:
        sys.stdout.buffer.write(os.fsencode(ctk.dry_run(*words, **options)))


def rerun(
    run: RunId = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the tasks that did not complete.")
    ] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Repeat a run with the same image, code and command."""
    _start(lambda: ctk.rerun(run, failed=failed, **options), json)


def resume(run: RunId = None, json: Json = False, **options: Any) -> None:
    """Continue an ended run from its outputs, with its old code."""
    _start(lambda: ctk.resume(run, **options), json)


def alloc(
    idle: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Release it after this long unused. Default: 30m."),
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Hold an allocation, so that `ctk run --in` needs no queue."""
    held = ctk.alloc(idle=idle, **options)
    messages.say(f"Next: ctk run --in {held.id} SCRIPT, and at the end ctk cancel {held.id}")
    print_result(held, held.id, as_json=json)


def shell(inside: Inside = None, task: Task = None, node: Node = None, **options: Any) -> None:
    """Open a terminal in the container, in a new job or in a running one."""
    raise typer.Exit(ctk.shell(inside=inside, task=task, node=node, **options))


def notebook(
    inside: Inside = None, task: Task = None, node: Node = None, json: Json = False, **options: Any
) -> None:
    """Start JupyterLab in the container, or reconnect to it.

    Ctrl-C closes only the tunnel. With --in, it ends JupyterLab, but not the job.
    """
    with ctk.notebook(inside=inside, task=task, node=node, **options) as opened:
        print_result(opened, opened.url, as_json=json)
        sys.stdout.flush()
        ctk.wait(opened.id)


def _start(start: Callable[[], Run], json: bool) -> None:
    with redirect_stdout(sys.stderr if json else sys.stdout):  # a followed log is not the document
        started = start()
    if not started.is_active:
        finish(started, json, has_shown_log=True)
    elif json:
        print_json(started)
    else:
        messages.say("Next: ctk status, ctk logs -f, ctk fetch")
        print(started.id)
