"""The Apptainer on this machine."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ctk.common import process
from ctk.common.errors import CtkError
from ctk.images import tools

# The later fuse-overlayfs brings conda-forge's libfuse 3.18, which never answers a request for a
# file's birth time. Java and `stat` then hang in any image.
_PACKAGES = (tools.APPTAINER, tools.SQUASHFS_TOOLS, "fuse-overlayfs<1.16")
_APPARMOR_RULE = "kernel.apparmor_restrict_unprivileged_userns"
_NAMESPACE_RULES = (_APPARMOR_RULE, "kernel.unprivileged_userns_clone", "user.max_user_namespaces")
_OWN_PREFIXES = ("APPTAINER", "SINGULARITY")
# Credentials for registries are the only inherited settings that cannot leak into a container.
_KEPT_SUFFIXES = ("_DOCKER_USERNAME", "_DOCKER_PASSWORD", "_AUTH_FILE", "_CONFIGDIR", "_NOHTTPS")

# For a command that needs nothing from the host.
PLAIN_FLAGS = (
    "--cleanenv",  # the user's PYTHONPATH or LD_PRELOAD would change the result
    "--no-home",  # and so would ~/.local
    *("--pwd", "/"),  # the working directory may not exist in the image
)
# For a command that nobody has checked yet, such as an image's entrypoint.
CONTAINED_FOLDER = "/tmp"
CONTAINED_FLAGS = (
    "--containall",  # it must not see or change the user's files
    "--no-eval",  # as in a job, no shell expands its arguments or variables
    *("--pwd", CONTAINED_FOLDER),  # a known folder shows whether it moves to another
    *("--scratch", "/workspace"),  # a job can write there, and an entrypoint may rely on that
)


class CannotStart(CtkError):
    """This machine starts no container, though a cluster may."""


@dataclass(frozen=True)
class Apptainer:
    executable: Path

    @property
    def exec_flags(self) -> list[str]:
        """What `exec`, `run` and `shell` need here."""
        return ["--userns"] if _is_limited_root() else []

    def environ(self, scratch: Path | None = None) -> dict[str, str]:
        """The caller's environment without its binds and injected variables.

        With `scratch`, Apptainer keeps its temporary files and downloads there.
        """
        environ = {name: value for name, value in os.environ.items() if _is_harmless(name)}
        # squashfuse and mksquashfs lie beside a conda Apptainer, which looks for them on PATH.
        environ["PATH"] = f"{self.executable.parent}:{environ.get('PATH', os.defpath)}"
        if scratch:
            for name in ("TMPDIR", "APPTAINER_TMPDIR", "APPTAINER_CACHEDIR"):
                environ[name] = str(scratch)
        return environ

    def exec(
        self,
        image: Path,
        command: process.Command,
        scratch: Path,
        *,
        flags: Sequence[str] = PLAIN_FLAGS,
        input: bytes | None = None,
        timeout: float | None = None,
    ) -> process.Result:
        """Run a command in an image, quietly. The caller checks the exit code."""
        words = [self.executable, "exec", *self.exec_flags, *flags, image]
        env = self.environ(scratch)
        return process.run(
            [*map(str, words), *command], input=input, env=env, check=False, timeout=timeout
        )


def find() -> Apptainer | None:
    """The Apptainer on PATH, else the one that ctk installed."""
    if on_path := shutil.which("apptainer"):
        return Apptainer(Path(on_path).absolute())
    folder = tools.installed("apptainer")
    return Apptainer(folder / "apptainer") if folder else None


def ensure() -> Apptainer:
    return find() or Apptainer(tools.install("apptainer", *_PACKAGES) / "apptainer")


def expected() -> Apptainer:
    """Return the Apptainer that `ensure` would, without installing it."""
    return find() or Apptainer(tools.bin_folder("apptainer") / "apptainer")


def namespace_rules() -> dict[str, str]:
    """The kernel's settings that decide whether a user may start a container."""
    files = {name: Path("/proc/sys", *name.split(".")) for name in _NAMESPACE_RULES}
    return {name: file.read_text().strip() for name, file in files.items() if file.exists()}


def cannot_start(apptainer: Apptainer, output: str) -> CannotStart:
    """The error for an Apptainer that starts no container at all."""
    if namespace_rules().get(_APPARMOR_RULE) == "1":
        file = "/etc/sysctl.d/90-user-namespaces.conf"
        remedy = (
            "AppArmor restricts user namespaces here, as on Ubuntu 24.04. To allow them for good:\n"
            f"  echo {_APPARMOR_RULE}=0 | sudo tee {file}\n"
            f"  sudo sysctl -p {file}"
        )
    else:
        remedy = (
            "It needs unprivileged user namespaces: user.max_user_namespaces above 0; in Docker, "
            "--privileged; on Windows, WSL 2."
        )
    cause = f"{apptainer.executable} cannot start a container:\n{process.last_lines(output)}"
    without_root = "Without root, use a cluster: `ctk run` and `ctk build` then build there."
    return CannotStart(cause, f"{remedy}\n{without_root}")


def _is_harmless(name: str) -> bool:
    if not name.startswith(_OWN_PREFIXES):
        return True
    return name.endswith(_KEPT_SUFFIXES) and "ENV_" not in name


def _is_limited_root() -> bool:
    """Root in a CI container lacks capabilities that Apptainer asks for outside a namespace."""
    if os.geteuid() != 0:
        return False
    status = Path("/proc/self/status").read_text()
    bounding_set = int(status.split("CapBnd:")[1].split()[0], 16)
    highest = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    return bounding_set != (1 << (highest + 1)) - 1
