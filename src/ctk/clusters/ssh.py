"""A login node, reached by the system's OpenSSH over one shared connection."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from ctk.clusters.host import Host
from ctk.clusters.profile import Profile
from ctk.common import locks, paths, process, shell
from ctk.common.errors import CtkError, Unreachable

_KEEP_OPEN = "12h"
_MAX_SOCKET_FOLDER_BYTES = 60  # macOS allows a socket 104, of which OpenSSH's suffix takes 17
_SECONDS_TO_TRY_QUIETLY = 5

_quiet_failures: dict[str, tuple[float, Unreachable]] = {}  # when to try again, by socket


class SshHost(Host):
    is_remote = True

    def __init__(self, name: str, profile: Profile) -> None:
        super().__init__(name, setup=profile.setup)
        assert profile.host
        self._destination = profile.host
        self._ssh = ["ssh"]
        for flag, value in (("-F", profile.ssh_config), ("-p", profile.port), ("-l", profile.user)):
            self._ssh += [flag, str(value)] if value else []
        self._connected = False

    def command(self, words: Sequence[str], *, terminal: bool = False) -> list[str]:
        # Only `connect` may ask questions; these ride on its connection or fail.
        options = _options(
            BatchMode="yes",
            ControlMaster="no",
            ProxyCommand="false",
            RemoteCommand="none",
            ClearAllForwardings="yes",
        )
        return [*self._line("-tt" if terminal else "-T", *options), shell.join(words)]

    def connect(self, *, may_ask: bool = True) -> None:
        if self._connected or self._control("check").ok:
            self._connected = True
            return
        if not may_ask:
            self._log_in_quietly()
            return
        lock = paths.state_dir() / "clusters" / self.name / "login.lock"
        with locks.exclusive(lock, waiting_for=f"another ctk to log in to {self.name}"):
            if not self._control("check").ok:
                self._log_in()
        self._connected = True

    def disconnect(self) -> None:
        if not self._users_own_socket:
            self._control("exit")

    @contextmanager
    def tunnel(self, node: str, port: int) -> Iterator[str]:
        self.connect()
        with socket.create_server(("127.0.0.1", 0)) as free:
            near_end = f"127.0.0.1:{free.getsockname()[1]}"
        forward = ("-L", f"{near_end}:{node}:{port}")
        if not (result := self._control("forward", *forward)).ok:
            raise process.CommandFailed(f"opening a tunnel through {self.name}", result)
        try:
            yield near_end
        finally:
            self._control("cancel", *forward)

    def _failure(self, status: int, errors: str) -> CtkError:
        self._connected = False
        return super()._failure(status, errors)

    def _log_in_quietly(self) -> None:
        due, failure = _quiet_failures.get(self._socket, (0, None))
        if failure and time.monotonic() < due:
            raise Unreachable(failure.cause, failure.next_step)
        try:
            self._log_in(may_ask=False)
        except Unreachable as error:
            pause = float("inf") if "Permission denied" in error.cause else 60
            _quiet_failures[self._socket] = (time.monotonic() + pause, error)
            raise

    def _log_in(self, *, may_ask: bool = True) -> None:
        at_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        can_ask = at_terminal or os.environ.get("SSH_ASKPASS_REQUIRE") in ("force", "prefer")
        at_terminal, can_ask = at_terminal and may_ask, can_ask and may_ask
        options = _options(
            ControlMaster="auto",
            ControlPersist=_KEEP_OPEN,
            RemoteCommand="none",
            ServerAliveInterval="10",
            ServerAliveCountMax="3",
        )
        env = dict(os.environ)
        if not can_ask:
            options += _options(BatchMode="yes", ConnectTimeout="20")
            env["SSH_ASKPASS_REQUIRE"] = "never"  # a jump host does not inherit BatchMode
        # A file rather than a pipe, which the connection would hold open in the background.
        with tempfile.TemporaryFile() as errors:
            with process.start(
                self._line("-f", "-N", *options),
                env=env,
                stdout=process.DEVNULL,
                stderr=None if at_terminal else errors,
                detached=not at_terminal,
            ) as ssh:
                limit = threading.Timer(_SECONDS_TO_TRY_QUIETLY, ssh.terminate)
                if not may_ask:
                    limit.start()
                status = ssh.wait()
                limit.cancel()
                if status == 0:
                    return
            errors.seek(0)
            said = process.last_lines(os.fsdecode(errors.read()), 5)
        needs_user = "Permission denied" in said or "Host key verification" in said
        raise Unreachable(
            f"cannot log in to {self.name} ({self._destination}).\n{said}".strip(),
            f"If it asks for a password or a code, run `ctk cluster login {self.name}` in a "
            "terminal first."
            if needs_user
            else f"Check that `{shell.join([*self._ssh, self._destination])}` works.",
        )

    def _control(self, request: str, *words: str) -> process.Result:
        return process.run(self._line("-O", request, *words), check=False)

    def _line(self, *options: str) -> list[str]:
        shared = _options(ControlPath=f'"{self._users_own_socket or self._socket}"')
        return [*self._ssh, *shared, *options, "--", self._destination]

    @cached_property
    def _users_own_socket(self) -> str | None:
        """Where the user's config shares connections, one login serves both ssh and ctk."""
        settings = process.run([*self._ssh, "-G", "--", self._destination], what="ssh").stdout
        found = re.search(r"^controlpath (.+)$", settings, re.MULTILINE)
        return found[1] if found else None

    @cached_property
    def _socket(self) -> str:
        parent = os.environ.get("XDG_RUNTIME_DIR", "")
        if len(parent) > _MAX_SOCKET_FOLDER_BYTES or not os.access(parent, os.W_OK):
            parent = "/tmp"  # not $TMPDIR, which on macOS is too long
        folder = Path(parent) / f"ctk-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise CtkError(
                f"{folder} is not private to you, so ctk will not keep a connection there.",
                "Remove it, or set XDG_RUNTIME_DIR to a folder of your own.",
            )
        identity = repr((self._ssh, self._destination, paths.state_dir()))
        return str(folder / hashlib.sha256(identity.encode()).hexdigest()[:12])


def _options(**settings: str) -> list[str]:
    return [word for name, value in settings.items() for word in ("-o", f"{name}={value}")]
