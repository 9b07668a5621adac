"""Turns an imported source into a SIF in the store, on this machine."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctk.common import messages, stored, trees
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.common.target import this_architecture
from ctk.images import build_folder, store
from ctk.images.embedded import EMBEDDED_PATH, Embedded
from ctk.images.imported import entrypoint, layout, lint, rootfs
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.source import OciSource
from ctk.images.sif import packing

_LEAST_ROOM_BYTES = 500_000_000


def convert(source: OciSource | DefinitionFile, compression: str) -> Image:
    with build_folder.private(needed_bytes=_LEAST_ROOM_BYTES) as folder:
        tree, settings = folder / "rootfs", {}
        if isinstance(source, DefinitionFile):
            source.warn_about_surprises()
            text = source.text
            rootfs.from_definition(text, tree, context=source.context, label=source.label)
            start = entrypoint.from_runscript(_read_runscript(tree))
        else:
            text, settings = "", fetch_settings(source, folder / "layout")
            rootfs.from_layout(folder / "layout", tree)
            build_folder.remove(folder / "layout")
            start = entrypoint.from_settings(settings)
        lint.check(_files_to_lint(tree), settings)
        _record_start(start, settings, tree)
        with messages.step(f"Packing with {compression}"):
            sif, arch = folder / "image.sif", this_architecture()
            packing.pack(tree, sif, compression=compression, arch=arch, definition=text)
            return store.add(sif)


def fetch_settings(source: OciSource, folder: Path) -> dict[str, Any]:
    """Write the source's layout, and return Entrypoint, Env and so on."""
    source.fetch(folder)
    config, target = layout.read_config(folder), source.request.target
    if config.get("architecture") != layout.oci_architecture(target.arch):
        raise CtkError(
            f"{source.label} is built for {config.get('architecture')}, and "
            f"{target.name} runs {target.arch}.",
            f"Use an image made with --platform linux/{layout.oci_architecture(target.arch)}.",
        )
    return dict(config.get("config") or {})


def _read_runscript(tree: Path) -> str:
    return (tree / entrypoint.RUNSCRIPT.lstrip("/")).read_text(errors="replace")


def _files_to_lint(tree: Path) -> list[str]:
    folders = [tree / name for name in lint.FOLDERS if not (tree / name).is_symlink()]
    found = (Path(entry) for folder in folders for entry in trees.entries_under(folder))
    return [f"/{path.relative_to(tree)}" for path in found if path.is_symlink() or path.is_file()]


def _record_start(start: Embedded, settings: dict[str, Any], tree: Path) -> None:
    packing.add_mount_points(tree)
    behaviour = entrypoint.run_trial(start, tree, tree.parent)
    entrypoint.preserve(start, behaviour, settings, tree)
    stored.save(tree / EMBEDDED_PATH, start.model_copy(update={"wrapper": behaviour.wrapper}))
    (tree / EMBEDDED_PATH).chmod(0o644)
