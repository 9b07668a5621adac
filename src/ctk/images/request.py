"""What the caller wants built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ctk.common.project import Project
from ctk.common.target import Target


@dataclass(frozen=True)
class Request:
    source: str | None  # None: ctk.toml's [image], else what the project's files imply
    project: Project
    target: Target = field(default_factory=Target)
    name: str | None = None
    compression: str = "auto"
    locked: bool = False
    update: bool = False
    script: Path | None = None  # read for PEP 723 metadata and imports when inferring
    service_script: Path | None = None  # its imports count too
    extra_pip: tuple[str, ...] = ()
    build_args: Mapping[str, str] = field(default_factory=dict)
    stage: str | None = None
    context: Path | None = None
    # What the user asks for stays. What a run makes by itself may be dropped once it is superseded.
    asked_by: Literal["user", "run", "rerun"] = "user"
