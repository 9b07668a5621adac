"""A port of a running job, on this machine."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from pydantic import PrivateAttr

from ctk.common import messages, stored
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable, UsageError
from ctk.runs.access import visit
from ctk.runs.following.log_reader import Filter
from ctk.runs.following.waiting import Watcher
from ctk.runs.records import RunRef
from ctk.runs.ssh import client, server, tunnel
from ctk.runs.state import status

_PORTS = range(1, 65536)
_SECONDS_BEFORE_LOOKS = (0, 2, 5, 10)  # Slurm ends a job's steps before it calls the job ended


class Forward(stored.Record):
    id: str  # of its run
    node: str
    port: int  # in the job
    local_port: int  # on 127.0.0.1 of this machine
    url: str
    _wait: Callable[[], None] = PrivateAttr()

    def wait(self) -> None:
        """Return when the run has ended. Raise CtkError if the tunnel breaks before that."""
        self._wait()
        messages.say(f"Run {self.id} has ended.")


@contextmanager
@public()
def forward(
    run: RunRef = None, port: int | None = None, *, task: int | None = None, node: str | None = None
) -> Iterator[Forward]:
    """Open a tunnel to a port of a running job.

    Use it in a `with` block, which gives its `local_port` and `url`, and `wait()`.
    """
    if not isinstance(port, int) or port not in _PORTS:
        raise UsageError(f"{port!r} is not a port.", "Give a number from 1 to 65535.")
    found = visit.find(run, task=task, node=node)
    if found.cluster.is_local:
        messages.say("The run is on this machine, so its port needs no tunnel.")
        _tell_of_silence(port, has_listener=tunnel.is_listening(port))
        yield _describe(found, port, port, partial(_wait_for_end, found))
        return
    server.install(found.cluster)
    target = client.Target(found.record.run.id, found.task, found.node)
    with tunnel.opened(found.cluster.name, target, port) as opened:
        messages.say(f"Port {port} of {found.node} is port {opened.port} of this machine.")
        _tell_of_silence(port, has_listener=opened.has_listener)
        yield _describe(found, port, opened.port, partial(_wait_for_closing, found, opened))


def _describe(found: visit.Visit, port: int, local_port: int, wait: Callable[[], None]) -> Forward:
    url = f"http://{tunnel.LOOPBACK}:{local_port}"
    run_id = found.record.run.id
    described = Forward(id=run_id, node=found.node, port=port, local_port=local_port, url=url)
    described._wait = wait
    return described


def _tell_of_silence(port: int, *, has_listener: bool) -> None:
    if not has_listener:
        messages.say(f"Nothing listens on port {port} yet. The address works once something does.")


def _wait_for_end(found: visit.Visit) -> None:
    for _ in Watcher(found.record, found.cluster, Filter(), None).looks():
        if not _is_active(found):
            return


def _wait_for_closing(found: visit.Visit, opened: tunnel.Tunnel) -> None:
    """The tunnel ends with the run, so Slurm is asked only afterwards."""
    said = opened.wait()
    advice = "Run the same command again."
    try:
        found.cluster.host.check_connection()
    except Unreachable as error:
        raise Unreachable(error.cause, f"The job is not affected. {advice}") from None
    for seconds in _SECONDS_BEFORE_LOOKS:
        time.sleep(seconds)
        status.refresh([found.record], found.cluster)
        if not _is_active(found):
            return
    run = found.record.run
    raise CtkError(
        f"the tunnel has closed, and run {run.id} is {run.state}.\n{said}".strip(), advice
    )


def _is_active(found: visit.Visit) -> bool:
    return dict(found.record.run.parts)[found.task].is_active
