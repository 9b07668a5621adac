"""Tiny images with which to try an Apptainer. Their two programs need no library."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

from ctk.common import paths, stored
from ctk.common.errors import CtkError
from ctk.images import build_folder
from ctk.images.sif import packing

EXIT = "/exit"
# Asks for a file's birth time, as Java and `stat` do. A mount made by libfuse 3.18 never answers.
ASK_BIRTH_TIME = "/ask-birth-time"
# How much longer than EXIT it may take, before the mount counts as one that hangs.
SECONDS_TO_ANSWER = 5


_SYSTEM_FOLDERS = ("dev", "proc", "sys", "tmp", "var/tmp", "etc", "home", "root")


class _Cpu(NamedTuple):
    elf_machine: int
    exit: str  # the instructions for exit(0)
    statx: str  # and for statx(_, argv[0], 0, STATX_BTIME, room on the stack)


_CPUS = {
    "x86_64": _Cpu(
        62,
        "31ff b83c000000 0f05",
        "488b742408 31d2 41ba00080000 4881ec00020000 4989e0 b84c010000 0f05",
    ),
    "aarch64": _Cpu(
        183,
        "000080d2 a80b80d2 010000d4",
        "e10740f9 020080d2 030081d2 ff0308d1 e4030091 682480d2 010000d4",
    ),
    "ppc64le": _Cpu(
        21,
        "01000038 00006038 02000044",
        "080081e8 0000a038 0008c038 00fee138 7f010038 02000044",
    ),
}


def images(arch: str) -> dict[str, Path]:
    """Return one image for each compression."""
    found = {name: folder() / f"{arch}-{name}-2.sif" for name in packing.COMPRESSIONS}
    if not all(path.exists() for path in found.values()):
        with build_folder.private() as scratch:
            rootfs = write_tree(scratch / "rootfs", arch)
            for name, path in found.items():
                with stored.replacing(path) as partial:
                    packing.pack(rootfs, partial, compression=name, arch=arch)
    return found


def folder() -> Path:
    return paths.cache_dir() / "probes"


def write_tree(rootfs: Path, arch: str) -> Path:
    """Write the images' files. Unlike packing them, this works on any machine."""
    if arch not in _CPUS:
        raise CtkError(f"ctk does not support the CPU architecture {arch}.")
    for name in (*_SYSTEM_FOLDERS, ".singularity.d/env"):
        (rootfs / name).mkdir(parents=True)
    for name in ("passwd", "group", "hosts", "resolv.conf", "localtime"):
        (rootfs / "etc" / name).touch()
    cpu = _CPUS[arch]
    for path, instructions in {EXIT: cpu.exit, ASK_BIRTH_TIME: cpu.statx + cpu.exit}.items():
        # The padding makes sure that the program's block is stored compressed.
        program = _static_program(cpu.elf_machine, instructions) + b"ctk " * 1000
        (rootfs / path[1:]).write_bytes(program)
    for file in (rootfs, *rootfs.rglob("*")):
        file.chmod(0o755)
    return rootfs


def _static_program(machine: int, instructions: str) -> bytes:
    """Make a minimal 64-bit little-endian ELF executable: one header, one segment, the code."""
    code, address = bytes.fromhex(instructions), 0x10000000
    header, segment = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
    size = header.size + segment.size + len(code)
    entry = address + header.size + segment.size
    abi_flags = 2 if machine == _CPUS["ppc64le"].elf_machine else 0
    layout = (header.size, 0, abi_flags, header.size, segment.size, 1, 0, 0, 0)
    return (
        header.pack(b"\x7fELF\x02\x01\x01", 2, machine, 1, entry, *layout)
        + segment.pack(1, 5, 0, address, address, size, size, 0x10000)
        + code
    )
