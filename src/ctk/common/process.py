"""The one place that starts other programs, always from an argument list."""

from __future__ import annotations

import os
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ctk.common import messages, shell
from ctk.common.errors import CtkError

Command = Sequence[str | Path]
Stream = int | IO[Any] | None
PIPE, STDOUT, DEVNULL = subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL

_LINES_SHOWN = 25
_LINES_KEPT = 2000
_SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.returncode == 0


class CommandFailed(CtkError):
    """A program exited with an error. The message ends with its last lines."""

    def __init__(self, what: str, result: Result) -> None:
        output = last_lines(result.stdout + result.stderr)
        super().__init__(f"{what} failed with exit code {result.returncode}:\n{output}")
        self.result = result


class TimedOut(CtkError):
    """A program ran past its time, and was ended with all that it had started."""


def run(
    command: Command,
    *,
    what: str = "",
    check: bool = True,
    input: bytes | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
    on_line: Callable[[str], None] | None = None,
) -> Result:
    """Run a program to its end, quietly. `what` names the step in an error.

    `on_line` gets each line of output as it comes; stderr is then merged into stdout, of which
    only the end is kept.
    """
    what = what or Path(command[0]).name
    stderr = STDOUT if on_line else PIPE
    with (
        _readable(input) as stdin,
        start(command, env=env, cwd=cwd, stdin=stdin, stdout=PIPE, stderr=stderr) as child,
        _time_limit(child, timeout) as is_late,
    ):
        if on_line:
            result = _relay_lines(child, on_line)
        else:
            out, err = child.communicate()
            result = Result(child.returncode, os.fsdecode(out), os.fsdecode(err))
    if is_late.is_set():
        output = last_lines(result.stdout + result.stderr)
        ending = f":\n{output}" if output else "."
        raise TimedOut(f"{what} did not finish within {timeout:g} seconds{ending}")
    if check and not result.ok:
        raise CommandFailed(what, result)
    return result


@contextmanager
def start(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: Stream = DEVNULL,
    stdout: Stream = None,
    stderr: Stream = None,
    detached: bool = False,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program, and stop it if it still runs when the block is left.

    A `detached` one has no terminal: it cannot ask questions and does not get Ctrl-C.
    """
    words = [str(word) for word in command]
    messages.detail(f"$ {shell.join(words)}")
    try:
        child = subprocess.Popen(
            words,
            env=env,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=detached,
        )
    except OSError as error:
        raise CtkError(
            f"cannot run {words[0]}: {error.strerror}.", "Install it, or add it to PATH."
        ) from None
    try:
        yield child
    finally:
        _stop(child)


def last_lines(output: str, count: int = _LINES_SHOWN) -> str:
    """Return the end of some output, indented for an error message."""
    lines = [line for line in output.splitlines() if line.strip()]
    return "\n".join(f"  {line}" for line in lines[-count:])


@contextmanager
def _readable(content: bytes | None) -> Iterator[Stream]:
    """Yield the input as a file, which a program can read while ctk reads its output."""
    if content is None:
        yield DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


@contextmanager
def _time_limit(child: subprocess.Popen[bytes], seconds: float | None) -> Iterator[threading.Event]:
    """Yield an event that is set if the program had to be ended."""
    is_late = threading.Event()

    def end_family() -> None:
        import psutil

        is_late.set()
        # A process that waits for a mount cannot end before the process behind that mount has.
        with suppress(psutil.Error):
            for member in psutil.Process(child.pid).children(recursive=True):
                with suppress(psutil.Error):
                    member.kill()
        child.kill()

    timer = threading.Timer(seconds or 0, end_family)
    if seconds:
        timer.start()
    try:
        yield is_late
    finally:
        timer.cancel()


def _relay_lines(child: subprocess.Popen[bytes], on_line: Callable[[str], None]) -> Result:
    assert child.stdout
    kept: deque[str] = deque(maxlen=_LINES_KEPT)
    for raw in child.stdout:
        kept.append(line := os.fsdecode(raw))
        on_line(line.rstrip())
    return Result(child.wait(), "".join(kept), "")


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        child.terminate()
        try:
            child.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
    for pipe in (child.stdin, child.stdout, child.stderr):
        if pipe:
            with suppress(BrokenPipeError):
                pipe.close()
