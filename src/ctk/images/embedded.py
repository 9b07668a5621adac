"""The record that ctk writes into each image that it builds."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from ctk.common import stored

EMBEDDED_PATH = ".singularity.d/ctk.json"


class Embedded(stored.Record):
    """What an image says about itself at EMBEDDED_PATH: the facts that its files do not show."""

    recipe: dict[str, Any] | None = None
    entrypoint: list[str] = Field(default_factory=list)
    cmd: list[str] = Field(default_factory=list)
    workdir: str | None = None
    wrapper: list[str] = Field(default_factory=list)
