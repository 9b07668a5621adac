"""A time limit for all the calls to clusters that a block of code makes."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ctk.common.errors import Unreachable

_END: ContextVar[float] = ContextVar("deadline", default=math.inf)


class Late(Unreachable):
    """The time ran out before a cluster answered."""

    def __init__(self, cluster: str) -> None:
        super().__init__(f"{cluster} did not answer in time.", "Try again later.")


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Make calls raise Late after this long, or sooner if an enclosing block says so."""
    end = math.inf if seconds is None else time.monotonic() + seconds
    token = _END.set(min(end, _END.get()))
    try:
        yield
    finally:
        _END.reset(token)


def seconds_left() -> float:
    return max(0, _END.get() - time.monotonic())


def has_passed() -> bool:
    return seconds_left() == 0
