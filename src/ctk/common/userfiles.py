"""Reads the files that people write, however their editor or shell saved them."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from ctk.common import messages
from ctk.common.errors import UsageError, suggest

MAX_FILE_BYTES = 50_000_000


class Settings(BaseModel):
    """Base of every table that users write: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_text(path: Path, *, errors: str = "strict") -> str:
    """Return the file's text with plain newlines, from UTF-8 or UTF-16, with or without a BOM.

    `errors` is as for `bytes.decode`.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise UsageError(
            f"{path} is larger than {messages.size(MAX_FILE_BYTES)}, the most that ctk reads.",
            "Check that this is the file you meant.",
        )
    try:
        # JSON has the same choice of encodings, so the standard library can tell them apart.
        text = raw.decode(json.detect_encoding(raw), errors)
    except UnicodeDecodeError as error:
        line = _plain_newlines(error.object[: error.start].decode(error.encoding)).count("\n") + 1
        raise UsageError(
            f"{path}, line {line}: this is not UTF-8 or UTF-16 text.", "Save the file as UTF-8."
        ) from None
    return _plain_newlines(text)


def read_toml(path: Path) -> dict[str, Any]:
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    text = read_text(path)
    try:
        return tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        curly = any(mark in text for mark in "“”‘’")
        advice = 'Replace the curly quotes with straight ones (").' if curly else ""
        raise UsageError(f"{path} is not valid TOML: {error}", advice) from None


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
    if problem["type"] not in ("missing", "value_error"):
        reason += f", not {problem['input']!r}"
    raise UsageError(": ".join([where, *location[:1], reason]) + ".")


def _plain_newlines(text: str) -> str:
    return io.StringIO(text, newline=None).read()


def _keys_at(model: type[BaseModel], location: list[str]) -> list[str]:
    for part in location:
        if field := model.model_fields.get(part):
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and not get_args(kind) and issubclass(kind, BaseModel):
                    model = kind
    return list(model.model_fields)
