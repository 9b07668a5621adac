"""Skims a Dockerfile for the files that it reads. An engine builds it; this only spots changes."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

WHOLE_CONTEXT = "."

_LONGEST_OPERANDS = 20_000  # the time that shlex takes grows with the square of a word's length
_ELSEWHERE = re.compile(r"<<|[a-z]+://|git@")  # a here-document, a download or a repository


def context_sources(text: str) -> set[str]:
    """Return the paths and patterns that the build may read from its context.

    In doubt, all of it.
    """
    if re.search(r"^[ \t]*#[ \t]*escape[ \t]*=", text, re.I | re.M):
        return {WHOLE_CONTEXT}
    sources: set[str] = set()
    for keyword, rest in _instructions(text):
        flags, operands = _split_flags(rest)
        if keyword == "RUN":
            sources.update(_mounted(flags))
        elif keyword in ("COPY", "ADD") and not any(f.startswith("--from=") for f in flags):
            sources.update(w for w in _words(operands)[:-1] if not _ELSEWHERE.match(w))
    return {WHOLE_CONTEXT if "$" in source else source for source in sources}


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    """Each instruction's keyword and the rest of it. A here-document's lines may come too."""
    lines = [line for line in text.splitlines() if line.strip() and line.lstrip()[0] != "#"]
    for line in re.sub(r"\\[ \t]*\n", "", "\n".join(lines)).splitlines():
        keyword, *rest = line.split(maxsplit=1) or [""]
        yield keyword.upper(), "".join(rest)


def _split_flags(rest: str) -> tuple[list[str], str]:
    flags = re.match(r"(?:--\S+\s+)*", rest)
    assert flags
    return flags[0].split(), rest[flags.end() :]


def _words(operands: str) -> list[str]:
    split = json.loads if re.match(r'\[\s*"', operands) else shlex.split
    if len(operands) <= _LONGEST_OPERANDS:
        with suppress(ValueError, RecursionError):
            return [str(word) for word in split(operands)]
    return [WHOLE_CONTEXT, ""]


def _mounted(flags: list[str]) -> Iterator[str]:
    for flag in flags:
        if not flag.startswith("--mount="):
            continue
        fields = flag.removeprefix("--mount=").split(",")
        options = dict(field.lower().partition("=")[::2] for field in fields)
        if re.search(r"[\"']", flag):
            yield WHOLE_CONTEXT
        elif options.get("type", "bind") == "bind" and "from" not in options:
            named = (f.partition("=")[2] for f in fields if re.match("(source|src)=", f, re.I))
            yield next(named, WHOLE_CONTEXT)
