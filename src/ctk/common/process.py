"""The one place that starts other programs, always from an argument list."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
import time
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
_BYTES_KEPT = 65_536
_LARGEST_PIPE_BYTES = 2**20
_SECONDS_BETWEEN_LOOKS = 0.002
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


class Tail:
    """The end of what a program writes to a pipe. It is kept in memory, as the disk may be full."""

    def __init__(self, pipe: IO[bytes], *, echo: bool = False) -> None:
        self._descriptor, self._echo = pipe.fileno(), echo
        self._kept = b""
        os.set_blocking(self._descriptor, False)

    @property
    def text(self) -> str:
        return os.fsdecode(self._kept)

    def read(self) -> bool:
        """Take what has come, without waiting. Return whether the pipe is still open."""
        try:
            new = os.read(self._descriptor, _LARGEST_PIPE_BYTES)
        except BlockingIOError:
            return True
        self._kept = (self._kept + new)[-_BYTES_KEPT:]
        if self._echo:
            print(new.decode(errors="replace"), end="", file=sys.stderr, flush=True)
        return bool(new)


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


def attempt(command: Command, seconds: float) -> Result | None:
    """Run a program that says little, or return None if it takes longer than `seconds`.

    Unlike `run`, this never waits for the end of a pipe that the program has handed to another.
    """
    with start(command, stdout=PIPE, stderr=PIPE) as child:
        assert child.stdout and child.stderr
        output, errors = Tail(child.stdout), Tail(child.stderr)
        while True:
            looked_at = time.monotonic()
            has_ended = ends_within(child, _SECONDS_BETWEEN_LOOKS)
            output.read()
            errors.read()
            if has_ended:
                return Result(child.returncode, output.text, errors.text)
            # A long gap means that Ctrl-Z had stopped both ctk and the program.
            seconds -= min(time.monotonic() - looked_at, 1)
            if seconds <= 0:
                kill_family(child.pid)
                return None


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


def ends_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def kill_family(pid: int) -> None:
    """Kill a process with all that it has started."""
    import psutil

    # A process that waits for a mount cannot end before the process behind that mount has.
    with suppress(psutil.Error):
        head = psutil.Process(pid)
        for member in (*head.children(recursive=True), head):
            with suppress(psutil.Error):
                member.kill()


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
        is_late.set()
        kill_family(child.pid)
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
        if not ends_within(child, _SECONDS_TO_STOP):
            child.kill()
            child.wait()
    for pipe in (child.stdin, child.stdout, child.stderr):
        if pipe:
            with suppress(BrokenPipeError):
                pipe.close()
