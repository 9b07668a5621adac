"""Parses each file only once. Every `ctk run` reads the project's files, and a lock is large."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ctk.common import file_changes, paths, stored, userfiles
from ctk.common.errors import UsageError
from ctk.images import digests

# The YAML parser in C is ten times as fast, but it crashes where a file nests too deeply.
_MOST_NESTING_FOR_C = 5000


def cached(
    model: type[stored.RecordT], text: str, summarize: Callable[[], stored.RecordT]
) -> stored.RecordT:
    """Return the summary of this text, from the cache if it is there."""
    version = file_changes.code_version(Path(__file__).parent)
    kind = f"{version} {summarize.__module__} {model.__name__}\n"
    digest = digests.of_pieces([kind.encode(), text.encode(errors="surrogatepass")])
    cache = paths.cache_dir() / "project-files" / f"{digest[-32:]}.json"
    with suppress(FileNotFoundError, stored.Unreadable):
        return stored.load(model, cache)
    summary = summarize()
    with stored.unless_disk_is_full():
        stored.save(cache, summary)
    return summary


def read_lock(path: Path) -> str:
    return userfiles.read_text(path, max_bytes=userfiles.MAX_GENERATED_BYTES)


@contextmanager
def trusting_shape(cause: str, next_step: str) -> Iterator[None]:
    """Let a block assume that another tool's tables have their usual shape."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise UsageError(cause, next_step) from None


def parse_yaml(text: str, path: Path) -> Any:
    """Every value stays text, so that version 3.10 does not become 3.1."""
    import yaml

    nesting = sum(map(text.count, ("[", "{", "- - ", "? ")))
    if len(text) > userfiles.MAX_FILE_BYTES // 10 and nesting < _MOST_NESTING_FOR_C:
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    else:
        loader = yaml.BaseLoader
    try:
        return yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise UsageError(f"{where}: this is not valid YAML: {problem}.") from None
