"""A login node, reached by the system's OpenSSH over one shared connection."""

from __future__ import annotations

import hashlib
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from ctk.clusters import deadline, login, sockets, ssh_alias
from ctk.clusters.host import Host
from ctk.clusters.master import Master
from ctk.clusters.profile import Profile
from ctk.common import locks, paths, process
from ctk.common.errors import CtkError, LoginRefused, Unreachable

_SECONDS_WITHOUT_ASKING = 5
_SECONDS_FOR_A_SECOND_CHANCE = 2


class SshHost(Host):
    is_remote = True

    def __init__(self, name: str, profile: Profile) -> None:
        super().__init__(name, setup=profile.setup)
        assert profile.host
        self._profile = profile
        self._destination = profile.ssh_alias or profile.host
        self._ssh = ["ssh"]
        for flag, value in (("-F", profile.ssh_config), ("-p", profile.port), ("-l", profile.user)):
            self._ssh += [flag, str(value)] if value else []
        identity = repr((self._ssh, self._destination, paths.state_dir()))
        self._key = hashlib.sha256(identity.encode()).hexdigest()[:12]  # names ctk's own socket
        self._silence_note = f"{self._key}.silent"  # says that the user's master did not answer
        self._master: Master | None = None

    def command(self, words: Sequence[str], *, terminal: bool = False) -> list[str]:
        return self._connected().command(words, "-tt" if terminal else "-T")

    def command_if_connected(self, words: Sequence[str]) -> list[str] | None:
        master = self._master or self._ctks_master()
        if not master and not sockets.has_note(self._silence_note):
            master = self._users_master
        return master.command(words, "-T") if master and master.socket.is_socket() else None

    def is_connected(self) -> bool:
        return bool(self._master or self._running_master(second_chance=False))

    def connect(self, *, may_ask: bool = True) -> None:
        if self._master:
            return
        with deadline.within(None if may_ask else _SECONDS_WITHOUT_ASKING):
            master = self._running_master()
            if master and not may_ask and not self._answers(master):
                master = None
            self._master = master or self._log_in(login.Effort.possible(may_ask=may_ask))
        login.forget_failures(self._key)

    def reconnect(self) -> None:
        login.forget_failures(self._key)
        master = self._running_master()
        self._master = master if master and self._answers(master) else None
        self.connect()

    def check_connection(self) -> None:
        if self._master and not self._answers(self._master):
            raise self._connection_lost("  It stopped answering.")

    def disconnect(self) -> None:
        self._master = None
        if (master := self._ctks_master()) and master.request("exit") is None:
            master.kill()

    @contextmanager
    def tunnel(self, node: str, port: int) -> Iterator[str]:
        master = self._connected()
        with socket.create_server(("127.0.0.1", 0)) as free:
            near_end = f"127.0.0.1:{free.getsockname()[1]}"
        forward = ("-L", f"{near_end}:{node}:{port}")
        result = master.request("forward", *forward)
        if result is None:
            self._give_up(master)
            raise self._connection_lost("  It stopped answering.")
        if not result.ok:
            raise process.CommandFailed(f"opening a tunnel through {self.name}", result)
        try:
            yield near_end
        finally:
            master.request("cancel", *forward)

    def _connection_lost(self, said: str) -> Unreachable:
        self._master = None
        return super()._connection_lost(said)

    def _connected(self) -> Master:
        self.connect()
        assert self._master
        return self._master

    def _running_master(self, *, second_chance: bool = True) -> Master | None:
        """ctk's own master comes first: where the user has one too, theirs once failed."""
        if (ctks := self._ctks_master()) and self._is_running(ctks):
            return ctks
        users = self._users_master
        if not users:
            return None
        if not sockets.has_note(self._silence_note):
            return users if self._is_running(users) else None
        return users if second_chance and self._is_back(users) else None

    def _is_back(self, users: Master) -> bool:
        """Without keep-alives, a master outlasts a break in the network and then works again."""
        with suppress(deadline.Late), deadline.within(_SECONDS_FOR_A_SECOND_CHANCE):
            if (answers := users.answers()) is not None:
                sockets.remove_note(self._silence_note)  # if it has ended, its socket is free
                return answers
        return False

    def _is_running(self, master: Master) -> bool:
        """Ask only the master's process, which takes no trip to the cluster."""
        with self._noting_lateness(master):
            check = master.request("check")
        if check is None:
            self._give_up(master)
        return check is not None and check.ok

    def _answers(self, master: Master) -> bool:
        with self._noting_lateness(master):
            answers = master.answers()
        if answers is None:
            self._give_up(master)
        return bool(answers)

    def _give_up(self, master: Master) -> None:
        """Keep later commands off a dead master. The user's own is never ended."""
        if master.is_ctks:
            master.kill()
        else:
            sockets.leave_note(self._silence_note)

    @contextmanager
    def _noting_lateness(self, master: Master) -> Iterator[None]:
        """A short wait proves too little to end a master, but enough to test the user's again."""
        try:
            yield
        except deadline.Late:
            if not master.is_ctks:
                sockets.leave_note(self._silence_note)
            raise

    def _log_in(self, effort: login.Effort) -> Master:
        login.require_turn(self._key, self.name, effort)
        with self._turn_to_log_in():
            if master := self._running_master(second_chance=False):  # another ctk has logged in
                return master
            master = self._new_master()
            has_proxy = "proxyjump" in self._settings or "proxycommand" in self._settings
            try:
                login.log_in(master, self._key, effort, has_proxy=has_proxy)
            except LoginRefused as error:
                if effort == login.Effort.QUICK or not (alias := self._unused_alias()):
                    raise
                command = f"ctk cluster add {self.name} --host {alias}"
                advice = f"Your SSH alias '{alias}' leads there too: `{command}` uses it."
                raise LoginRefused(error.cause, f"{error.next_step} {advice}") from None
            return master

    def _unused_alias(self) -> str | None:
        return None if self._profile.ssh_alias else ssh_alias.find(self.name, self._profile)

    @contextmanager
    def _turn_to_log_in(self) -> Iterator[None]:
        """Let one ctk at a time ask for a second factor. With no room for a lock, go on without."""
        with ExitStack() as held:
            try:
                lock = sockets.place_for(f"{self._key}.lock")
                other = f"another ctk to log in to {self.name}"
                seconds = deadline.seconds_left()
                held.enter_context(locks.exclusive(lock, waiting_for=other, seconds=seconds))
                held.callback(lock.unlink, missing_ok=True)
            except TimeoutError:
                raise deadline.Late(self.name) from None
            except (OSError, CtkError):
                pass
            yield

    def _new_master(self) -> Master:
        users = self._users_master
        is_in_doubt = sockets.has_note(self._silence_note)
        if users and not is_in_doubt and sockets.has_room(users.socket.parent):
            return users
        return self._master_at(sockets.place_for(self._key), is_ctks=True)

    def _ctks_master(self) -> Master | None:
        path = sockets.existing(self._key)
        return self._master_at(path, is_ctks=True) if path else None

    @cached_property
    def _users_master(self) -> Master | None:
        """Where the user's config shares connections, one login serves both ssh and ctk."""
        path = self._settings.get("controlpath")
        return self._master_at(Path(path), is_ctks=False) if path else None

    def _master_at(self, path: Path, *, is_ctks: bool) -> Master:
        return Master(self.name, self._ssh, self._destination, path, is_ctks)

    @cached_property
    def _settings(self) -> dict[str, str]:
        """What the user's SSH config says about this host. It may look the name up in DNS."""
        result = process.attempt(
            [*self._ssh, "-G", "--", self._destination], deadline.seconds_left()
        )
        if result is None:
            raise deadline.Late(self.name)
        if not result.ok:
            raise process.CommandFailed("ssh", result)
        settings = dict(line.partition(" ")[::2] for line in result.stdout.splitlines())
        alias, host = self._profile.ssh_alias, str(self._profile.host)
        if alias and settings.get("hostname", "").lower() != host.lower():
            raise LoginRefused(
                f"your SSH alias '{alias}' no longer leads to {host}.",
                f"Run `ctk cluster login {self.name}`, which looks for another.",
            )
        return settings
