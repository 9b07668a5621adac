"""An SSH connection that many commands share. OpenSSH calls its process the master."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ctk.clusters import deadline
from ctk.common import process, shell

_SECONDS_TO_ANSWER = 20
_SECONDS_TO_ANSWER_LOCALLY = 10


@dataclass(frozen=True)
class Master:
    cluster: str
    ssh: Sequence[str]  # the program, with the profile's options
    destination: str
    socket: Path
    is_ctks: bool  # otherwise the user's config names the socket, and their own ssh uses it too

    def line(self, *words: str) -> list[str]:
        """The `ssh` command with these options that uses this socket."""
        shared = options(ControlPath=f'"{self.socket}"')
        return [*self.ssh, *shared, *words, "--", self.destination]

    def command(self, words: Sequence[str], *flags: str) -> list[str]:
        """The command that runs these words over this connection, or fails. It never logs in."""
        only_shared = options(
            BatchMode="yes",
            ControlMaster="no",
            ProxyCommand="false",
            RemoteCommand="none",
            ClearAllForwardings="yes",
        )
        return [*self.line(*flags, *only_shared), shell.join(words)]

    def request(self, verb: str, *words: str) -> process.Result | None:
        """Ask something of the master's process. None means that it did not react."""
        return self._run(self.line("-O", verb, *words), _SECONDS_TO_ANSWER_LOCALLY)

    def answers(self) -> bool | None:
        """Say whether the server is still there: False if the master has ended, None in silence."""
        # The server itself refuses a subsystem that it does not know, and that is answer enough.
        # A command would start the user's shell, which a busy file server can hold up for minutes.
        question = self.command(["ctk-keepalive"], "-T", "-s")
        if self._run(question, _SECONDS_TO_ANSWER) is None:
            return None
        # The question also ends when the master does, as after a reset by the server.
        check = self.request("check")
        return None if check is None else check.ok

    def kill(self) -> None:
        """End a master of ctk's that may no longer react, and free its socket."""
        import psutil

        assert self.is_ctks
        # It must not live on: whenever it ended, it would remove the next master's socket.
        for candidate in psutil.process_iter(["name", "uids"]):
            owner = candidate.info["uids"]
            if candidate.info["name"] == "ssh" and owner and owner.real == os.getuid():
                with suppress(psutil.Error):
                    if self._is_title_of_master(" ".join(candidate.cmdline())):
                        process.kill_family(candidate.pid)
        self.socket.unlink(missing_ok=True)

    def _is_title_of_master(self, title: str) -> bool:
        # On Linux a master renames itself. On macOS it keeps the words that ctk started it with.
        was_started_here = f'ControlPath="{self.socket}"' in title and "ControlPersist=" in title
        return was_started_here or title.startswith(f"ssh: {self.socket} [mux]")

    def _run(self, command: Sequence[str], seconds: float) -> process.Result | None:
        result = process.attempt(command, min(seconds, deadline.seconds_left()))
        if result is None and deadline.has_passed():
            raise deadline.Late(self.cluster)
        return result


def options(**settings: str) -> list[str]:
    return [word for name, value in settings.items() for word in ("-o", f"{name}={value}")]
