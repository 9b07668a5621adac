"""Commands that delete things, after asking."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

import ctk
from ctk.cli.output import Json, print_json, print_table
from ctk.common import messages

if TYPE_CHECKING:
    from ctk.maintenance.cleanup import Garbage

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def gc(
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="Clean this cluster, not this machine.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also delete current images, uploaded data and models.")
    ] = False,
    yes: Yes = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be deleted.")
    ] = False,
    json: Json = False,
) -> None:
    """Free space. What a job needs, and results that were not fetched, always stay."""
    confirm = _asker(answer=False if dry_run else yes or None, json=json)
    _report(ctk.gc(cluster, everything=everything, confirm=confirm), json)


def forget(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="A run's name, its id or the start of it, or a job id."
        ),
    ],
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Delete runs with their results on the cluster. What you have fetched stays."""
    found = ctk.forget(*runs, confirm=_asker(answer=yes or None, json=json))
    _report(found, json)
    raise typer.Exit(0 if all(item.removed for item in found) else 1)


def _asker(*, answer: bool | None, json: bool) -> Callable[[list[Garbage]], bool]:
    """Make the function that shows the list, and asks unless the flags gave the `answer`."""

    def confirm(found: list[Garbage]) -> bool:
        with redirect_stdout(sys.stderr if json else sys.stdout):
            print_table(
                ("size", "what", "path"), ((messages.size(g.size), g.why, g.path) for g in found)
            )
        if answer is not None:
            return answer
        if sys.stdin.isatty():
            return typer.confirm("Remove these?", err=True)
        messages.say("Pass --yes to remove these.")
        return False

    return confirm


def _report(found: list[Garbage], json: bool) -> None:
    if removed := [item for item in found if item.removed]:
        messages.say(f"Freed {messages.size(sum(item.size for item in removed))}.")
    elif found:
        size = messages.size(sum(item.size for item in found))
        messages.say(f"Nothing was removed. These take {size}.")
    else:
        messages.say("There is nothing to remove.")
    if json:
        print_json(found)
