"""Turns a root filesystem into a SIF, and back."""

from __future__ import annotations

from pathlib import Path

from ctk.images import build_folder
from ctk.images.sif import header, squashtools

COMPRESSIONS = ("zstd", "lz4", "gzip")  # best first
MOUNT_POINTS = ("workspace", "outputs", "data", ".ctk")


def pack(rootfs: Path, output: Path, *, compression: str, arch: str, definition: str = "") -> None:
    """Write a flat SIF. File times are kept, since Python's bytecode depends on them."""
    add_mount_points(rootfs)
    squashtools.make(
        rootfs, output, compression, "-root-mode", "755", "-offset", str(header.FILESYSTEM_OFFSET)
    )
    text = definition.encode(errors="replace")
    size = output.stat().st_size - header.FILESYSTEM_OFFSET
    with output.open("r+b") as file:
        file.write(header.make(arch=arch, filesystem_bytes=size, definition=text))
        file.seek(header.FILESYSTEM_OFFSET + size)
        file.write(text)


def unpack(image: Path, rootfs: Path) -> None:
    squashtools.unpack(image, rootfs, offset=header.read(image).offset)
    build_folder.make_writable(rootfs)


def repack(image: Path, output: Path, *, compression: str) -> None:
    """Write the same files with another compression."""
    contents = header.read(image)
    definition = contents.definition.decode(errors="replace")
    with build_folder.private(needed_bytes=4 * image.stat().st_size) as folder:
        rootfs = folder / "rootfs"
        unpack(image, rootfs)
        pack(rootfs, output, compression=compression, arch=contents.arch, definition=definition)


def add_mount_points(rootfs: Path) -> None:
    """Make the folders that jobs mount over. Else they need an overlay, which sites turn off."""
    for name in MOUNT_POINTS:
        if not (rootfs / name).is_symlink() and not (rootfs / name).exists():
            (rootfs / name).mkdir()
            (rootfs / name).chmod(0o755)
