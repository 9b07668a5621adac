"""Logs in to a cluster, and not too often: some sites ban an address that keeps failing."""

from __future__ import annotations

import enum
import math
import os
import re
import sys
import time
from dataclasses import dataclass

from ctk.clusters import deadline, sockets
from ctk.clusters.master import Master, options
from ctk.common import process, shell
from ctk.common.errors import LoginRefused, Unreachable

_KEEP_OPEN = "12h"
_SECONDS_TO_CONNECT = 20
_SECONDS_BETWEEN_LOOKS = 0.02
_LONGEST_PAUSE_SECONDS = 60
_SECONDS_A_REFUSAL_IS_NOTED = 3600
_CLOSED_BY_PROXY = "Connection closed by"
_REFUSAL = re.compile(
    r"Permission denied( \(|\.)|Too many authentication failures|Host key verification failed"
)


class Effort(enum.IntEnum):
    """How hard a login tries. A failure says nothing about a login that tries harder."""

    QUICK = 0
    PATIENT = 1
    ASKING = 2  # for a password or a second factor

    @classmethod
    def possible(cls, *, may_ask: bool) -> Effort:
        if not may_ask:
            return cls.QUICK
        has_dialog = os.environ.get("SSH_ASKPASS_REQUIRE") in ("force", "prefer")
        return cls.ASKING if has_dialog or _is_at_terminal() else cls.PATIENT


@dataclass(frozen=True)
class _Failure:
    error: Unreachable
    effort: Effort
    pause_seconds: float
    happened_at: float


_failures: dict[str, _Failure] = {}  # the latest in this process, by the connection's key


def require_turn(key: str, cluster: str, effort: Effort) -> None:
    """Raise the last login's error again if it is too early for another."""
    failure = _failures.get(key)
    is_too_early = failure and time.monotonic() < failure.happened_at + failure.pause_seconds
    if failure and is_too_early and effort <= failure.effort:
        raise type(failure.error)(failure.error.cause, failure.error.next_step)
    # Nobody asked for a quick login, so it also respects a refusal that another command met.
    is_noted = sockets.has_note(f"{key}.refused", max_seconds=_SECONDS_A_REFUSAL_IS_NOTED)
    if effort == Effort.QUICK and is_noted:
        raise LoginRefused(f"{cluster} refused the last login.", _how_to_log_in(cluster))


def forget_failures(key: str) -> None:
    _failures.pop(key, None)
    sockets.remove_note(f"{key}.refused")


def log_in(master: Master, key: str, effort: Effort, *, has_proxy: bool) -> None:
    """Start the master. After a refusal this process tries no more, and otherwise ever later."""
    try:
        _start_master(master, effort, has_proxy=has_proxy)
    except LoginRefused as error:
        _failures[key] = _Failure(error, max(effort, Effort.PATIENT), math.inf, time.monotonic())
        sockets.leave_note(f"{key}.refused")
        raise
    except Unreachable as error:
        last = _failures.get(key)
        pause = min(2 * last.pause_seconds, _LONGEST_PAUSE_SECONDS) if last else 1
        if effort == Effort.QUICK:
            pause = _LONGEST_PAUSE_SECONDS
        _failures[key] = _Failure(error, effort, pause, time.monotonic())
        raise


def _start_master(master: Master, effort: Effort, *, has_proxy: bool) -> None:
    asks = effort == Effort.ASKING
    limits = options(RemoteCommand="none", ServerAliveInterval="10", ServerAliveCountMax="3")
    connect_limit = options(ConnectTimeout=str(_SECONDS_TO_CONNECT))
    unattended = [*limits, *connect_limit, *options(BatchMode="yes")]
    # With a proxy, the limit on connecting would include the time to answer a jump host's prompt.
    attended = limits if has_proxy else [*limits, *connect_limit]
    stays_open = options(ControlMaster="auto", ControlPersist=_KEEP_OPEN)

    command = master.line("-f", "-N", *stays_open, *(attended if asks else unattended))
    errors = _errors_of(command, master.cluster, asks=asks)
    if errors is None:
        return
    if has_proxy and _CLOSED_BY_PROXY in errors:
        # For a connection that stays open, OpenSSH discards what a jump host says. One that does
        # not stay shows whether the jump host refused the login, or could not be reached.
        alone = [*master.ssh, *options(ControlPath="none"), *unattended]
        command = [*alone, "--", master.destination, "true"]
        if explanation := _errors_of(command, master.cluster, asks=False):
            raise _why_not(master, explanation, was_shown=False)
    raise _why_not(master, errors, was_shown=asks and _is_at_terminal())


def _errors_of(command: list[str], cluster: str, *, asks: bool) -> str | None:
    """Run `ssh`, and return what it said if it failed."""
    at_terminal = asks and _is_at_terminal()
    env = dict(os.environ)
    if not asks:
        env["SSH_ASKPASS_REQUIRE"] = "never"  # a jump host does not inherit BatchMode
    with process.start(
        command, env=env, stdout=process.DEVNULL, stderr=process.PIPE, detached=not at_terminal
    ) as ssh:
        assert ssh.stderr
        # The master may hold this pipe open in the background, so its end is never awaited.
        errors = process.Tail(ssh.stderr, echo=at_terminal)
        while not process.ends_within(ssh, _SECONDS_BETWEEN_LOOKS):
            errors.read()
            if deadline.has_passed():
                if not at_terminal:  # where ssh must end by itself, to turn the echo back on
                    process.kill_family(ssh.pid)
                raise deadline.Late(cluster)
        errors.read()
    return errors.text if ssh.returncode else None


def _why_not(master: Master, errors: str, *, was_shown: bool) -> Unreachable:
    said = "" if was_shown else process.last_lines(errors, 5)
    cause = f"cannot log in to {master.cluster} ({master.destination}).\n{said}".strip()
    if _REFUSAL.search(errors):
        return LoginRefused(cause, _how_to_log_in(master.cluster))
    return Unreachable(
        cause, f"Check that `{shell.join([*master.ssh, master.destination])}` works."
    )


def _how_to_log_in(cluster: str) -> str:
    return f"Run `ctk cluster login {cluster}` in a terminal, where it can ask for a second factor."


def _is_at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
