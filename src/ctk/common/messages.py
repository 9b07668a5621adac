"""What ctk tells the user while it works. All of it goes to stderr, so stdout stays data."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from ctk.common import units

if TYPE_CHECKING:
    from rich.console import Console

_SECONDS_BETWEEN_PLAIN_UPDATES = 10
_SECONDS_BETWEEN_REMINDERS = 30  # in a log, where each is a new line
_SECONDS_BETWEEN_REDRAWS = 0.1
# All but tabs and line ends, and the marks that reverse the direction of text.
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_is_silent: ContextVar[bool] = ContextVar("is_silent", default=False)


def silence_this_thread() -> None:
    """Drop this thread's messages from now on, as when another program has the terminal."""
    _is_silent.set(True)


def say(text: str) -> None:
    _show("", "", text)


@cache
def say_once(text: str) -> None:
    """Say something only once, though one command may find it out several times."""
    say(text)


def warn(text: str) -> None:
    _show("warning: ", "bold yellow", text)


def error(text: str) -> None:
    _show("error: ", "bold red", text)


def detail(text: str) -> None:
    """Say something only with --verbose."""
    if _is_verbose():
        say(text)


@contextmanager
def step(title: str) -> Iterator[Callable[[str], None]]:
    """Announce long work, and keep saying how long it has run.

    The function that this yields shows the work's latest line.
    """
    started, latest = time.monotonic(), ""

    def show(line: str) -> None:
        nonlocal latest
        latest = harmless(line.strip()) or latest
        detail(line)

    def so_far() -> str:
        return f"{units.duration(int(time.monotonic() - started))}  {latest}".rstrip()

    if _is_verbose() or not sys.stderr.isatty():
        say(f"{title} ...")
        with every(_SECONDS_BETWEEN_REMINDERS, lambda: say(f"  {title}: {so_far()}")):
            yield show
        return
    from rich.text import Text

    def redraw() -> None:
        text = Text.assemble(title, (f"  {so_far()}", "dim"))
        text.truncate(_console().width - 4, overflow="ellipsis")
        spinner.update(text)

    with _console().status(Text(title)) as spinner, every(_SECONDS_BETWEEN_REDRAWS, redraw):
        yield show
    say(f"{title} ({time.monotonic() - started:.1f} s)")


@contextmanager
def transfer(title: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Show a transfer's progress. Call the function that this yields with each piece's size."""
    title = f"{title} ({size(total_bytes)})"
    if not sys.stderr.isatty():
        say(f"{title} ...")
        yield _plain_progress(total_bytes)
        return
    from rich.markup import escape
    from rich.progress import Progress, TransferSpeedColumn

    columns = (*Progress.get_default_columns(), TransferSpeedColumn())
    with Progress(*columns, console=_console()) as bar:
        task = bar.add_task(escape(title), total=total_bytes)
        yield lambda count: bar.advance(task, count)


def harmless(text: str) -> str:
    """Spell out control characters, so that a job's text cannot give orders to the terminal."""
    plain_lines = text.replace("\r\n", "\n")
    return _CONTROL_CHARACTER.sub(lambda found: ascii(found[0]).strip("'"), plain_lines)


def size(byte_count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if byte_count < 1000:
            return f"{byte_count:.0f} B" if unit == "B" else f"{byte_count:.1f} {unit}"
        byte_count /= 1000
    return f"{byte_count:.1f} TB"


@contextmanager
def every(seconds: float, act: Callable[[], None]) -> Iterator[None]:
    """Call `act` that often, from another thread, until the block ends."""
    has_ended = threading.Event()

    def repeat() -> None:
        while not has_ended.wait(seconds):
            act()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def _plain_progress(total_bytes: int) -> Callable[[int], None]:
    done, shown_at = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, shown_at
        done += count
        if time.monotonic() - shown_at > _SECONDS_BETWEEN_PLAIN_UPDATES:
            shown_at = time.monotonic()
            say(f"  {size(done)} of {size(total_bytes)}")

    return advance


def _is_verbose() -> bool:
    return os.environ.get("CTK_VERBOSE", "") not in ("", "0")


def _show(label: str, style: str, text: str) -> None:
    if _is_silent.get():
        return
    text = harmless(text)
    # Importing rich takes longer than a short command. Once it draws, all text must go through it.
    if not sys.stderr.isatty() or not (label or _console.cache_info().currsize):
        print(label + text, file=sys.stderr, flush=True)
        return
    from rich.text import Text

    _console().print(Text.assemble((label, style), text), soft_wrap=True)


@cache
def _console() -> Console:
    from rich.console import Console

    return Console(stderr=True, highlight=False)


def abbreviated(names: list[str]) -> str:
    """Join a few names, and count the rest."""
    return first_of(names, 3 if len(names) > 4 else 4)


def first_of(names: list[str], count: int) -> str:
    """Join this many names, and count the rest."""
    more = f" and {len(names) - count} more" if names[count:] else ""
    return ", ".join(names[:count]) + more
