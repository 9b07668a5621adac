"""The Python and conda packages that a project asks for, whichever files they came from."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/@\s]+@")


@dataclass
class Requirements:
    root: Path  # the project, which jobs see at /workspace
    pip: list[str] = field(default_factory=list)  # PEP 508 text, or a bare URL
    constraints: list[str] = field(default_factory=list)
    hashes: dict[str, list[str]] = field(default_factory=dict)  # from --hash, by package
    options: list[str] = field(default_factory=list)  # for uv, such as --extra-index-url=URL
    uv_locks: list[Path] = field(default_factory=list)
    own_code: dict[Path, str] = field(default_factory=dict)  # packages' folders, with "[extras]"
    # Those of `own_code` whose dependencies a lock has listed already.
    locked_code: list[Path] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)  # the optional dependencies that were chosen
    groups: list[str] = field(default_factory=list)
    contents: list[object] = field(default_factory=list)  # what matters in the files named above
    mentioned: set[str] = field(default_factory=set)  # names of the packages asked for directly
    conda: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    python: str | None = None  # a version or a range
    notes: list[str] = field(default_factory=list)  # to tell the user, if there is a build
    copied_to: Path | None = None  # on a cluster, stands for the root folder of the user's machine
    files_read: int = 0
    lines_read: int = 0
    entries_read: int = 0
    characters_read: int = 0  # of those entries, without their hashes

    @property
    def wants_pip(self) -> bool:
        return bool(self.pip or self.uv_locks or self.own_code)

    def portable(self) -> object:
        """Return all that decides the packages, in words that are the same in every checkout."""
        texts = [
            list(map(self._portable_text, group))
            for group in (self.pip, self.constraints, self.options)
        ]
        own_code = {
            str(path.relative_to(self.root)): extras for path, extras in self.own_code.items()
        }
        return [texts, self.hashes, own_code, self.contents, self.conda, self.channels]

    def _portable_text(self, text: str) -> str:
        text = without_credentials(text).replace(self.root.as_uri(), ".")
        return text.replace(self.copied_to.as_uri(), "file://") if self.copied_to else text


def name_of(requirement: str) -> str:
    """Return the canonical name of the package, or '' for a bare URL."""
    # Only the name is checked: uv takes versions that `packaging` refuses, such as torch>=1.9.*.
    name = re.split(r"[\s\[(<>=!~;@]", requirement.strip(), maxsplit=1)[0]
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName:
        return ""


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)
