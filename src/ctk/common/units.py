"""Durations and memory sizes, in Slurm's spellings and in everyday ones."""

from __future__ import annotations

import math
import re
from fractions import Fraction

from ctk.common.errors import UsageError

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,6})?"
_UNIT = r"d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_AMOUNT = re.compile(rf"({_NUMBER})\s*({_UNIT})\s*")
_MAX_AMOUNTS = 10
_SLURM_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_MEMORY = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b)?)?")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_KILOBYTES = {"k": 1, "m": 1024, "g": 1024**2, "t": 1024**3}


def parse_seconds(text: str) -> int:
    """Parse '90m', '1h30m', '2d', or Slurm's forms, in which a bare number is minutes."""
    spelling = text.strip().lower()
    if match := _SLURM_TIME.fullmatch(spelling):
        parts = match[2].split(":")
        units = "hms" if match[1] or len(parts) == 3 else "ms"
        amounts = [(match[1] or "0", "d"), *zip(parts, units, strict=False)]
    elif re.fullmatch(f"(?:{_AMOUNT.pattern}){{1,{_MAX_AMOUNTS}}}", spelling):
        amounts = _AMOUNT.findall(spelling)
    else:
        raise UsageError(
            f"'{text}' is not a duration.",
            "Write it like 90m, 3h, 2d or 1-12:00:00.",
        )
    return math.ceil(sum(Fraction(number) * _SECONDS[unit[0]] for number, unit in amounts))


def slurm_time(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest % 3600 // 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def duration(seconds: int) -> str:
    """Write seconds for people, as in '1d12h' or '45s'. `parse_seconds` accepts the result."""
    parts = []
    for unit, length in _SECONDS.items():
        count, seconds = divmod(seconds, length)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def parse_megabytes(text: str) -> int:
    """Parse '32G', '32GB' or '1.5t'. As in Slurm, units are binary, and the default is MB."""
    match = _MEMORY.fullmatch(text.strip().lower())
    if not match:
        raise UsageError(f"'{text}' is not an amount of memory.", "Write it like 32G or 500M.")
    return math.ceil(Fraction(match[1]) * _KILOBYTES[match[2] or "m"] / 1024)


def slurm_memory(megabytes: int) -> str:
    return f"{megabytes // 1024}G" if megabytes and megabytes % 1024 == 0 else f"{megabytes}M"
