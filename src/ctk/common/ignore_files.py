"""Matches paths against the lines of a .gitignore, a .ctkignore or a .dockerignore."""

from __future__ import annotations

import itertools
import re
import warnings
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctk.common import userfiles
from ctk.common.errors import UsageError

if TYPE_CHECKING:
    from pathspec import PathSpec

MAX_LINES = 10_000
_LONGEST_PATTERN = 1024

_ESCAPE_OR_BRACKETS = re.compile(r"\\.|\[[!^]?\]?(?:\[:[a-z]+:\]|[^\]])*\]")
_WILDCARD = re.compile(r"(?<!\\)[*?\[]")
_AT_ANY_DEPTH = re.compile(r"!(/?\*\*/.*|[^/]*/?)")
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def read_lines(path: Path, *, errors: str = "strict") -> list[str]:
    lines = userfiles.read_text(path, errors=errors).removesuffix("\n").split("\n")
    if len(lines) > MAX_LINES:
        raise UsageError(
            f"{path} has more than {MAX_LINES:,} lines, the most that ctk reads.",
            "List folders, or patterns such as *.npy, instead of single files.",
        )
    return lines


class Patterns:
    """As in git, a line that is no valid pattern matches nothing."""

    def __init__(self, lines: list[str], *, for_docker: bool = False) -> None:
        self._for_docker = for_docker
        self._spec_of = lru_cache(maxsize=1000)(self._compile)
        self._patterns: list[tuple[str, str]] = []  # each with a text that all its matches hold
        self.invalid: list[int] = []  # the numbers of such lines
        for number, line in enumerate(lines, start=1):
            line = line.partition("\0")[0]  # git reads no further
            if not line.strip() or line.startswith("#"):
                continue
            if len(line) <= _LONGEST_PATTERN and self._is_valid(pattern := _for_pathspec(line)):
                self._patterns.append((_longest_literal(pattern), pattern))
            else:
                self.invalid.append(number)

    def ignores(self, path: str) -> bool | None:
        """Return False for a path that a `!` line takes back, and None if no line names it."""
        # Looking for plain text is much faster than matching, and rules out most lines.
        candidates = tuple([pattern for literal, pattern in self._patterns if literal in path])
        return self._spec_of(candidates).check_file(path).include if candidates else None

    def _is_valid(self, pattern: str) -> bool:
        if re.fullmatch(r"[^\\\[]*", pattern) and pattern.lstrip("!").strip():
            return True  # without compiling it, which a long list would make slow
        try:
            spec = self._compile((pattern,))
        except (ValueError, re.error):
            return False
        return any(compiled.include is not None for compiled in spec.patterns)

    def _compile(self, patterns: tuple[str, ...]) -> PathSpec[Any]:
        from pathspec import GitIgnoreSpec, PathSpec

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # Python's, about sets such as [[a]
            if self._for_docker:
                return PathSpec.from_lines("gitignore", patterns, backend="simple")
            return GitIgnoreSpec.from_lines(patterns, backend="simple")


class Wish:
    """A `!` line of a .ctkignore, which asks for files whatever git says of them."""

    def __init__(self, line: str, *, is_one_file: bool = False) -> None:
        self._pattern, self.is_one_file = Patterns([line.removeprefix("!")]), is_one_file
        text = line.removeprefix("!").rstrip().removesuffix("/")
        parts = text.removeprefix("/").split("/") if "/" in text else []
        fixed = list(itertools.takewhile(lambda part: "**" not in part, parts))
        self._ways = [Patterns([f"/{'/'.join(fixed[: end + 1])}/"]) for end in range(len(fixed))]

    def wants(self, path: str) -> bool:
        """A folder's name ends in '/'. It is wanted if it may hold a file that is."""
        if not path.endswith("/"):
            return bool(self._pattern.ignores(path))
        if self.is_one_file and path.count("/") >= len(self._ways):
            return False
        ways = self._ways[: path.count("/")]
        return not ways or bool(ways[-1].ignores(path))


def wishes(lines: list[str]) -> list[Wish]:
    """Find the lines that bring back what git ignores.

    After `*`, the lines `!src/` and `!*.py` only narrow the file's own rule. They must not send
    the secrets and the build products that git hides. A line that spells out a file always counts.
    """
    if not any(line.startswith("!") for line in lines):
        return []
    ignoring = Patterns([line for line in lines if not line.startswith("!")])
    found, follows_open_rule = [], False
    for line in lines:
        if not line.startswith("!"):
            follows_open_rule |= not line.startswith("#") and line.rstrip("/ \t").endswith("*")
            continue
        text = line[1:].rstrip().removeprefix("/")
        path, is_glob = re.sub(r"\\(.)", r"\1", text), bool(_WILDCARD.search(text))
        # `!*.json` does not spell a path that `data/**` ignores, and yet is an exception to it.
        may_narrow = follows_open_rule and is_glob and _AT_ANY_DEPTH.fullmatch(line.rstrip())
        if not text.strip("*/") or may_narrow:
            continue
        if not (ignoring.ignores(path) or ignoring.ignores(f"{path}/")):
            found.append(Wish(line))
        elif not is_glob and not text.endswith("/"):
            found.append(Wish(f"!/{text}", is_one_file=True))
    return found


def escaped(path: str) -> str:
    """Spell a path so that a pattern matches nothing else."""
    return re.sub(r"[\\*?\[]| $", r"\\\g<0>", path)


def _for_pathspec(line: str) -> str:
    """Rewrite what git understands and pathspec does not."""
    line = _ESCAPE_OR_BRACKETS.sub(lambda found: _plain_brackets(found[0]), line)
    # Each further star of a row would multiply the time that a match takes.
    return re.sub(r"(?<!\\)\*{3,}", "**", line)


def _plain_brackets(text: str) -> str:
    """Spell out classes such as [:digit:]. Of a backward range such as z-a, git keeps the z."""
    if not text.startswith("["):
        return text
    start = 2 if text.startswith(("[!", "[^")) else 1
    members = re.sub(r"\[:([a-z]+):\]", lambda name: _CLASSES.get(name[1], ""), text[start:-1])
    members = re.sub(r"(.)-(.)", lambda span: span[0] if span[1] <= span[2] else span[1], members)
    return f"{text[:start]}{members}]"


def _longest_literal(pattern: str) -> str:
    before, bracket, rest = pattern.partition("[")
    outside_brackets = f"{before}*{rest.rpartition(']')[2]}" if bracket else pattern
    return max(re.split(r"[*?!/\\\s]", outside_brackets), key=len)
