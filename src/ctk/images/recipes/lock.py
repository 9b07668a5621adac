"""The lock: exactly what a recipe resolved to, for each kind of machine it was built for."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from ctk.common import paths, stored
from ctk.images import build_cache, digests


class PipPin(stored.Record):
    name: str
    version: str = ""  # a git checkout may have none
    hashes: list[str] = Field(default_factory=list)  # of the files that suit the image
    url: str | None = None  # for what is not from an index: a commit, an archive, a project's file
    needs_build: bool = False  # there is no wheel
    index: str | None = None  # a build on PyTorch's index, such as "cu126", or a mirror's address

    def requirement(self, project: Path) -> str:
        """Return the line that installs exactly this."""
        line = f"{self.name}=={self.version}"
        if self.url:
            is_in_project = self.url.startswith("./")
            line = f"{self.name} @ {project.as_uri() + self.url[1:] if is_in_project else self.url}"
        return " ".join([line, *(f"--hash={digest}" for digest in self.hashes)])


class CondaPin(stored.Record):
    name: str
    version: str
    build: str
    sha256: str

    @property
    def spec(self) -> str:
        """What asks conda for exactly this."""
        return f"{self.name} =={self.version} {self.build}"


class Variant(stored.Record):
    arch: str
    cuda: str | None = None  # None: the same packages serve every choice
    inputs: str  # a digest of what was asked for
    own_inputs: str | None = None  # a digest of the files that a setup.py may read
    base: str
    updated: str | None = None  # when --update last refreshed the system
    conda_specs: list[str] = Field(default_factory=list)
    conda: list[CondaPin] = Field(default_factory=list)
    pip: list[PipPin] = Field(default_factory=list)
    # The packages that are built beside the others, since they import torch or the like to build.
    # None in a lock from before ctk compiled a project's own extensions.
    built_last: list[str] | None = None
    apt_names: list[str] = Field(default_factory=list)
    apt: dict[str, str] = Field(default_factory=dict)  # not pinned: mirrors drop old versions


class Lock(stored.Record):
    variants: list[Variant] = Field(default_factory=list)

    def find(self, arch: str, cuda: str) -> Variant | None:
        return next(
            (
                variant
                for variant in self.variants
                if variant.arch == arch and variant.cuda in (None, cuda)
            ),
            None,
        )


def cached_path(identity: str) -> Path:
    """Return where the lock of a built-in or inferred recipe is kept."""
    return paths.cache_dir() / "pins" / f"{identity[:32]}.lock"


def read(path: Path) -> Lock:
    try:
        return stored.load(Lock, path)
    except FileNotFoundError:
        return Lock()


def remove_if_damaged(path: Path) -> None:
    try:
        read(path)
    except stored.Unreadable:  # such as after a merge conflict
        path.unlink()


def update(path: Path, variant: Variant) -> None:
    """Replace the variants that this one covers, and keep those for other machines."""
    with build_cache.lock(
        digests.of_data(str(path)), waiting_for=f"another ctk to write {path.name}"
    ):
        old = read(path)
        others = [
            other
            for other in old.variants
            if other.arch != variant.arch
            or (other.cuda and variant.cuda and other.cuda != variant.cuda)
        ]
        new = Lock(
            variants=sorted([*others, variant], key=lambda entry: (entry.arch, entry.cuda or ""))
        )
        if new != old:
            stored.save(path, new)
