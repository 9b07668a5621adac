"""The ProxyCommand of a job's host: it joins ssh's pipes to a server in the job's container.

This module cannot be renamed: the connect.sh of an earlier ctk starts it after an upgrade.
"""

from __future__ import annotations

import argparse
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import Host
from ctk.common import messages, process
from ctk.common.errors import CtkError, Unreachable
from ctk.runs import lookup
from ctk.runs.access import visit
from ctk.runs.ssh import keys, server

_STDIN, _STDOUT = 0, 1
_BYTES_AT_ONCE = 2**18
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_OF_SILENCE = 30  # after which the shared connection is tested
_SECONDS_TO_PART = 2


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("run")
    parser.add_argument("--task", type=int)
    parser.add_argument("--node")
    arguments = parser.parse_args()
    try:
        connect(arguments.run, arguments.task, arguments.node)
    except (CtkError, OSError) as error:
        messages.error(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def connect(run_id: str, task: int | None, node: str | None) -> None:
    record = lookup.find_cached(run_id)
    name = record.run.cluster
    try:
        # An editor reconnects again and again, and some sites ban an address for failed logins.
        Cluster(name).host.connect(may_ask=False)
        found = visit.find(run_id, task=task, node=node)
        command = server.command(found)
        # ssh sends HUP as it leaves. The end of stdin says the same, and lets the server tidy up.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        said = relay(command, keys.ensure().for_server(), found.cluster.host)
    except Unreachable as error:
        advice = f"Run `ctk cluster login {name}` in a terminal, then connect again."
        raise Unreachable(error.cause, advice) from None
    if said is not None:
        raise CtkError(
            f"the container of run {run_id} closed the connection.\n{said}".strip(),
            f"`ctk status {run_id}` shows whether the run has ended.",
        )


def relay(command: Sequence[str], first: bytes, host: Host) -> str | None:
    """Carry both directions until one side ends. If the server did, return its last words."""
    pipe = process.PIPE
    with process.start(command, stdin=pipe, stdout=pipe, stderr=pipe, detached=True) as child:
        assert child.stdin and child.stdout and child.stderr
        # The thread gets a descriptor of its own, so that its end is the server's end of input.
        sending = (first, os.dup(child.stdin.fileno()))
        child.stdin.close()
        sender = threading.Thread(target=_send, args=sending, daemon=True)
        sender.start()
        errors = process.Tail(child.stderr)
        with suppress(BrokenPipeError):
            _receive(child.stdout.fileno(), errors, sender, host)
        process.ends_within(child, _SECONDS_TO_PART)
        if _client_has_left():
            return None
        errors.read()
        host.check_connection()
        return process.last_lines(errors.text, 10)


def _send(first: bytes, to_server: int) -> None:
    with suppress(OSError):
        _write(to_server, first)
        while data := os.read(_STDIN, _BYTES_AT_ONCE):
            _write(to_server, data)
    os.close(to_server)


def _receive(from_server: int, errors: process.Tail, sender: threading.Thread, host: Host) -> None:
    greeting: bytes | None = b""  # what the login's start-up files print; None once that is over
    heard_at = time.monotonic()
    while True:
        is_ready = select.select([from_server], [], [], _SECONDS_BETWEEN_LOOKS)[0]
        errors.read()
        if is_ready:
            if not (data := os.read(from_server, _BYTES_AT_ONCE)):
                return
            if greeting is not None:
                before, marker, data = (greeting + data).partition(visit.MARKER)
                greeting = None if marker else before
            _write(_STDOUT, data)
            heard_at = time.monotonic()
        elif not sender.is_alive():
            return
        elif time.monotonic() - heard_at > _SECONDS_OF_SILENCE:
            host.check_connection()
            heard_at = time.monotonic()


def _client_has_left() -> bool:
    while select.select([_STDIN], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
        if not os.read(_STDIN, _BYTES_AT_ONCE):
            return True
    return False


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


if __name__ == "__main__":
    main()
