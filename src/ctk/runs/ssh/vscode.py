"""Finds VS Code, and makes a host known to it. Its Remote-SSH reads the user's own SSH config."""

from __future__ import annotations

import os
import pwd
import shutil
from collections.abc import Callable
from pathlib import Path

from ctk.common import process, stored
from ctk.common.errors import CtkError
from ctk.runs import records
from ctk.runs.ssh import client

# ssh looks for this in ~/.ssh, and ignores it on a machine that has no such files.
INCLUDE = "Include ctk/*.conf"
_ON_A_MAC = "Applications/Visual Studio Code.app/Contents/Resources/app/bin/code"


def find_program() -> str:
    for name in ("code", f"/{_ON_A_MAC}", str(Path.home() / _ON_A_MAC), "code-insiders"):
        if found := shutil.which(name):
            return found
    raise CtkError(
        "VS Code's `code` command is not on PATH.",
        "Install VS Code with its Remote-SSH extension. For another editor, `ctk ssh-config` "
        "prints the host.",
    )


def ssh_folder() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")  # ssh ignores $HOME


def announce(host: str, block: str, confirm: Callable[[str], bool] | None) -> None:
    """Make a plain `ssh HOST` work. The user's config gets one line, once, if they agree."""
    folder = ssh_folder()
    config, hosts = folder / "config", folder / "ctk"
    folder.mkdir(mode=0o700, exist_ok=True)
    _drop_ended(hosts)
    with stored.replacing(hosts / f"{host}.conf") as partial:
        partial.touch(mode=0o600)  # ssh refuses a file that the group may write to
        partial.write_bytes(os.fsencode(block))
    if _is_known(host):
        return
    question = f"VS Code finds hosts in {config}. Add the line '{INCLUDE}' at its top?"
    if confirm and confirm(question):
        _prepend(config, f"# The hosts of `ctk code`.\n{INCLUDE}\n\n")
    if not _is_known(host):
        raise CtkError(
            f"VS Code finds hosts in {config}, which does not lead to ctk's.",
            f"Put the line '{INCLUDE}' at the very top of that file, or pass --yes to let ctk.",
        )


def open_folder(program: str, host: str, folder: str) -> None:
    # With --remote, VS Code would have to guess whether the path is a file.
    process.run([program, "--folder-uri", f"vscode-remote://ssh-remote+{host}{folder}"])


def _is_known(host: str) -> bool:
    lines = process.run(["ssh", "-G", "--", host]).stdout.splitlines()
    return any(line.startswith("proxycommand ") and "connect.sh" in line for line in lines)


def _prepend(config: Path, text: str) -> None:
    """An Include below a Host line would count only for that host."""
    real = config.resolve()  # it may be a link into the user's dotfiles
    try:
        old = real.read_bytes() if real.exists() else b""
        with stored.replacing(real) as partial:
            partial.touch(mode=0o600)
            partial.write_bytes(text.encode() + old)
            if real.exists():
                shutil.copymode(real, partial)
    except OSError as error:
        raise CtkError(
            f"cannot change {real}: {error.strerror}.", f"Put the line '{INCLUDE}' at its top."
        ) from None


def _drop_ended(hosts: Path) -> None:
    """Keep VS Code's list of hosts short."""
    for entry in records.entries():
        files = list(hosts.glob(f"{client.PREFIX}{entry.run_id}*.conf"))
        if files and (record := entry.load()) and record.settled:
            for file in files:
                file.unlink(missing_ok=True)
