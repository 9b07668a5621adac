"""The check's cache: a folder of small files for each project. Losing one only costs time."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from ctk.common import file_changes, paths, stored
from ctk.common.project import project_key

# Another ctk may answer the same question in another way.
_VERSION = file_changes.code_version(Path(__file__).parent)
_MOST_FILES = 100  # for one project


def folder() -> Path:
    return paths.cache_dir() / "checks"


def fingerprint(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps([_VERSION, values], sort_keys=True).encode())


class Cache:
    """Holds plain JSON. Making pydantic's models would slow down every `ctk run`."""

    def __init__(self, project_root: Path) -> None:
        self._folder = folder() / project_key(project_root)
        self.run = os.urandom(8).hex()  # tells what this run has saved from what others have

    def load(self, kind: str, *key: object) -> Any:
        """Return None for what is missing, damaged or of another format."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            document = json.loads(self._path(kind, key).read_bytes())
            if document["format"] == stored.FORMAT:
                return document["value"]
        return None

    def save(self, value: object, kind: str, *key: object) -> None:
        content = json.dumps({"format": stored.FORMAT, "value": value}, separators=(",", ":"))
        with suppress(OSError):  # a full disk, or `ctk gc` at work
            stored.write_atomically(self._path(kind, key), content.encode())
            files = list(self._folder.iterdir())
            if len(files) > _MOST_FILES:
                for path in sorted(files, key=os.path.getmtime)[: _MOST_FILES // 4]:
                    path.unlink()

    def _path(self, kind: str, key: object) -> Path:
        return self._folder / f"{kind}-{fingerprint(key)}.json"
