"""The exceptions that ctk raises on purpose. The CLI shows them without a traceback."""

from __future__ import annotations

from collections.abc import Iterable


class CtkError(Exception):
    """A failure with its cause and, where there is one, the user's next step."""

    exit_code = 1

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(f"{cause}\n{next_step}" if next_step else cause)
        self.cause = cause
        self.next_step = next_step


class UsageError(CtkError):
    """An option, or a file that the user wrote, is wrong."""

    exit_code = 2


class NoSolution(CtkError):
    """The packages that were asked for conflict, or no index has them."""


class Unreachable(CtkError):
    """A cluster or its scheduler did not answer. The same call may work later."""


class LoginRefused(Unreachable):
    """A cluster refused a login. Trying again does not help, and may get the user banned."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the next step after an unknown name: the nearest known one, else all of them."""
    import difflib

    choices = sorted(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else ""
