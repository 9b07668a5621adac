"""Shows a run's changing state: in place on a terminal, and as a series of reports in a pipe."""

from __future__ import annotations

import io
import json
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from ctk.cli import reports

if TYPE_CHECKING:
    from ctk.runs.model import Run

_SECONDS_BETWEEN_REPORTS = 10  # as often as a job takes a sample
_ROWS_FOR_MESSAGES = 3


def show(states: Iterable[Run], *, as_json: bool) -> Run:
    """Show the states, of which there is at least one, and return the last."""
    if not as_json and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        return _redraw(states)
    for number, run in enumerate(_worth_reporting(states)):
        if as_json:
            print(json.dumps(run.model_dump(mode="json")), flush=True)
        else:
            gap = "\n" if number else ""
            print(f"{gap}{time.strftime('%Y-%m-%d %H:%M:%S')}\n{_text(run)}", end="", flush=True)
    return run


def _worth_reporting(states: Iterable[Run]) -> Iterator[Run]:
    """A new state at once, and any other change after a while."""
    shown, shown_at = None, -math.inf
    for run in states:
        is_due = time.monotonic() - shown_at >= _SECONDS_BETWEEN_REPORTS
        if not shown or run.state != shown.state or (is_due and run != shown):
            shown, shown_at = run, time.monotonic()
            yield run


def _redraw(states: Iterable[Run]) -> Run:
    """Draw on the terminal's second screen, and leave the last state on the first.

    A warning, or SSH's question for a second factor, appears below and stays until the next state.
    """
    from rich.console import Console
    from rich.text import Text

    console, last = Console(highlight=False), None
    try:
        with console.screen(hide_cursor=False):
            for last in states:
                lines = list(Text(_text(last, console.width).rstrip()).wrap(console, console.width))
                room = max(1, console.height - _ROWS_FOR_MESSAGES)
                cut = f", {len(lines) - room} more lines do not fit" if lines[room:] else ""
                footer = f"At {time.strftime('%H:%M:%S')}{cut}. Ctrl-C leaves the run as it is."
                with console:  # one write, so that nothing flickers
                    console.clear()
                    console.print(*lines[:room], Text(footer, "dim"), sep="\n")
    finally:
        if last:
            reports.print_run(last)
    assert last
    return last


def _text(run: Run, width: int | None = None) -> str:
    with redirect_stdout(io.StringIO()) as text:
        reports.print_run(run, width)
    return text.getvalue()
