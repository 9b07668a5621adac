"""The settings with which OpenSSH on this machine reaches a job's container."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from ctk.common import shell, stored
from ctk.common.errors import CtkError
from ctk.runs.ssh import keys, server

PREFIX = "ctk-"
# An editor that was started from the desktop has none of the terminal's variables.
_VARIABLES = (
    *("PATH", "PYTHONPATH", "CTK_HOME"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
)
_MISREAD_BY_SSH = re.compile(r'["\\\x00-\x1f]|\$\{')


@dataclass(frozen=True)
class Target:
    run_id: str
    task: int | None
    node: str | None  # None follows the job to its next first node, if it is requeued

    @property
    def host(self) -> str:
        task = "" if self.task is None else f"-{self.task}"
        node = f"-{self.node}" if self.node else ""
        return f"{PREFIX}{self.run_id}{task}{node}".lower()  # as ssh and VS Code spell it

    def words(self) -> list[str]:
        """The arguments of proxy.py. Users save them in their files, so they must keep working."""
        task = [] if self.task is None else ["--task", str(self.task)]
        return [self.run_id, *task, *(["--node", self.node] if self.node else [])]


def block(target: Target) -> str:
    """A `Host` block that needs no other setting."""
    lines = (f"    {name} {value}\n" for name, value in settings(target).items())
    return f"Host {target.host}\n{''.join(lines)}"


def settings(target: Target) -> dict[str, str]:
    own = keys.ensure()
    if _MISREAD_BY_SSH.search(str(own.folder)):
        raise CtkError(
            f"an SSH config cannot name {own.folder}, which has a quote, a backslash or a '${{'.",
            "Set XDG_STATE_HOME or CTK_HOME to a folder with a plainer name.",
        )
    connect = _write_connect_script(own.folder)
    literal = {
        "User": server.USER,
        "ProxyCommand": shell.join(["/bin/sh", connect, *target.words()]),
        "IdentityFile": f'"{own.client}"',
        "IdentitiesOnly": "yes",
        "PubkeyAuthentication": "yes",
        "PreferredAuthentications": "publickey",
        "HostKeyAlias": keys.HOST_ALIAS,
        "UserKnownHostsFile": f'"{own.known_hosts}"',
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "CanonicalizeHostname": "no",
    }
    return {name: value.replace("%", "%%") for name, value in literal.items()}


def _write_connect_script(folder: Path) -> Path:
    """Saved blocks name this script, so they all follow when ctk is installed somewhere else."""
    lines = ["# ssh starts this to reach a job. `ctk ssh-config` writes it anew."]
    for name in _VARIABLES:
        value = os.environ.get(name)
        if value and name == "CTK_HOME":
            value = str(Path(value).expanduser().absolute())
        lines.append(f"export {name}={shell.quote(value)}" if value else f"unset {name}")
    lines += [
        "cd /  # `python -m` would import the files of the current folder",
        f'exec {shell.quote(sys.executable)} -X utf8 -m ctk.runs.ssh.proxy "$@"',
    ]
    path = folder / "connect.sh"
    stored.write_atomically(path, os.fsencode("\n".join(lines) + "\n"))
    return path
