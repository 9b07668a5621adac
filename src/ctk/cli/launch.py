"""Commands that start runs. run_options.py turns their `**options` into flags."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ctk
from ctk.cli.output import Json, RunId, print_json, print_result, reject_lookalike_dash
from ctk.cli.runs import finish
from ctk.common import messages

if TYPE_CHECKING:
    from ctk.runs.model import Run


def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCRIPT [ARGS]...",
            help="Or: -- COMMAND [ARGS]... Default: `command` in ctk.toml.",
            show_default=False,
        ),
    ] = None,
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
    """Continue a run that has ended, from its outputs."""
    _start(lambda: ctk.resume(run, **options), json)


def shell(**options: Any) -> None:
    """Open a terminal in the container, in an allocation."""
    raise typer.Exit(ctk.shell(**options))


def notebook(json: Json = False, **options: Any) -> None:
    """Start JupyterLab in the container, or reconnect to it.

    Ctrl-C closes only the tunnel.
    """
    with ctk.notebook(**options) as opened:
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
