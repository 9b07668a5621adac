"""The types of the run options. Each takes what a flag, ctk.toml or Python may give for it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, ValidationInfo

from ctk.common.fields import Text
from ctk.common.pairs import parse_pairs
from ctk.jobs.locations import Bind, Location, RunOutputs, Writable, parse_bind, parse_source

_MAX_WORDS = 1000


def _as_list(value: object) -> object:
    items = [value] if isinstance(value, str | Path) else value
    return list(map(_as_text, items)) if isinstance(items, list | tuple) else items


def _as_runs(value: object) -> object:
    """Python may give a run itself. Null, or a shell variable that is empty, means no run."""
    runs = value if isinstance(value, list | tuple) else [value]
    return [getattr(run, "id", run) for run in runs if run]


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


def _as_pairs(value: object, info: ValidationInfo) -> object:
    if isinstance(words := _as_list(value), list):
        return parse_pairs(map(str, words), option=f"--{info.field_name}")
    return value


def _as_named_paths(value: object) -> object:
    if isinstance(words := _as_list(value), list):
        pairs = (re.split(r"=|(?=:r[ow]\Z)|\Z", str(word), maxsplit=1) for word in words)
        return dict(pairs)
    return value


def _as_source(value: object) -> Location | RunOutputs | Writable | None:
    return parse_source(_require_text(value))


def _as_bind(value: object) -> Bind:
    return parse_bind(_require_text(value))


def _require_text(value: object) -> str:
    if not isinstance(value, str | Path):
        raise ValueError(f"write a path, not {value!r}")
    return str(value)


def _as_sweep_values(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if isinstance(value, list) and any(isinstance(item, float | bool) for item in value):
        raise ValueError('write the values as strings, such as "1e-4", so that they stay as typed')
    return value


_AS_TEXT = PlainSerializer(lambda value: str(value or ""), return_type=str)
_Source = Annotated[Location | RunOutputs | Writable | None, PlainValidator(_as_source), _AS_TEXT]
_SweepValues = Annotated[list[Text], BeforeValidator(_as_sweep_values), Field(min_length=1)]

Words = Annotated[list[str], Field(max_length=_MAX_WORDS), BeforeValidator(_as_list)]
Runs = Annotated[list[Text], Field(max_length=_MAX_WORDS), BeforeValidator(_as_runs)]
PathText = Annotated[str, BeforeValidator(_as_text)]
Variables = Annotated[dict[str, Text], BeforeValidator(_as_pairs)]
Sweep = Annotated[dict[str, _SweepValues], BeforeValidator(_as_pairs)]
Binds = Annotated[
    list[Annotated[Bind, PlainValidator(_as_bind), _AS_TEXT]], BeforeValidator(_as_list)
]
# A name with no location is one of ctk.toml's [datasets].
Datasets = Annotated[dict[PathText, _Source], BeforeValidator(_as_named_paths)]
