"""What ctk needs from a program that builds Dockerfiles."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ctk.common import process
from ctk.common.errors import CtkError


@dataclass(frozen=True)
class DefinitionBase:
    """The header of a definition file whose base an engine builds, and the steps around that."""

    bootstrap: str
    origin: str
    before_build: Sequence[process.Command] = ()
    after_build: Sequence[process.Command] = ()


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def environ(self) -> dict[str, str]: ...

    def build_command(self, *, ignore: Path | None, pull: bool) -> list[str]:
        """Return the start of the command. All engines spell the remaining options alike."""

    def image_id(self, tag: str) -> str: ...

    def export(self, image: str, folder: Path) -> None:
        """Write an image, named by its id or a tag, as an OCI layout with uncompressed layers."""

    def definition_base(self, tag: str, archive: Path) -> DefinitionBase:
        """Return how a definition file gets the image that is built in its %pre."""


def on_path(name: str) -> str:
    if program := shutil.which(name):
        return program
    raise CtkError("not installed.")
