"""Runs ctk's bash scripts on a machine: this one, or, in ssh.py, a cluster's login node."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ctk.common import messages, process, shell
from ctk.common.errors import CtkError, Unreachable

Feed = Callable[[IO[bytes]], object]

_SHARED_SCRIPT = Path(__file__).with_name("scripts") / "_shared.sh"
_LINK_FAILED = 255  # ssh's own exit status
_TRY_LATER = 75  # how a script says that Slurm did not answer
_SECONDS_TO_START = 120
_DISK_IS_FULL = ("No space left on device", "Disk quota exceeded", "Wrote only")

# The script travels on stdin, so that the user's login shell, which may be tcsh or fish, has
# nothing to parse. The marker separates its output from banners and talkative start-up files.
_FRAME = """\
ctk_script() (
export LC_ALL=C
users_umask=$(umask)
umask 077
{script}
)
ctk_main() {{
{setup}
printf '\\n%s\\n' {marker}; printf '\\n%s\\n' {marker} >&2
ctk_script {arguments}
local status=$?
exec >/dev/null 2>&1
exit $((status == 255 ? 1 : status))
}}
ctk_main
"""
_SETUP = """\
eval {code} </dev/null >&2 || {{ echo "The profile's setup command failed." >&2; exit 1; }}"""


@dataclass(frozen=True)
class Script:
    """A bash file in the package. `login` is for those that need Slurm or modules."""

    path: Path
    login: bool = False
    includes: tuple[Path, ...] = ()  # files with functions that it calls

    def text(self) -> str:
        files = (_SHARED_SCRIPT, *self.includes, self.path)
        return "".join(file.read_text("utf-8") for file in files)


def script(module_file: str, name: str, *, login: bool = False) -> Script:
    """The script of this name in the scripts/ folder beside a module."""
    return Script(Path(module_file).with_name("scripts") / f"{name}.sh", login)


class Host:
    """This machine."""

    is_remote = False

    def __init__(self, name: str, *, setup: str = "", uses_login_shell: bool = True) -> None:
        self.name = name
        self._setup = setup
        self._uses_login_shell = uses_login_shell

    def connect(self, *, may_ask: bool = True) -> None:
        """Make the host reachable, asking the user to log in where that is needed.

        Without `may_ask` it never prompts, and raises Unreachable within about five seconds.
        """

    def disconnect(self) -> None:
        """Close what `connect` opened."""

    def command(self, words: Sequence[str], *, terminal: bool = False) -> list[str]:
        """The command line that runs these words on the host."""
        return list(words)

    @contextmanager
    def tunnel(self, node: str, port: int) -> Iterator[str]:
        """Yield a HOST:PORT by which this machine reaches a port of one of the cluster's nodes."""
        yield f"{node}:{port}"

    def call(self, script: Script, *arguments: object, feed: Feed | None = None) -> str:
        """Run a script and return what it printed. `feed` writes the script's standard input."""
        with self.stream(script, *arguments, feed=feed) as output:
            return os.fsdecode(output.read())

    @contextmanager
    def stream(
        self, script: Script, *arguments: object, feed: Feed | None = None
    ) -> Iterator[IO[bytes]]:
        """Like `call`, for output that is read as it comes."""
        marker = f"ctk-{os.urandom(8).hex()}"
        login = script.login and self._uses_login_shell
        program = _FRAME.format(
            script=script.text(),
            setup=_SETUP.format(code=shell.quote(self._setup)) if login and self._setup else "",
            marker=marker,
            arguments=shell.join(arguments),
        )
        self.connect()
        messages.detail(f"{self.name}: {script.path.name}")
        command = self.command(["bash", "-l"] if login else ["bash"])
        pipe = process.PIPE
        with (
            tempfile.TemporaryFile() as errors,
            process.start(command, stdin=pipe, stdout=pipe, stderr=errors) as child,
        ):
            assert child.stdin and child.stdout
            sender = _Sender(child.stdin, os.fsencode(program), feed)
            sender.start()
            # A connection of the user's own may have died unnoticed while the laptop slept.
            watchdog = threading.Timer(_SECONDS_TO_START, child.terminate)
            watchdog.start()
            try:
                started = any(line.rstrip() == marker.encode() for line in child.stdout)
            finally:
                watchdog.cancel()
            try:
                if started:
                    yield child.stdout
            except KeyboardInterrupt:
                child.terminate()
                raise
            except Exception:
                # A reader trips over output that ends early; the reason why says more.
                if child.stdout.read(1) or child.wait() == 0:
                    child.terminate()
                    raise
            child.stdout.read()
            status = child.wait()
            sender.finish()
            if status or not started:
                errors.seek(0)
                raise self._failure(status, os.fsdecode(errors.read()).rpartition(marker)[2])

    def _failure(self, status: int, errors: str) -> CtkError:
        said = process.last_lines(errors)
        if status == _LINK_FAILED or status < 0:
            return Unreachable(
                f"the connection to {self.name} was lost.\n{said}".strip(),
                "Run the same command again: it continues where it stopped.",
            )
        if status == _TRY_LATER:
            return Unreachable(f"Slurm on {self.name} did not answer:\n{said}", "Try again later.")
        full = any(words in said for words in _DISK_IS_FULL)
        advice = f"A disk there is full. `ctk gc --cluster {self.name}` frees some space."
        return CtkError(f"on {self.name}:\n{said}", advice if full else "")


class _Sender(threading.Thread):
    """Writes a script's input while its output is being read, so that neither side blocks."""

    def __init__(self, pipe: IO[bytes], program: bytes, feed: Feed | None) -> None:
        super().__init__(daemon=True)
        self._pipe, self._program, self._feed = pipe, program, feed
        self._error: Exception | None = None

    def run(self) -> None:
        try:
            # If the other side stops reading, its exit status says why.
            with suppress(BrokenPipeError), self._pipe:
                self._pipe.write(self._program)
                if self._feed:
                    self._feed(self._pipe)
        except Exception as error:
            self._error = error

    def finish(self) -> None:
        self.join()
        if self._error:
            raise self._error


def read_reply(output: str) -> dict[str, list[str]]:
    """Read a script's answer: `key value` lines, in which a key may come many times."""
    reply: dict[str, list[str]] = {}
    for line in output.split("\n"):
        key, _, value = line.partition(" ")
        reply.setdefault(key, []).append(value)
    return reply
