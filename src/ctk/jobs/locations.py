"""Where a dataset or a bound path is.

As text, a location reads back as itself relative to `/`. Run records store it that way.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError

UPLOAD_PREFIX = "local:"
RUN_PREFIX = "run:"


@dataclass(frozen=True)
class OnCluster:
    """A path where the job runs. It may start with `~` or a $VARIABLE, which are expanded there."""

    path: str

    def anchored(self, base: Path) -> OnCluster:
        return self

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True)
class OnThisMachine:
    """What a relative path means. A job can use it only if it runs on this machine's files."""

    path: Path

    def anchored(self, base: Path) -> OnThisMachine:
        return OnThisMachine(Path(os.path.normpath(userfiles.checked_path(base / self.path))))

    def __str__(self) -> str:
        return f".{self.path}" if self.path.is_absolute() else str(self.path)


@dataclass(frozen=True)
class ToUpload:
    """A path on this machine that ctk copies to the cluster."""

    path: Path

    def anchored(self, base: Path) -> ToUpload:
        return ToUpload(Path(os.path.normpath(userfiles.locate(self.path, base))))

    def __str__(self) -> str:
        return f"{UPLOAD_PREFIX}{self.path}"


@dataclass(frozen=True)
class RunOutputs:
    """The outputs of another run, or a part of them."""

    run: str  # as the user named it
    part: str

    def anchored(self, base: Path) -> RunOutputs:
        return self

    def __str__(self) -> str:
        return f"{RUN_PREFIX}{self.run}/{self.part}".removesuffix("/")


Location = OnCluster | OnThisMachine | ToUpload


@dataclass(frozen=True)
class Writable:
    """SOURCE:rw, which asks for a staged copy that the job may change."""

    location: Location | RunOutputs | None

    def anchored(self, base: Path) -> Writable:
        return Writable(self.location and self.location.anchored(base))

    def __str__(self) -> str:
        return f"{self.location or ''}:rw"


@dataclass(frozen=True)
class Bind:
    source: Location
    destination: str | None  # None: the same path as outside
    mode: str | None

    def anchored(self, base: Path) -> Bind:
        return replace(self, source=self.source.anchored(base))

    def __str__(self) -> str:
        return ":".join(filter(None, [str(self.source), self.destination, self.mode]))


def parse_location(text: str) -> Location:
    if text.startswith(UPLOAD_PREFIX):
        return ToUpload(Path(text.removeprefix(UPLOAD_PREFIX)))
    return OnCluster(text) if text.startswith(("/", "~", "$")) else OnThisMachine(Path(text))


def parse_source(text: str) -> Location | RunOutputs | Writable | None:
    """Read a dataset's [SOURCE][:ro|:rw]. With no SOURCE, it is one of ctk.toml's [datasets]."""
    path = re.sub(r":r[ow]\Z", "", text)
    parse = _parse_run_outputs if path.startswith(RUN_PREFIX) else parse_location
    location = parse(path) if path else None
    return Writable(location) if text.endswith(":rw") else location


def _parse_run_outputs(text: str) -> RunOutputs:
    run, _, part = text.removeprefix(RUN_PREFIX).partition("/")
    if not run.strip() or not text.isprintable():
        raise UsageError(f"{text!r} names no run's outputs.", "Write run:RUN or run:RUN/PATH.")
    return RunOutputs(run.strip(), part.strip("/"))


def parse_bind(text: str) -> Bind:
    """Read SRC[:DST[:MODE]], or SRC:MODE. A colon in SRC is fine, since DST starts with a slash."""
    match = re.fullmatch(r"(.+?)(?::(/[^:]*))?(?::(ro|rw))?", text, re.DOTALL)
    if not match:
        raise UsageError(f"--bind takes SRC[:DST[:ro|rw]], not '{text}'.")
    if text.startswith(UPLOAD_PREFIX):
        raise UsageError(f"--bind does not upload, so it cannot take '{text}'.", "Use --data.")
    if text.startswith(RUN_PREFIX):
        raise UsageError(f"--bind takes only paths, so it cannot take '{text}'.", "Use --data.")
    return Bind(parse_location(match[1]), match[2], match[3])
