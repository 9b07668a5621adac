"""Finds or installs this machine's Apptainer, and makes its command lines."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ctk.common import process
from ctk.common.errors import CtkError
from ctk.images import tools

# The later fuse-overlayfs brings conda-forge's libfuse 3.18, which never answers a request for a
# file's birth time. Java and `stat` then hang in any image.
PACKAGES = (tools.APPTAINER, tools.SQUASHFS_TOOLS, "fuse-overlayfs<1.16")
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

# For a recipe's steps and tests, whose result must not depend on the machine that builds.
_STEP_FLAGS = (
    "--cleanenv",  # only the variables that ctk passes, as APPTAINERENV_NAME
    "--no-eval",  # their values stay literal
    "--pid",  # a daemon that a package starts ends with the step
    *("--pwd", "/"),  # the working directory is not mounted
    # A step must not read or change the user's files, or the site's own binds.
    *("--no-mount", "home,cwd,tmp,hostfs,bind-paths"),
)
# Makes an ordinary user root in a namespace with one id. recipes/fake_root.py does the rest.
_FAKE_ROOT_FLAGS = (
    "--fakeroot",
    "--ignore-subuid",  # files of subordinate ids could not be read or deleted afterwards
    "--ignore-fakeroot-command",  # the host's fakeroot may need a newer glibc than the image has
)
# Root in a CI container lacks capabilities that Apptainer asks for outside a user namespace, and a
# setuid installation would not make one by itself.
_USER_NAMESPACE = "--userns"


class Mount(NamedTuple):
    """A file or folder of the host, to be shown in a container."""

    source: Path
    destination: str
    writable: bool = False


class CannotStart(CtkError):
    """This machine starts no container, though a cluster may."""


@dataclass(frozen=True)
class Apptainer:
    """One installation. Every Apptainer command that ctk starts on this machine is made here."""

    executable: Path

    @property
    def exec_flags(self) -> list[str]:
        """The flags that `exec`, `run` and `shell` need on this machine."""
        return [_USER_NAMESPACE] if is_limited_root() else []

    def environ(self, scratch: Path | None = None) -> dict[str, str]:
        """Return the caller's environment without its binds and injected variables.

        With `scratch`, Apptainer keeps its temporary files and downloads there.
        """
        environ = {name: value for name, value in os.environ.items() if _is_harmless(name)}
        # squashfuse and mksquashfs lie beside a conda Apptainer, which looks for them on PATH.
        environ["PATH"] = f"{self.executable.parent}:{environ.get('PATH', os.defpath)}"
        if scratch:
            for name in ("TMPDIR", "APPTAINER_TMPDIR", "APPTAINER_CACHEDIR"):
                environ[name] = str(scratch)
        return environ

    def inspect_environ(self, scratch: Path) -> dict[str, str]:
        """Return the environment for `apptainer inspect`.

        Unless the SIF's header has the answer, that command starts the image's own shell. It takes
        no flags for this container, so they are given as variables.
        """
        environ = self.environ(scratch)
        environ["APPTAINER_CONTAINALL"] = "1"  # the image must not see the user's variables
        environ["APPTAINER_NO_MOUNT"] = "hostfs,bind-paths"  # nor the folders that the site mounts
        if is_limited_root():
            environ["APPTAINER_USERNS"] = "1"
        return environ

    def exec(
        self,
        image: Path,
        command: process.Command,
        scratch: Path,
        *,
        flags: Sequence[str] = PLAIN_FLAGS,
        variables: Mapping[str, str] | None = None,
        input: bytes | None = None,
        timeout: float | None = None,
        cwd: Path | None = None,
    ) -> process.Result:
        """Run a command in an image, quietly. The caller checks the exit code."""
        words: process.Command = [self.executable, "exec", *self.exec_flags, *flags, image]
        env = self.environ(scratch)
        env |= {f"APPTAINERENV_{name}": value for name, value in (variables or {}).items()}
        words = [*words, *command]
        return process.run(words, input=input, env=env, cwd=cwd, check=False, timeout=timeout)

    def step_command(
        self, image: Path, command: process.Command, *, as_root: bool, mounts: Sequence[Mount]
    ) -> process.Command:
        """Return the command for a recipe's step, which may change the image, or for its test."""
        is_real_root = os.geteuid() == 0
        flags = [_USER_NAMESPACE] if as_root or is_real_root else []
        if as_root:
            flags.append("--writable")  # the changes to the folder are the step's result
            flags += [] if is_real_root else _FAKE_ROOT_FLAGS
        flags += [*_STEP_FLAGS, *_mount_flags(mounts)]
        # Without --silent, Apptainer's warnings would be mixed into the step's own output.
        return [self.executable, "--silent", "exec", *flags, image, *command]

    def build_command(
        self,
        folder: Path,
        source: str | Path,
        *,
        mounts: Sequence[Mount] = (),
        plain_http: bool = False,
        host_fakeroot: bool = True,
    ) -> process.Command:
        """Return the command that builds a definition file or a URI into `folder`."""
        flags = ["--sandbox"]  # ctk packs the folder itself, in a compression that the target reads
        if plain_http:
            flags.append("--no-https")  # the base's registry has no certificate
        if not host_fakeroot:
            flags.append("--ignore-fakeroot-command")  # it needs a newer glibc than the base has
        return [self.executable, "build", *flags, *_mount_flags(mounts), folder, source]


def find() -> Apptainer | None:
    """Return the Apptainer on PATH, else the one that ctk installed."""
    if on_path := shutil.which("apptainer"):
        return Apptainer(Path(on_path).absolute())
    folder = tools.installed("apptainer")
    return Apptainer(folder / "apptainer") if folder else None


def ensure() -> Apptainer:
    return find() or Apptainer(tools.install("apptainer", *PACKAGES) / "apptainer")


def expected() -> Apptainer:
    """Return the Apptainer that `ensure` would, without installing it."""
    return find() or Apptainer(tools.bin_folder("apptainer") / "apptainer")


def namespace_rules() -> dict[str, str]:
    """Return the kernel's settings that decide whether a user may start a container."""
    files = {name: Path("/proc/sys", *name.split(".")) for name in _NAMESPACE_RULES}
    return {name: file.read_text().strip() for name, file in files.items() if file.exists()}


def cannot_start(apptainer: Apptainer, output: str) -> CannotStart:
    """Return the error for an Apptainer that starts no container at all."""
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


def is_limited_root() -> bool:
    """Say whether this process is root without all capabilities, as in a CI container."""
    if os.geteuid() != 0:
        return False
    status = Path("/proc/self/status").read_text()
    bounding_set = int(status.split("CapBnd:")[1].split()[0], 16)
    highest = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    return bounding_set != (1 << (highest + 1)) - 1


def _mount_flags(mounts: Sequence[Mount]) -> Iterator[str]:
    """Use --mount, whose CSV can quote any path. --bind splits at commas and colons."""
    for mount in mounts:
        fields = ["type=bind", f"src={mount.source}", f"dst={mount.destination}"]
        fields += [] if mount.writable else ["ro"]
        yield from ("--mount", ",".join('"' + field.replace('"', '""') + '"' for field in fields))


def _is_harmless(name: str) -> bool:
    if not name.startswith(_OWN_PREFIXES):
        return True
    return name.endswith(_KEPT_SUFFIXES) and "ENV_" not in name
