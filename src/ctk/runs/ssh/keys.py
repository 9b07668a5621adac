"""The two key pairs of SSH into jobs. They are made on this machine, and open nothing else."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

from ctk.common import locks, paths, process, stored

HOST_ALIAS = "ctk-job"  # the name under which the server's key is known


@dataclass(frozen=True)
class Keys:
    folder: Path

    @property
    def client(self) -> Path:
        return self.folder / "client"

    @property
    def known_hosts(self) -> Path:
        return self.folder / "known_hosts"

    def for_server(self) -> bytes:
        """What serve.sh reads. It comes with each connection, so no shared disk holds a key."""
        return (self.folder / "client.pub").read_bytes() + self._server.read_bytes() + b"\n"

    @property
    def _server(self) -> Path:
        return self.folder / "server"


def ensure() -> Keys:
    """Return the keys, after making those that are missing."""
    keys = Keys(paths.state_dir() / "ssh")
    with locks.exclusive(keys.folder / "lock"):
        for name in ("client", "server"):
            if not all((keys.folder / file).exists() for file in (name, f"{name}.pub")):
                _generate(keys.folder / name)
        known = HOST_ALIAS.encode() + b" " + (keys.folder / "server.pub").read_bytes()
        if not keys.known_hosts.exists() or keys.known_hosts.read_bytes() != known:
            stored.write_atomically(keys.known_hosts, known)
    return keys


def _generate(path: Path) -> None:
    path.with_suffix(".pub").unlink(missing_ok=True)  # so that an interruption leaves no mixed pair
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        new = Path(scratch, path.name)
        process.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "ctk", "-f", new])
        new.replace(path)
        new.with_suffix(".pub").replace(path.with_suffix(".pub"))
