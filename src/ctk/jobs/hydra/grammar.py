"""Hydra's command line: its options, its overrides, and the values that those take."""

from __future__ import annotations

import itertools
import re
from decimal import Decimal
from typing import NamedTuple

from ctk.clusters import slurm

MULTIRUN = ("-m", "--multirun")
CONFIG_PATH, CONFIG_NAME = ("-cp", "--config-path"), ("-cn", "--config-name")
CONFIG_DIR = ("-cd", "--config-dir")
OPTIONS_WITH_VALUE = (*CONFIG_PATH, *CONFIG_NAME, *CONFIG_DIR, "--cfg", "--package", "--info")

_OVERRIDE = re.compile(r"(\+{0,2}|~)([\w$][\w./@$-]*)(?:=(.*))?", re.DOTALL)
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_INTERPOLATION = r"\$\{[^}]+\}"
_UNQUOTED = rf"(?:{_INTERPOLATION}|\\[\\()\[\]{{}}:=, \t]|[\w/+.$%*@?|: \t\\-])"
_PRIMITIVE = re.compile(rf"{_QUOTED}|(?!\s)(?=({_UNQUOTED}+))\1(?<!\s)", re.DOTALL | re.ASCII)
# A quote only counts at the start of an element: elsewhere it may be an apostrophe.
_TOKEN = re.compile(rf"(?<![^\s,:=(\[{{]){_QUOTED}|{_INTERPOLATION}|\\.|.", re.DOTALL)
_CONTAINER = re.compile(r"\[(.*)\]|\{(.*)\}|(?:int|float|str|bool|json_str)\((.+)\)")
_ENTRY = re.compile(r"[\w/+.$%*@?| -]+:\s*(.*)", re.ASCII)
_DEEPEST = 20
_SWEEP_FUNCTION = re.compile(r"(?:\w+\()*(choice|range|glob|interval|sort|shuffle|tag)\(.*\)")


class Override(NamedTuple):
    prefix: str  # "+", "++", "~" or none
    key: str
    value: str | None

    @classmethod
    def parse(cls, word: str) -> Override | None:
        found = _OVERRIDE.fullmatch(word)
        return cls(*found.groups()) if found and (found[1] == "~" or "=" in word) else None

    @property
    def is_sweep(self) -> bool:
        return bool(self.value and values_of(self.value) != [self.value.strip()])

    def __str__(self) -> str:
        return self.prefix + self.key + ("" if self.value is None else f"={self.value}")


def as_value(text: str) -> str:
    """Leave a number, a list or any other value of Hydra's as it is. Quote what it cannot read."""
    if _is_element(text):
        return text
    # Hydra takes a backslash for an escape only where it leads up to a quote.
    escaped = re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + (found[2] and "\\'"), text)
    return f"'{escaped}'"


def values_of(text: str) -> list[str] | None:
    """List the values that `a,b`, `choice(a,b)` or `range(0,3)` sweeps over, or the only one.

    The result is None for a sweep whose values only Hydra knows, such as `glob(*)`.
    """
    values = split(text)
    if len(values) > 1 or not _SWEEP_FUNCTION.fullmatch(text):
        return values
    function, _, arguments = text[:-1].partition("(")
    if function == "choice":
        return split(arguments)
    return _range(split(arguments)) if function == "range" else None


def split(text: str) -> list[str]:
    """Split at the commas that are outside of brackets and quotes."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in (text.split(",") if depth > 0 else values)]


def _is_element(text: str, depth: int = 0) -> bool:
    """Whether Hydra reads this as one value. It may be a list, a dictionary or `int(3.0)`."""
    if _PRIMITIVE.fullmatch(text):
        return True
    container = _CONTAINER.fullmatch(text)
    if not container or depth > _DEEPEST:
        return False
    inner = container[container.lastindex or 0].strip()
    items = split(inner) if inner else []
    if text.startswith("{"):
        items = [entry[1] if (entry := _ENTRY.fullmatch(item)) else "" for item in items]
    return all(_is_element(item, depth + 1) for item in items)


def _range(arguments: list[str]) -> list[str] | None:
    given = {}
    names = ("stop",) if len(arguments) == 1 else ("start", "stop", "step")
    for by_position, argument in itertools.zip_longest(names, arguments, fillvalue=""):
        name, _, number = argument.rpartition("=")
        if argument:
            given[name.strip() or by_position] = number
    try:
        start, stop, step = (
            Decimal(given.pop(name, default))
            for name, default in (("start", "0"), ("stop", ""), ("step", "1"))
        )
        count = (stop - start) / step
        if given or not 0 < count <= slurm.MAX_ARRAY_TASKS:
            return None
    except ArithmeticError:
        return None
    numbers = (start + index * step for index in range(int(count) + 1) if index < count)
    are_whole = all(re.fullmatch(r"([a-z]+\s*=)?[\s\d_+-]+", each) for each in arguments)
    return [str(int(number) if are_whole else float(number)) for number in numbers]
