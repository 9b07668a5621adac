"""Where ctk keeps the socket of a shared connection, and its notes about that connection."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

from ctk.common.errors import CtkError

_MAX_FOLDER_BYTES = 60  # macOS allows a socket 104, of which OpenSSH's suffix takes 17
# $TMPDIR is too long on macOS. /dev/shm is in memory, so it has room when the disk is full.
_SHARED_FOLDERS = ("/tmp", "/dev/shm")


def existing(name: str) -> Path | None:
    """The socket or note of this name, if there is one."""
    found = (folder / name for folder in _folders() if os.path.lexists(folder / name))
    return next((path for path in found if _is_private(path.parent)), None)


def place_for(name: str) -> Path:
    """The path for a new socket or note, in a private folder that has room for it."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            if not _is_private(folder):
                raise CtkError(
                    f"{folder} is not private to you, so ctk will not keep a connection there.",
                    "Remove it, or set XDG_RUNTIME_DIR to a folder of your own.",
                )
            if has_room(folder):
                return folder / name
    raise CtkError(
        "there is no room in /tmp for the socket of an SSH connection.",
        "Remove a file there, or set XDG_RUNTIME_DIR to a folder on another disk.",
    )


def has_room(folder: Path) -> bool:
    """Say whether a socket can be made there. Like a short link, it needs only an inode."""
    trial = folder / f".ctk-{os.urandom(4).hex()}"
    try:
        trial.symlink_to(".")
        trial.unlink()
    except OSError:
        return False
    return True


def leave_note(name: str) -> None:
    """Tell later commands something by a name alone, if there is room. An empty file will do."""
    with suppress(OSError, CtkError):
        (existing(name) or place_for(name)).touch()


def has_note(name: str, *, max_seconds: float = float("inf")) -> bool:
    with suppress(OSError):
        if note := existing(name):
            return time.time() - note.stat().st_mtime < max_seconds
    return False


def remove_note(name: str) -> None:
    with suppress(OSError):
        if note := existing(name):
            note.unlink()


def _folders() -> list[Path]:
    parents = [os.environ.get("XDG_RUNTIME_DIR", ""), *_SHARED_FOLDERS]
    usable = (parent for parent in parents if 0 < len(os.fsencode(parent)) <= _MAX_FOLDER_BYTES)
    return [Path(parent, f"ctk-{os.getuid()}") for parent in usable]


def _is_private(folder: Path) -> bool:
    found = folder.lstat()
    return found.st_uid == os.getuid() and not found.st_mode & 0o077
