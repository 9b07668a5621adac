"""Keeps compiled Jinja templates, since compiling one takes far longer than using it."""

from __future__ import annotations

import pickle
from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from ctk.common import paths, stored


class CompiledTemplates(jinja2.BytecodeCache):
    """Jinja checks that the code is for the same text and Python. A lost file only costs time."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            bucket.bytecode_from_string(_path(bucket).read_bytes())

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            stored.write_atomically(_path(bucket), bucket.bytecode_to_string())


def _path(bucket: Bucket) -> Path:
    return paths.cache_dir() / "templates" / f"{bucket.key}-{jinja2.__version__}"
