"""Where ctk keeps the user's files: XDG folders, or one folder under CTK_HOME."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from platformdirs.unix import Unix


def config_dir() -> Path:
    """Return the folder of cluster profiles."""
    return _folder("config", Unix("ctk").user_config_path)


def cache_dir() -> Path:
    """Return the folder of images, build caches and installed tools."""
    return _folder("cache", Unix("ctk").user_cache_path)


def state_dir() -> Path:
    """Return the folder of run records, code snapshots and facts about clusters.

    It holds the user's code and variables, so only its owner may enter it.
    """
    return _private(_folder("state", Unix("ctk").user_state_path))


def machine_id() -> str:
    """Return a lasting id for this machine. A laptop's host name changes with its network."""
    link = state_dir() / "machine"
    with suppress(FileExistsError):
        link.symlink_to(os.urandom(8).hex())  # unlike a file, it appears whole or not at all
    return str(link.readlink())


def _private(folder: Path) -> Path:
    # Cancelling a job needs no folder here, so a full or read-only disk is an error only later.
    with suppress(OSError):
        if not folder.is_dir() or folder.stat().st_mode & 0o077:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
    return folder


def _folder(kind: str, xdg_folder: Path) -> Path:
    home = os.environ.get("CTK_HOME")
    return Path(home).expanduser().absolute() / kind if home else xdg_folder
