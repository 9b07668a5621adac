"""Cached pieces of images. Each is made and compressed once, and shared by every project."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ctk.common import paths, trees
from ctk.common.files import FIXED_TIME
from ctk.images import build_cache, build_folder, digests
from ctk.images.recipes.plan import BUILDER_VERSION
from ctk.images.sif import squashfs, squashtools


@dataclass(frozen=True)
class Layer:
    file: Path

    @property
    def key(self) -> str:
        """Identifies the contents, whatever their compression."""
        return self.file.parent.name


@dataclass(frozen=True)
class Layers:
    compression: str
    arch: str
    scratch: Path

    def cached(self, label: str, inputs: object) -> Layer | None:
        file = self._file(label, inputs)
        return Layer(file) if _is_intact(file) else None

    def get(self, label: str, inputs: object, fill: Callable[[Path], None]) -> Layer:
        """Return the layer that `inputs` decide.

        If there is none, `fill` puts its files in a folder.
        """
        file = self._file(label, inputs)
        if _is_intact(file):
            return Layer(file)
        with build_cache.lock(file.parent.name, waiting_for=f"another build to pack {label}"):
            if not _is_intact(file):
                tree = self.new_folder()
                if other := next(filter(_is_intact, file.parent.glob("*.squashfs")), None):
                    squashtools.unpack(other, tree)
                else:
                    fill(tree)
                file.parent.mkdir(parents=True, exist_ok=True)
                self.pack(tree).file.replace(file)
        return Layer(file)

    def pack(self, tree: Path) -> Layer:
        """Pack a layer that is not cached, and delete the tree."""
        file = tree.with_suffix(".squashfs")
        squashtools.make(tree, file, self.compression, *squashfs.INPUT_OPTIONS)
        os.utime(file, (FIXED_TIME, FIXED_TIME))
        build_folder.remove(tree)
        return Layer(file)

    def unpacked(self, layer: Layer) -> Path:
        """Return the layer's files, kept for later builds. They must not be changed."""
        tree = layer.file.with_name("files")
        if not tree.exists():
            with build_cache.lock(f"{layer.key}.files", waiting_for="another build to unpack"):
                if not tree.exists():
                    os.utime(unpacked := self.stack([layer]))  # shows how old this copy is
                    unpacked.rename(tree)
        return tree

    def stack(self, layers: Iterable[Layer], tree: Path | None = None) -> Path:
        """Return a private tree with the files of these layers, which a step may change."""
        tree = tree or self.new_folder()
        for layer in layers:
            listing = squashtools.list_paths(layer.file, offset=0).split("\n")
            deleted = [path for path in listing if f"/{squashfs.WHITEOUT}" in path]
            for path in deleted:
                build_folder.remove(tree / path[1:].replace(squashfs.WHITEOUT, "", 1))
            squashtools.unpack(layer.file, tree)
            for path in deleted:
                (tree / path[1:]).unlink()
        return tree

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        folder.chmod(0o755)
        return folder

    def key(self, label: str, inputs: object) -> str:
        return f"{label}-{digests.of_data(BUILDER_VERSION, self.arch, inputs)[:24]}"

    def _file(self, label: str, inputs: object) -> Path:
        folder = paths.cache_dir() / "layers" / self.key(label, inputs)
        with suppress(FileNotFoundError):
            os.utime(folder)  # shows when a build last asked for it
        return folder / f"{self.compression}.squashfs"


def fix_times(tree: Path, *, newer_than: float | None = None) -> None:
    """Give files a fixed time, so that the same files make the same layer on any day.

    With `newer_than`, older files keep their times, and so do Python's sources, since the
    bytecode beside them holds those.
    """
    for path in (str(tree), *(entry.path for entry in trees.entries_under(tree))):
        is_source = path.endswith(".py") and not Path(path).is_dir()
        if not (newer_than and (is_source or os.lstat(path).st_mtime < newer_than)):
            os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)


def _is_intact(file: Path) -> bool:
    """Say whether a layer is as ctk wrote it. Any write would have changed its time."""
    return file.exists() and file.stat().st_mtime == FIXED_TIME and squashfs.is_whole(file)
