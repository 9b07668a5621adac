"""File locks between ctk processes. A lock ends with its process, however that ends.

These are the system's own locks, so a ctk of another version respects them too. Leases use lockf,
and everything else flock. The two do not see each other, so a file must keep its kind of lock.
"""

from __future__ import annotations

import fcntl
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctk.common import messages

_SECONDS_BEFORE_MESSAGE = 0.5
_SECONDS_BETWEEN_TRIES = 0.05

_leases: dict[Path, int] = {}  # the open descriptors, by path


@contextmanager
def exclusive(path: Path, *, waiting_for: str = "", seconds: float = math.inf) -> Iterator[None]:
    """Wait for the lock and hold it. If that takes a while, say what ctk is `waiting_for`.

    After `seconds` of waiting, raise TimeoutError.
    """
    end = time.monotonic() + seconds
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with _opened(path) as descriptor:
            if not _try_flock(descriptor, fcntl.LOCK_EX):
                _wait_for_flock(descriptor, waiting_for, end)
            # A lock on a deleted file keeps nobody out, and the last holder may have deleted it.
            if os.fstat(descriptor).st_nlink:
                yield
                return


def is_held(path: Path) -> bool:
    """Say whether any process, this one included, holds the exclusive lock."""
    try:
        with path.open("rb") as file:
            return not _try_flock(file.fileno(), fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False


def lease(path: Path) -> None:
    """Take a shared lock that lasts until this process ends."""
    if path not in _leases or not path.exists():
        _leases[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.lockf(_leases[path], fcntl.LOCK_SH)


def has_own_lease(path: Path) -> bool:
    return path in _leases


def is_leased(path: Path) -> bool:
    """Say whether any process, this one included, has a lease on this existing file."""
    if has_own_lease(path):  # closing the file below would end that lease
        return True
    with path.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def is_leased_by_another(path: Path) -> bool:
    """Say whether any other process has a lease on this existing file."""
    if not has_own_lease(path):
        return is_leased(path)
    try:
        fcntl.lockf(_leases[path], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.lockf(_leases[path], fcntl.LOCK_SH)
    return False


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    # NFS gives an exclusive lock only on a file that is open for writing.
    with path.open("ab") as file:
        yield file.fileno()


def _try_flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_for_flock(descriptor: int, waiting_for: str, end: float) -> None:
    text = f"Waiting for {waiting_for} ..."
    message = threading.Timer(_SECONDS_BEFORE_MESSAGE, messages.say, [text])
    if waiting_for:
        message.start()
    try:
        if end == math.inf:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            return
        while not _try_flock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() >= end:
                raise TimeoutError
            time.sleep(_SECONDS_BETWEEN_TRIES)
    finally:
        message.cancel()
