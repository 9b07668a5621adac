"""Runs ctk's bash scripts on a machine: this one, or, in ssh.py, a cluster's login node."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ctk.clusters import session
from ctk.common import messages, process, shell
from ctk.common.errors import CtkError, Unreachable

Feed = session.Feed

_SHARED_SCRIPT = Path(__file__).with_name("scripts") / "_shared.sh"
_LOGIN_SHELL = ("bash", "-l")
_LINK_FAILED = 255  # ssh's own exit status
_TRY_LATER = 75  # how a script says that Slurm did not answer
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
        self._ahead: list[tuple[subprocess.Popen[bytes], ExitStack]] = []

    def connect(self, *, may_ask: bool = True) -> None:
        """Make the host reachable, asking the user to log in where that is needed.

        Without `may_ask` it never prompts, and raises Unreachable within about five seconds.
        """

    def is_connected(self) -> bool:
        """Say whether a call would need no login."""
        return True

    def reconnect(self) -> None:
        """Like `connect`, but test a connection that is open, and try even after a refusal."""

    def check_connection(self) -> None:
        """Raise Unreachable if the host no longer answers. The next `connect` then starts anew."""

    def disconnect(self) -> None:
        """Close what `connect` opened."""

    def command(self, words: Sequence[str], *, terminal: bool = False) -> list[str]:
        """The command line that runs these words on the host."""
        return list(words)

    def command_if_connected(self, words: Sequence[str]) -> list[str] | None:
        """Like `command`, but None unless a shared connection seems open. It never logs in."""
        return None

    @contextmanager
    def shell_ahead(self) -> Iterator[None]:
        """Start the next call's shell now, so that it gets ready while ctk does other work.

        That hides two round trips and the user's start-up files. It is a login shell, which any
        script can use: a server with MaxSessions 1 would refuse a second shell beside it.
        """
        with suppress(CtkError):  # the call itself will report it
            if command := self.command_if_connected(_LOGIN_SHELL):
                stop = ExitStack()
                self._ahead.append((stop.enter_context(session.start_shell(command)), stop))
        try:
            yield
        finally:
            if self._ahead:
                self._ahead.pop()[1].close()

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
        command = self.command(_LOGIN_SHELL if login else ["bash"])

        def send(pipe: IO[bytes]) -> None:
            pipe.write(os.fsencode(program))
            pipe.flush()
            if feed:
                feed(pipe)

        check = self.check_connection
        with (
            self._shell(command) as child,
            session.start(child, send, host=self.name, check_connection=check) as running,
        ):
            started = any(line.rstrip() == marker.encode() for line in running.output)
            try:
                if started:
                    yield running.output
            except Exception:
                # A reader trips over output that ends early; the reason why says more.
                if running.output.read(1) or running.finish()[0] == 0:
                    raise
            status, errors = running.finish()
            if status or not started:
                raise self._failure(status, errors.rpartition(marker)[2])

    @contextmanager
    def _shell(self, command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
        """Take the shell that was started ahead, unless it has ended or uses another connection."""
        try:
            child, stop = self._ahead.pop()  # in one step, since threads may call at once
        except IndexError:
            pass
        else:
            with stop:
                if child.poll() is None and child.args == self.command(_LOGIN_SHELL):
                    yield child
                    return
        with session.start_shell(command) as child:
            yield child

    def _connection_lost(self, said: str) -> Unreachable:
        return Unreachable(
            f"the connection to {self.name} was lost.\n{said}".strip(),
            "Run the same command again: it continues where it stopped.",
        )

    def _failure(self, status: int, errors: str) -> CtkError:
        said = process.last_lines(errors)
        if status == _LINK_FAILED or status < 0:
            return self._connection_lost(said)
        if status == _TRY_LATER:
            return Unreachable(f"Slurm on {self.name} did not answer:\n{said}", "Try again later.")
        full = any(words in said for words in _DISK_IS_FULL)
        advice = f"A disk there is full. `ctk gc --cluster {self.name}` frees some space."
        return CtkError(f"on {self.name}:\n{said}", advice if full else "")


def read_reply(output: str) -> dict[str, list[str]]:
    """Read a script's answer: `key value` lines, in which a key may come many times."""
    reply: dict[str, list[str]] = {}
    for line in output.split("\n"):
        key, _, value = line.partition(" ")
        reply.setdefault(key, []).append(value)
    return reply
