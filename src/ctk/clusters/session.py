"""The pipes to a running script, on which ctk never waits for ever.

SSH hands these pipes to the process that holds the shared connection. If that connection is dead,
they stay open even after ctk has ended its own `ssh`. So nothing here blocks on them.
"""

from __future__ import annotations

import io
import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any

from ctk.clusters import deadline
from ctk.common import process
from ctk.common.errors import Unreachable

Feed = Callable[[IO[bytes]], object]

SECONDS_OF_SILENCE = 10  # after which ctk tests the connection
_SECONDS_BETWEEN_LOOKS = 0.2
_PIPE_BYTES = 65_536


def start_shell(command: Sequence[str]) -> AbstractContextManager[subprocess.Popen[bytes]]:
    return process.start(command, stdin=process.PIPE, stdout=process.PIPE, stderr=process.PIPE)


@contextmanager
def start(
    child: subprocess.Popen[bytes], feed: Feed, *, host: str, check_connection: Callable[[], None]
) -> Iterator[Session]:
    """Feed a shell. `check_connection` is called in a silence, and may raise Unreachable."""
    with selectors.DefaultSelector() as selector:
        session = Session(child, selector, feed, host, check_connection)
        try:
            yield session
        finally:
            session.stop_feeding()


class Session:
    """If the connection is dead or the deadline passes, `output` ends and `finish` says why."""

    def __init__(
        self,
        child: subprocess.Popen[bytes],
        selector: selectors.BaseSelector,
        feed: Feed,
        host: str,
        check_connection: Callable[[], None],
    ) -> None:
        assert child.stdin and child.stdout and child.stderr
        self._child, self._selector = child, selector
        self._host, self._check_connection = host, check_connection
        self._stdout, self._stderr = child.stdout.fileno(), child.stderr.fileno()
        selector.register(self._stdout, selectors.EVENT_READ)
        selector.register(self._stderr, selectors.EVENT_READ)
        self._errors = process.Tail(child.stderr)
        self._failure: Unreachable | None = None
        self._sender = _Sender(child.stdin, feed)
        self._sender.start()
        self.output: IO[bytes] = io.BufferedReader(_Output(self._read), _PIPE_BYTES)

    def finish(self) -> tuple[int, str]:
        """Wait for the end, and return the exit status and the last of the standard error."""
        while self.output.read(_PIPE_BYTES):
            pass
        for _ in self._while_waiting():
            self._errors.read()
            if process.ends_within(self._child, _SECONDS_BETWEEN_LOOKS):
                break
        if self._failure:
            raise self._failure
        self.stop_feeding()
        self._sender.finish()
        self._errors.read()
        return self._child.returncode, self._errors.text

    def stop_feeding(self) -> None:
        self._sender.input.is_wanted = False

    def _read(self, buffer: memoryview) -> int:
        for _ in self._while_waiting():
            ready = [key.fd for key, _ in self._selector.select(_SECONDS_BETWEEN_LOOKS)]
            if self._stderr in ready and not self._errors.read():
                self._selector.unregister(self._stderr)
            if self._stdout in ready:
                return os.readv(self._stdout, [buffer])
        return 0

    def _while_waiting(self) -> Iterator[None]:
        """Yield for as long as waiting makes sense.

        Only the time in this loop counts as silence, so a slow reader never looks like one.
        """
        silent_since = time.monotonic()
        while not self._failure:
            if deadline.has_passed():
                self._failure = deadline.Late(self._host)
                return
            yield
            if (
                time.monotonic() - max(silent_since, self._sender.input.taken_at)
                > SECONDS_OF_SILENCE
            ):
                try:
                    self._check_connection()
                except Unreachable as error:
                    self._failure = error
                silent_since = time.monotonic()


class _Output(io.RawIOBase):
    def __init__(self, read_into: Callable[[memoryview], int]) -> None:
        self._read_into = read_into

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._read_into(buffer)


class _Input(io.RawIOBase):
    """A pipe whose writer can be told to give up."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self.is_wanted = True
        self.taken_at = time.monotonic()
        os.set_blocking(pipe.fileno(), False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(pipe, selectors.EVENT_WRITE)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        while self.is_wanted:
            try:
                count = os.write(self._pipe.fileno(), data)
            except BlockingIOError:
                self._selector.select(_SECONDS_BETWEEN_LOOKS)
            else:
                self.taken_at = time.monotonic()
                return count
        raise BrokenPipeError

    def close(self) -> None:
        super().close()
        self._selector.close()
        self._pipe.close()


class _Sender(threading.Thread):
    """Writes a script's input while its output is being read, so that neither side blocks."""

    def __init__(self, pipe: IO[bytes], feed: Feed) -> None:
        super().__init__(daemon=True)
        self.input, self._feed = _Input(pipe), feed
        self._error: Exception | None = None

    def run(self) -> None:
        try:
            # If the other side stops reading, its exit status says why.
            with suppress(BrokenPipeError), io.BufferedWriter(self.input) as pipe:
                self._feed(pipe)
        except Exception as error:
            self._error = error

    def finish(self) -> None:
        self.join()
        if self._error:
            raise self._error
