"""Private folders to build in, so that a build needs neither /tmp nor the user's home."""

from __future__ import annotations

import errno
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from ctk.common import locks, messages, paths, process, trees
from ctk.common.errors import CtkError

_MORE_ROOM = "Free some space (`ctk gc` helps), or set XDG_CACHE_HOME to a roomier disk."
_OWNER = ".owner"  # a file, since NFS does not share a folder's lock between machines
_NEARLY_FULL_BYTES = 50_000_000


@contextmanager
def private(needed_bytes: int = 0) -> Iterator[Path]:
    """Yield a new folder on the store's disk. If ctk is killed, the next build removes it."""
    parent = _parent()
    parent.mkdir(parents=True, exist_ok=True)
    ownership = ExitStack()
    # Until the new folder is locked, another ctk would take it for abandoned and delete it.
    with no_new_builds():
        leftovers = abandoned()
        folder = Path(tempfile.mkdtemp(dir=parent))
        ownership.enter_context(locks.exclusive(folder / _OWNER))
    try:
        for path in leftovers:
            remove(path)
        require_space(needed_bytes)
        yield folder
    except (OSError, CtkError) as error:
        if _is_disk_full(error):
            raise CtkError(f"the disk that holds {parent} is full.", _MORE_ROOM) from error
        raise
    finally:
        ownership.close()  # first, or NFS would keep the open file, and so the folder
        remove(folder)


def require_space(needed_bytes: int) -> None:
    free = shutil.disk_usage(_parent()).free
    if free < needed_bytes:
        raise CtkError(
            f"this build needs about {messages.size(needed_bytes)} in {paths.cache_dir()}, "
            f"which has {messages.size(free)} free.",
            _MORE_ROOM,
        )


def abandoned() -> list[Path]:
    """Return the folders of builds that were killed."""
    return [folder for folder in _parent().glob("*") if not locks.is_held(folder / _OWNER)]


def is_busy() -> bool:
    """Say whether any build is running."""
    return any(locks.is_held(folder / _OWNER) for folder in _parent().glob("*"))


def no_new_builds() -> AbstractContextManager[None]:
    """Keep other processes from starting a build. Every `ctk run` takes this lock briefly."""
    return locks.exclusive(_parent().with_suffix(".lock"))


def remove(path: Path) -> None:
    """Delete a file or a tree, read-only folders included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with suppress(RecursionError):  # before Python 3.12, in a very deep tree
        shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        make_writable(path)
        process.run(["rm", "-rf", "--", path], check=False)


def remove_at_once(path: Path) -> None:
    """Delete a tree so that no half of it is ever seen under its name."""
    to_delete = _parent() / os.urandom(8).hex()
    to_delete.mkdir(parents=True)
    with suppress(FileNotFoundError):
        path.rename(to_delete / path.name)
    remove(to_delete)


def make_writable(tree: Path) -> None:
    """Let the owner enter and change every folder of a tree."""
    below = (Path(entry) for entry in trees.entries_under(tree) if _is_folder(entry))
    for folder in itertools.chain([tree], below):  # each is opened up before it is read
        with suppress(OSError):
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)


def disk_usage(path: Path) -> int:
    total = 0
    for file in trees.entries_under(path) if os.path.isdir(path) else [path]:  # noqa: PTH112
        with suppress(OSError):
            status = os.lstat(file)
            total += 0 if stat.S_ISDIR(status.st_mode) else status.st_size
    return total


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)


def _parent() -> Path:
    return paths.cache_dir() / "building"


def _is_disk_full(error: OSError | CtkError) -> bool:
    full = (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, OSError):
        return error.errno in full
    if error.next_step == _MORE_ROOM:
        return False
    said_so = any(os.strerror(code).lower() in str(error).lower() for code in full)
    return said_so or shutil.disk_usage(_parent()).free < _NEARLY_FULL_BYTES
