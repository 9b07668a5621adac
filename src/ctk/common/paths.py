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
    """Return the folder of run records, code snapshots and facts about clusters."""
    return _folder("state", Unix("ctk").user_state_path)


def machine_id() -> str:
    """Return a lasting id for this machine. A laptop's host name changes with its network."""
    link = state_dir() / "machine"
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(os.urandom(8).hex())  # unlike a file, it appears whole or not at all
    return str(link.readlink())


def _folder(kind: str, xdg_folder: Path) -> Path:
    home = os.environ.get("CTK_HOME")
    return Path(home).expanduser().absolute() / kind if home else xdg_folder
