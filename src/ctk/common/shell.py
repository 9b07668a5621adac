"""The one place that turns text into shell words."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ctk.common.errors import UsageError

_BARE_WORD = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def quote(value: object) -> str:
    """Return one shell word, on one line, that stands for exactly this text.

    Text with control characters needs bash; anything else suits every POSIX shell. Staying on
    one line means that no value can start an `#SBATCH` line or end a here-document.
    """
    text = str(value)
    if "\0" in text:
        raise UsageError(f"{text!r} holds a NUL character, which no program can be given.")
    if _BARE_WORD.fullmatch(text):
        return text
    if text.isprintable():
        return "'" + text.replace("'", "'\\''") + "'"
    return "$'" + "".join(_escape(byte) for byte in os.fsencode(text)) + "'"


def join(words: Iterable[object]) -> str:
    return " ".join(quote(word) for word in words)


def is_variable_name(name: str) -> bool:
    return _VARIABLE_NAME.fullmatch(name) is not None


def _escape(byte: int) -> str:
    if byte == ord("\n"):
        return "\\n"
    is_plain = ord(" ") <= byte <= ord("~") and chr(byte) not in "'\\"
    return chr(byte) if is_plain else f"\\{byte:03o}"
