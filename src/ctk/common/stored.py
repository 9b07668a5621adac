"""Files that ctk stores: each carries a format version and is replaced whole or not at all."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from ctk.common.errors import CtkError

FORMAT = 1


class Record(BaseModel):
    """Base of what ctk stores or reports as JSON."""

    model_config = ConfigDict(defer_build=True)


RecordT = TypeVar("RecordT", bound=Record)


class Unreadable(CtkError):
    """A stored file is damaged, or comes from a newer ctk."""


class TooNew(Unreadable):
    """A stored file comes from a newer ctk, so it must not be replaced either."""


def save(path: Path, record: Record) -> None:
    write_atomically(path, to_bytes(record))


def load(model: type[RecordT], path: Path) -> RecordT:
    return from_bytes(model, path.read_bytes(), path)


def to_bytes(record: Record) -> bytes:
    return json.dumps({"format": FORMAT, **record.model_dump(mode="json")}, indent=1).encode()


def from_bytes(model: type[RecordT], content: bytes, path: PurePath) -> RecordT:
    """`path` is where the content is from, for an error's message."""
    try:
        document = json.loads(content)
        check_format(document.pop("format"), path)
        return model.model_validate(document)
    except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
        raise Unreadable(f"{path} is damaged.", "Restore it, or delete it.") from None


def check_format(found: object, path: PurePath) -> None:
    if not isinstance(found, int) or found > FORMAT:
        raise TooNew(
            f"{path} has format {found!r}, and this ctk reads up to {FORMAT}.", "Upgrade ctk."
        )


@contextmanager
def unless_disk_is_full() -> Iterator[None]:
    """Give up writing what can be found out again, so that a full disk does not stop a command."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and rename it into place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
