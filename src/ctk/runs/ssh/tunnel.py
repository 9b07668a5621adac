"""Carries a port of this machine to a port of a job's node, over SSH into the job."""

from __future__ import annotations

import ipaddress
import os
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO

from ctk.clusters import sockets
from ctk.clusters.master import Master, options
from ctk.common import messages, process
from ctk.common.errors import CtkError
from ctk.runs.ssh import client, server

LOOPBACK = "127.0.0.1"
_NOBODY = "none"  # await_port.sh prints it
_USUAL_ADDRESS = "localhost"  # sshd tries both 127.0.0.1 and ::1


class Tunnel:
    def __init__(
        self, master: Master, ssh: subprocess.Popen[bytes], errors: IO[bytes], far_port: int
    ) -> None:
        self._master, self._ssh, self._errors, self._far_port = master, ssh, errors, far_port
        if (listeners := self._next_report()) is None:
            raise CtkError(f"cannot open a tunnel into the job:\n{self.wait()}")
        self.has_listener = listeners != _NOBODY
        self.port = choose_port(far_port)
        self._request("forward", address_among(listeners) if self.has_listener else _USUAL_ADDRESS)
        if not self.has_listener:
            threading.Thread(target=self._follow_listener, daemon=True).start()

    def wait(self) -> str:
        """Wait until the tunnel closes, and return what was said about that."""
        self._ssh.wait()
        self._errors.seek(0)
        return process.last_lines(os.fsdecode(self._errors.read()), 12)

    def _follow_listener(self) -> None:
        with suppress(CtkError, ValueError):  # the tunnel has been closed meanwhile
            if not (listeners := self._next_report()):
                return
            if (address := address_among(listeners)) != _USUAL_ADDRESS:
                self._request("cancel", _USUAL_ADDRESS)
                self._request("forward", address)
            messages.say(f"Something listens on port {self._far_port} now.")

    def _next_report(self) -> str | None:
        assert self._ssh.stdout
        line = self._ssh.stdout.readline()
        return line.decode().strip() if line else None

    def _request(self, verb: str, address: str) -> None:
        result = self._master.request(
            verb, "-L", f"{LOOPBACK}:{self.port}:[{address}]:{self._far_port}"
        )
        if not result or not result.ok:
            raise CtkError(f"ssh cannot listen on port {self.port} of this machine.", "Try again.")


@contextmanager
def opened(cluster: str, target: client.Target, port: int) -> Iterator[Tunnel]:
    """All connections to the port are channels of one SSH connection, and so one Slurm step."""
    path = sockets.place_for(f"to-{os.urandom(4).hex()}")
    master = Master(cluster, ["ssh", "-F", os.devnull], target.host, path, is_ctks=True)
    # At its usual level, ssh reports each connection that the job refuses.
    settings = options(**client.settings(target), BatchMode="yes", LogLevel="ERROR")
    command = [*master.line("-T", "-M", *settings), f"{server.PLACE}/await_port.sh {port}"]
    pipe = process.PIPE
    with (
        TemporaryFile() as errors,
        process.start(command, stdin=pipe, stdout=pipe, stderr=errors, detached=True) as ssh,
    ):
        yield Tunnel(master, ssh, errors, port)


def address_among(listeners: str) -> str:
    """Choose where to connect, from the addresses that /proc/net/tcp and tcp6 list for the port."""
    addresses = []
    for text in listeners.split():
        raw = bytes.fromhex(text)  # words of four bytes, each with its lowest byte first
        address = ipaddress.ip_address(b"".join(raw[at : at + 4][::-1] for at in range(0, 16, 4)))
        addresses.append(getattr(address, "ipv4_mapped", None) or address)
    if any(address.is_unspecified or str(address) == LOOPBACK for address in addresses):
        return _USUAL_ADDRESS
    return str(addresses[0])


def choose_port(preferred: int) -> int:
    """The same number if it is free here, so that the links which a server prints work."""
    # On macOS, listening on 127.0.0.1 succeeds beside a server on all addresses, and hides it.
    if not is_listening(preferred):
        with suppress(OSError), socket.create_server((LOOPBACK, preferred)):
            return preferred
    with socket.create_server((LOOPBACK, 0)) as free:
        return int(free.getsockname()[1])


def is_listening(port: int) -> bool:
    """Whether a program on this machine answers on this port."""
    with suppress(OSError), socket.create_connection(("localhost", port), timeout=1):
        return True
    return False
