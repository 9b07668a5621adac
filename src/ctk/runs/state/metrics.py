"""Reads the metrics.json that a job wrote, which may hold anything."""

from __future__ import annotations

import json
import math
from typing import Any

_MAX_BYTES = 100_000  # status.sh sends one more
_MAX_DEPTH = 20


class Unusable(Exception):
    """The message says what is wrong with the file."""


def parse(content: bytes) -> dict[str, Any]:
    if len(content) > _MAX_BYTES:
        raise Unusable(f"metrics.json is larger than {_MAX_BYTES // 1000} kB")
    try:
        text = content.decode(json.detect_encoding(content), errors="replace")
        # JSON has no NaN, which is just what a diverged loss is.
        found = json.loads(text, parse_constant=str, parse_float=_finite)
    except (ValueError, RecursionError):
        raise Unusable("metrics.json is not valid JSON") from None
    if not isinstance(found, dict):
        raise Unusable("metrics.json is not a JSON object")
    return dict(_storable(found, depth=0))


def flatten(metrics: dict[str, Any]) -> dict[str, Any]:
    """Give nested values dotted names: {"val": {"loss": 1}} becomes {"val.loss": 1}."""
    flat: dict[str, Any] = {}
    for key, value in metrics.items():
        if isinstance(value, dict) and value:
            items = [(f"{key}.{name}", item) for name, item in flatten(value).items()]
        else:
            items = [(key, value)]
        for name, item in items:
            unique, count = name, 1
            while unique in flat:  # the file has both "val.loss" and "loss" in "val"
                count += 1
                unique = f"{name}#{count}"
            flat[unique] = item
    return flat


def _storable(value: Any, depth: int) -> Any:
    """Replace halves of surrogate pairs, which JSON can spell but UTF-8 cannot."""
    if depth > _MAX_DEPTH:
        raise Unusable(f"metrics.json is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {_storable(key, depth): _storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _finite(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text
