"""Reads the files that people write, however their editor or shell saved them."""

from __future__ import annotations

import errno
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from ctk.common import messages
from ctk.common.errors import UsageError, suggest

MAX_FILE_BYTES = 1_000_000  # of a file that people type
MAX_GENERATED_BYTES = 50_000_000  # of one that a program writes, such as a lock or a sweep
_MAX_TOML_DEPTH = 100
_MAX_INTEGER_BITS = 4096  # Python refuses to print a much longer number
_EXCERPT_LENGTH = 200


class Settings(BaseModel):
    """Base of every table that users write: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_text(path: Path, *, errors: str = "strict", max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the file's text with plain newlines, from UTF-8 or UTF-16, with or without a BOM.

    `errors` is as for `bytes.decode`. Unless it is "strict", a NUL character is let through too.
    """
    try:
        with checked_path(path).open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    if len(raw) > max_bytes:
        raise UsageError(
            f"{path} is larger than {messages.size(max_bytes)}, the limit for this kind of file.",
            "Check that this is the file you meant.",
        )
    try:
        # JSON has the same choice of encodings, so the standard library can tell them apart.
        text = _plain_newlines(raw.decode(json.detect_encoding(raw), errors))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise _not_text(path, _plain_newlines(before)) from None
    if errors == "strict" and "\0" in text:  # PowerShell's >> adds UTF-16 to a file in UTF-8
        raise _not_text(path, text.partition("\0")[0])
    return text


def read_toml(path: Path, *, max_bytes: int = MAX_FILE_BYTES) -> dict[str, Any]:
    return parse_toml(read_text(path, max_bytes=max_bytes), where=str(path))


def parse_toml(text: str, *, where: str) -> dict[str, Any]:
    import tomli  # unlike tomllib, it reads TOML 1.1 on every Python, and it is compiled

    try:
        table = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        curly = any(mark in text for mark in "“”‘’")
        advice = 'Replace the curly quotes with straight ones (").' if curly else ""
        raise UsageError(f"{where} is not valid TOML: {error}.", advice) from None
    except (RecursionError, ValueError):
        table = None
    if table is None or _is_extreme(table):
        raise UsageError(
            f"{where} nests more than {_MAX_TOML_DEPTH} deep, or has a number that is too long.",
            "Check that this is the file you meant.",
        )
    return table


def locate(written: str | Path, start: Path) -> Path:
    """Return the path that a user wrote. As in a shell, the `~NAME` of no user stays as it is."""
    checked_path(start / written)
    return start / os.path.expanduser(written)  # noqa: PTH111  # pathlib would raise


def checked_path(path: Path) -> Path:
    """Refuse a path that could name no file, since pathlib would raise at each question."""
    try:
        path.lstat()
    except ValueError:
        raise UsageError(f"{excerpt(str(path))!a} has a character that no path can have.") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise UsageError(f"'{excerpt(str(path))}' is too long for a path.") from None
        if error.errno == errno.EILSEQ:  # a Mac's disk takes only UTF-8
            raise UsageError(f"{excerpt(str(path))!a} is not UTF-8, as a path must be.") from None
    return path


def real_path(path: Path) -> Path:
    """Like `Path.resolve`, which before Python 3.13 raises at a loop of links."""
    return checked_path(Path(os.path.realpath(checked_path(path))))


def excerpt(text: str) -> str:
    """Return as much of a user's text as suits a message."""
    return text if len(text) <= _EXCERPT_LENGTH else f"{text[:_EXCERPT_LENGTH]}..."


def validate(model: type[SettingsT], table: Mapping[str, Any], *, where: str) -> SettingsT:
    """Check a table against its model. `where` names the table, as in 'ctk.toml [image]'."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
    except UsageError as error:
        raise UsageError(f"{where}: {error.cause}", error.next_step) from None
    location = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        raise UsageError(
            f"{where}: unknown key '{'.'.join(location)}'.",
            suggest(location[-1], _keys_at(model, location[:-1])),
        )
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] not in ("missing", "value_error", "too_long"):
        reason += f", not {excerpt(repr(problem['input']))}"
    raise UsageError(": ".join([where, *location[:1], reason]) + ".")


def _not_text(path: Path, text_before: str) -> UsageError:
    line = text_before.count("\n") + 1
    return UsageError(
        f"{path}, line {line}: this is not UTF-8 or UTF-16 text.", "Save the file as UTF-8."
    )


def _is_extreme(table: dict[str, Any]) -> bool:
    """Say whether a table is too deep, or has too long a number, to be printed or stored."""
    level: list[Any] = [table]
    for _ in range(_MAX_TOML_DEPTH):
        below: list[Any] = []
        for value in level:
            if type(value) is dict:
                below += value.values()
            elif type(value) is list:
                below += value
            elif type(value) is int and value.bit_length() > _MAX_INTEGER_BITS:
                return True
        level = below
    return bool(level)


def _plain_newlines(text: str) -> str:
    return io.StringIO(text, newline=None).read()


def _keys_at(model: type[BaseModel], location: list[str]) -> list[str]:
    for part in location:
        if field := model.model_fields.get(part):
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and not get_args(kind) and issubclass(kind, BaseModel):
                    model = kind
    return list(model.model_fields)
