"""Installs missing programs from conda-forge, in the user's cache."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path

from uv import find_uv_bin

from ctk.common import locks, messages, paths
from ctk.common.errors import CtkError
from ctk.common.target import this_architecture
from ctk.images import build_folder

# ctk depends on these programs' internals, so it installs only versions that it was tested with.
# pyproject.toml has the same ranges for the last two, and ci/lift-bounds removes the upper ends.
APPTAINER = "apptainer>=1.4,<1.5"
OPENSSH = "openssh>=10,<11"
SQUASHFS_TOOLS = "squashfs-tools>=4.6,<4.8"
RATTLER = "py-rattler>=0.30,<0.31"
UV = "uv>=0.13,<0.14"


def bin_folder(name: str) -> Path:
    """Return where `install` puts a tool's programs."""
    return _prefix(name) / "bin"


def installed(name: str) -> Path | None:
    """Return the `bin` folder of a tool, if ctk has installed it."""
    folder = bin_folder(name)
    return folder if folder.is_dir() else None


def install(name: str, *specs: str) -> Path:
    """Install the conda-forge package `name`, or `specs`, if need be. Return its `bin` folder."""
    if folder := installed(name):
        return folder
    require_linux(name)
    if os.environ.get("CTK_AUTO_INSTALL") == "0":
        raise CtkError(
            f"{name} is not installed, and CTK_AUTO_INSTALL=0 keeps ctk from fetching it.",
            f"Install {name} or load its module, or unset CTK_AUTO_INSTALL.",
        )
    prefix = _prefix(name)
    with locks.exclusive(prefix.with_name(f"{name}.lock"), waiting_for=f"{name} to be installed"):
        if not installed(name):
            _fetch(name, specs or (name,), prefix)
    return bin_folder(name)


def uv_executable() -> Path:
    """Return the uv that was installed with ctk."""
    return Path(find_uv_bin()).resolve()


def require_linux(name: str) -> None:
    if sys.platform != "linux":
        raise CtkError(
            f"{name} runs only on Linux.",
            "Use a cluster, which also builds images: `ctk cluster add` saves one.",
        )


def _fetch(name: str, specs: tuple[str, ...], prefix: Path) -> None:
    from ctk.images import conda

    title = f"Installing {name} from {conda.CHANNEL} in {prefix}"
    with messages.step(title), build_folder.private(needed_bytes=600_000_000) as folder:
        records = conda.solve(specs, arch=this_architecture(), glibc=platform.libc_ver()[1])
        conda.install(records, folder / name, final_prefix=prefix)
        (folder / name).rename(prefix)


def _prefix(name: str) -> Path:
    return paths.cache_dir() / "tools" / name
