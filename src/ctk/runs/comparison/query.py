"""Reads --where and --sort, and applies them to values."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar, get_args

from ctk.clusters.slurm import State
from ctk.common import units
from ctk.common.errors import UsageError, suggest

Item = TypeVar("Item")

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONDITION = re.compile(r"(.+?)(<=|>=|!=|==|=|<|>)(.*)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,100}")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d)?)?")
_SECOND_CONDITION = re.compile(r"(\s(and|or)\s|&&|\|\||,).*[<>=]", re.IGNORECASE)
_EXAMPLES = "'val.loss<0.3', 'state=failed' or 'name=lr-*'"


class Condition(NamedTuple):
    key: str
    comparison: str
    wanted: str

    @classmethod
    def parse(cls, text: str) -> Condition:
        if not (found := _CONDITION.fullmatch(text.strip())) or not found[3].strip():
            raise UsageError(
                f"--where '{text}' is not a comparison.",
                f"Write it like {_EXAMPLES}, in quotes, or else the shell takes < and > for files.",
            )
        key, comparison, wanted = (part.strip() for part in found.groups())
        if wanted[0] in "<>=" or (key != "arguments" and _SECOND_CONDITION.search(wanted)):
            raise UsageError(
                f"--where '{text}' is not one comparison.",
                "Give a --where for each, with one of =, !=, <, <=, > and >=.",
            )
        if len(wanted) > 1 and wanted[0] == wanted[-1] and wanted[0] in "'\"":
            wanted = wanted[1:-1]
        condition = cls(key, "=" if comparison == "==" else comparison, wanted)
        if key.lower() == "duration":
            return condition._replace(wanted=str(units.parse_seconds(wanted)))
        condition._check(text)
        return condition

    def holds(self, value: object) -> bool:
        """A missing value meets no condition."""
        if value is None:
            return False
        if self.comparison not in _ORDERS:
            return self._equals(value) == (self.comparison == "=")
        if self._is_about_time:
            return _ORDERS[self.comparison](str(value)[: len(self.wanted)], self.wanted)
        number = as_number(value)
        return number is not None and _ORDERS[self.comparison](number, as_number(self.wanted))

    @property
    def _is_about_time(self) -> bool:
        return self.key.lower() == "submitted"

    def _equals(self, value: object) -> bool:
        number, wanted = as_number(value), as_number(self.wanted)
        if number is not None and wanted is not None:
            return number == wanted or (_is_nan(number) and _is_nan(wanted))
        if isinstance(value, bool):
            return fnmatchcase(str(value).lower(), self.wanted.lower())
        text = _as_text(value)
        if self._is_about_time or self.key.lower() == "commit":
            return text.startswith(self.wanted) or fnmatchcase(text, self.wanted)
        return text == self.wanted or fnmatchcase(text, self.wanted)

    def _check(self, text: str) -> None:
        states = get_args(State)
        if self._is_about_time:
            if not _MOMENT.fullmatch(self.wanted):
                cause = f"--where '{text}': '{self.wanted}' is not a date."
                raise UsageError(cause, "Write it like 2026-03-01, or 2026-03-01 14:30.")
        elif self.comparison in _ORDERS:
            if as_number(self.wanted) is None:
                cause = f"--where '{text}': '{self.wanted}' is not a number."
                raise UsageError(cause, "Write it like 0.3 or 1e-4. Text is compared with =.")
        elif self.key.lower() == "state" and not any(map(self._equals, states)):
            raise UsageError(f"there is no state '{self.wanted}'.", suggest(self.wanted, states))


class Order(NamedTuple):
    key: str
    descends: bool

    @classmethod
    def parse(cls, text: str) -> Order:
        key = text.strip().removeprefix("-")
        if not key or key.startswith("-"):
            raise UsageError(
                f"--sort '{text}' names no column.",
                "Write it like --sort loss, or --sort -accuracy for the highest first.",
            )
        return cls(key, descends=text.strip().startswith("-"))

    def applied(self, items: Sequence[Item], value_of: Callable[[Item], object]) -> list[Item]:
        """Numbers come first, then text, then NaN and what is missing, in both directions."""
        numbers, texts, rest = [], [], []
        for item in items:
            value = value_of(item)
            number = as_number(value)
            if value is None or _is_nan(number):
                rest.append(item)
            elif number is None:
                texts.append((_as_text(value), item))
            else:
                numbers.append((number, item))
        numbers.sort(key=operator.itemgetter(0), reverse=self.descends)
        texts.sort(key=operator.itemgetter(0), reverse=self.descends)
        return [item for _, item in (*numbers, *texts)] + rest


def as_number(value: object) -> float | None:
    """Parameters are text, and so are NaN and Infinity among the metrics."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if _WHOLE_NUMBER.fullmatch(value) else float(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _is_nan(number: float | None) -> bool:
    return isinstance(number, float) and math.isnan(number)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
