"""The Python and conda packages that a project asks for, whichever files they came from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from packaging.utils import InvalidName, canonicalize_name

from ctk.common import stored

# What a CUDA build of torch brings along. Locks pin them, and another build needs others.
CUDA_LIBRARIES = re.compile(r"nvidia-(?!ml-py|dali).*|cuda-(bindings|toolkit|pathfinder)|triton")
_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/@\s]+@")
_EXTRAS = re.compile(r"[\w.\s-]*\[([^\]]*)")
_MOST_REMEMBERED = 4096  # following a lock asks for the same names many times


class CondaChanges(stored.Record):
    """What fits a conda file to conda-forge."""

    file: str = ""
    specs: dict[str, str] = {}  # what each spec becomes; '' leaves it out
    for_gpus: dict[str, str] = {}  # what it becomes instead, in an image for GPUs
    channels: list[str] = []  # to leave out
    pip: list[str] = []
    words: str = ""  # for the user


@dataclass
class Requirements:
    root: Path  # the project, which jobs see at /workspace
    arch: str = "x86_64"  # of the image
    pip: list[str] = field(default_factory=list)  # PEP 508 text, or a bare URL
    constraints: list[str] = field(default_factory=list)
    hashes: dict[str, list[str]] = field(default_factory=dict)  # from --hash, by package
    options: list[str] = field(default_factory=list)  # for uv, such as --extra-index-url=URL
    uv_locks: list[Path] = field(default_factory=list)
    own_code: dict[Path, str] = field(default_factory=dict)  # packages' folders, with "[extras]"
    # Those of `own_code` whose dependencies a lock has listed already.
    locked_code: list[Path] = field(default_factory=list)
    # Packages that only unchosen extras and groups need, by their path from the root.
    unused_code: dict[str, str] = field(default_factory=dict)
    extras: list[str] = field(default_factory=list)  # the optional dependencies that were chosen
    groups: list[str] = field(default_factory=list)
    offered: set[tuple[str, str]] = field(default_factory=set)  # such as ("extras", "train")
    contents: list[object] = field(default_factory=list)  # what matters in the files named above
    mentioned: set[str] = field(default_factory=set)  # names of the packages asked for directly
    pinned: set[str] = field(default_factory=set)  # those that may not have their latest version
    conda: list[str] = field(default_factory=list)
    # Those of `conda` that were chosen on other channels or machines, so conda-forge may lack them.
    loose_conda: list[str] = field(default_factory=list)
    spare_conda: list[str] = field(default_factory=list)  # names that the image can do without
    conda_changes: list[CondaChanges] = field(default_factory=list)  # that are still to be made
    channels: list[str] = field(default_factory=list)
    python: str | None = None  # a version or a range
    notes: list[str] = field(default_factory=list)  # to tell the user, if there is a build
    copied_to: Path | None = None  # on a cluster, stands for the root folder of the user's machine
    files_named: list[str] = field(default_factory=list)  # by the recipe, from the root
    # As ctk did before it read Poetry's tables and setup.cfg. A lock may be from that time.
    leaves_tools_to_the_build: bool = False
    files_read: int = 0
    lines_read: int = 0
    entries_read: int = 0
    characters_read: int = 0  # of those entries, without their hashes

    @property
    def wants_pip(self) -> bool:
        return bool(self.pip or self.uv_locks or self.own_code)

    def chosen(self, key: Literal["extras", "groups"], names: Iterable[str]) -> list[str]:
        """Record that a file offers these extras or groups, and return those that were chosen."""
        offered = set(names)
        self.offered |= {(key, name) for name in offered}
        asked = map(canonicalize_name, self.extras if key == "extras" else self.groups)
        return sorted(offered.intersection(asked))

    def mention(self, requirement: str) -> None:
        self.mentioned.add(name_of(requirement))
        if re.search(r"==|<|~=|@", requirement.partition(";")[0]):
            self.pinned.add(name_of(requirement))

    def warn(self, text: str) -> None:
        self.notes.append(f"warning: {text}")

    def relative(self, path: Path) -> str:
        """Return a path from the root, also for one outside it."""
        return os.path.relpath(path, self.root)

    def portable(self) -> object:
        """Return all that decides the packages, in words that are the same in every checkout."""
        texts = [
            list(map(self._portable_text, group))
            for group in (self.pip, self.constraints, self.options)
        ]
        own_code = {self.relative(path): extras for path, extras in self.own_code.items()}
        own_code = self.unused_code | own_code  # released locks count both
        return [texts, self.hashes, own_code, self.contents, self.conda, self.channels]

    def _portable_text(self, text: str) -> str:
        text = without_credentials(text).replace(self.root.as_uri(), ".")
        return text.replace(self.copied_to.as_uri(), "file://") if self.copied_to else text


@lru_cache(maxsize=_MOST_REMEMBERED)
def name_of(requirement: str) -> str:
    """Return the canonical name of the package, or '' for a bare URL."""
    # Only the name is checked: uv takes versions that `packaging` refuses, such as torch>=1.9.*.
    name = re.split(r"[\s\[(<>=!~;@]", requirement.strip(), maxsplit=1)[0]
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName:
        return ""


def extras_in(requirement: str) -> set[str]:
    """Return the canonical names of the extras in `name[a,b]>=1`, or in `[a,b]`."""
    found = _EXTRAS.match(requirement)
    return set(map(canonicalize_name, re.findall(r"[\w.-]+", found[1]))) if found else set()


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)
