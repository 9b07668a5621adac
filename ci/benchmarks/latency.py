"""Adds latency to the first site's link, with the program that gives the second site its own."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support import CHECKOUT, Cluster, wait_until
from support.layout import LAPTOP_ADDRESS, LINK, LOGIN_ADDRESS

ROUND_TRIP_MS = 50
NEAR, FAR = f"{LINK}-late", f"{LINK}-far"


@contextmanager
def delayed(cluster: Cluster, *, mbit: int) -> Iterator[None]:
    """Route all packets over a second, slow link. Open connections follow the route."""
    program = [sys.executable, CHECKOUT / "ci/testbed/slow_link.py", str(ROUND_TRIP_MS), NEAR, FAR]
    # The devices and their routes end with that program, and it ends with this one.
    with subprocess.Popen(["setpriv", "--pdeathsig=KILL", *program]) as carrier:
        try:
            wait_until(Path("/sys/class/net", FAR).exists)
            _run_here(f"ip link set {FAR} netns {cluster.login.pid}")
            for command in _set_up(FAR, mbit):
                cluster.login.run(command.split(), root=True)
            for command in _set_up(NEAR, mbit):
                _run_here(command)
            _run_here(f"ip route add {LOGIN_ADDRESS} dev {NEAR} src {LAPTOP_ADDRESS}")
            back = f"ip route add {LAPTOP_ADDRESS} dev {FAR} src {LOGIN_ADDRESS}"
            cluster.login.run(back.split(), root=True)
            yield
        finally:
            carrier.kill()


def _set_up(device: str, mbit: int) -> list[str]:
    return [
        f"ip link set {device} up",
        f"tc qdisc replace dev {device} root tbf rate {mbit}mbit burst 128kb latency 50ms",
    ]


def _run_here(command: str) -> None:
    subprocess.run(command.split(), check=True)
