"""An image whose bytes are known, though its file may not be written yet."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Draft:
    digest: str
    size: int
    index: bytes  # as chunks.py makes it
    read: Callable[[int, int], Iterator[bytes]]  # takes an offset and a length


Listener = Callable[[Draft], None]

_LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Let a build in this block call `listener`, from another thread, once it has a draft."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def listener() -> Listener | None:
    return _LISTENER.get()
