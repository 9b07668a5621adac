"""Turns a foreign source into a SIF in the store, on this machine."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctk.common import messages, stored
from ctk.common.errors import CtkError
from ctk.common.target import this_architecture
from ctk.images import packing, store, workspace
from ctk.images.foreign import entrypoint, layout, lint, sandbox
from ctk.images.foreign.definition_file import DefinitionFile
from ctk.images.foreign.source import OciSource
from ctk.images.image import EMBEDDED_PATH, Embedded, Image

_LEAST_ROOM_BYTES = 500_000_000


def convert(source: OciSource | DefinitionFile, compression: str) -> Image:
    with workspace.private(needed_bytes=_LEAST_ROOM_BYTES) as folder:
        rootfs, settings = folder / "rootfs", {}
        if isinstance(source, DefinitionFile):
            source.warn_about_surprises()
            text = source.text
            sandbox.from_definition(text, rootfs, context=source.context, label=source.label)
            start = entrypoint.from_runscript(_read_runscript(rootfs))
        else:
            text, settings = "", fetch_settings(source, folder / "layout")
            sandbox.from_layout(folder / "layout", rootfs)
            workspace.remove(folder / "layout")
            start = entrypoint.from_settings(settings)
        lint.check(_files_to_lint(rootfs), settings)
        _record_start(start, settings, rootfs)
        with messages.step(f"Packing with {compression}"):
            sif, arch = folder / "image.sif", this_architecture()
            packing.pack(rootfs, sif, compression=compression, arch=arch, definition=text)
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


def _read_runscript(rootfs: Path) -> str:
    return (rootfs / entrypoint.RUNSCRIPT.lstrip("/")).read_text(errors="replace")


def _files_to_lint(rootfs: Path) -> list[str]:
    folders = [rootfs / name for name in lint.FOLDERS if not (rootfs / name).is_symlink()]
    found = (path for folder in folders for path in folder.rglob("*"))
    return [f"/{path.relative_to(rootfs)}" for path in found if path.is_symlink() or path.is_file()]


def _record_start(start: Embedded, settings: dict[str, Any], rootfs: Path) -> None:
    packing.add_mount_points(rootfs)
    verdict = entrypoint.try_out(start, rootfs, rootfs.parent)
    entrypoint.preserve(start, verdict, settings, rootfs)
    stored.save(rootfs / EMBEDDED_PATH, start.model_copy(update={"wrapper": verdict.wrapper}))
    (rootfs / EMBEDDED_PATH).chmod(0o644)
