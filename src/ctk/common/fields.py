"""Types for the values in settings files. Each is checked, and kept as the user spelled it."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from ctk.common import units


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _checked_duration(text: str) -> str:
    units.parse_seconds(text)
    return text


def _checked_memory(text: str) -> str:
    units.parse_megabytes(text)
    return text


Text = Annotated[str, BeforeValidator(_number_as_text)]
Duration = Annotated[Text, AfterValidator(_checked_duration)]
Memory = Annotated[Text, AfterValidator(_checked_memory)]
