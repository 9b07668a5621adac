"""The header of a SIF file: enough of the format to find a filesystem and to wrap one.

`apptainer sif add` would copy the filesystem once more, and stamp it with the time and a random id.
"""

from __future__ import annotations

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ctk.common.errors import CtkError, UsageError

FILESYSTEM_OFFSET = 32768

# launch line, magic, version, arch, id, created, modified, free and total descriptors,
# then the offset and size of the descriptors and of the data
_HEADER = struct.Struct("<32s10s3s3s16s8q")
# type, used, id, group, link, offset, size, padded size, created, modified, uid, gid, name, extra
_DESCRIPTOR = struct.Struct("<i?3I7q128s384s")
_PARTITION_EXTRA = struct.Struct("<ii3s")  # filesystem, role, arch
_LAUNCH_LINE = b"#!/usr/bin/env run-singularity\n"
_MAGIC = b"SIF_MAGIC\0"
_DESCRIPTORS_OFFSET, _DESCRIPTOR_COUNT = 4096, 48  # the spare ones let `apptainer sign` work
_DEFINITION, _PARTITION = 0x4001, 0x4004
_SQUASHFS, _PRIMARY_SYSTEM = 1, 2
_FIRST_GROUP = 0xF0000001
_ARCH_CODES = {
    "i686": b"01\0",
    "x86_64": b"02\0",
    "armv7l": b"03\0",
    "aarch64": b"04\0",
    "ppc64": b"05\0",
    "ppc64le": b"06\0",
    "s390x": b"11\0",
    "riscv64": b"12\0",
}
_COMPRESSIONS = {1: "gzip", 2: "lzma", 3: "lzo", 4: "xz", 5: "lz4", 6: "zstd"}


@dataclass(frozen=True)
class Contents:
    arch: str
    offset: int  # of the root filesystem
    compression: str
    definition: bytes
    oci_config: bytes  # JSON, where Apptainer converted a Docker image


def make(*, arch: str, filesystem_bytes: int, definition: bytes) -> bytes:
    """Return what precedes the filesystem. The definition file follows the filesystem.

    It depends only on their sizes, so that similar images can begin with the same bytes.
    """
    code = _ARCH_CODES[arch]
    extra = _PARTITION_EXTRA.pack(_SQUASHFS, _PRIMARY_SYSTEM, code)
    objects = [(_PARTITION, FILESYSTEM_OFFSET, filesystem_bytes, extra)]
    if definition:
        objects.append((_DEFINITION, FILESYSTEM_OFFSET + filesystem_bytes, len(definition), b""))
    descriptors = b"".join(
        _DESCRIPTOR.pack(kind, True, id_, _FIRST_GROUP, 0, at, size, size, 0, 0, 0, 0, b"", extra)
        for id_, (kind, at, size, extra) in enumerate(objects, start=1)
    )
    identity = hashlib.sha256(descriptors).digest()[:16]
    counts = (_DESCRIPTOR_COUNT - len(objects), _DESCRIPTOR_COUNT)
    table = (_DESCRIPTORS_OFFSET, _DESCRIPTOR_COUNT * _DESCRIPTOR.size)
    data = (FILESYSTEM_OFFSET, filesystem_bytes + len(definition))
    head = _HEADER.pack(_LAUNCH_LINE, _MAGIC, b"01", code, identity, 0, 0, *counts, *table, *data)
    return (head.ljust(_DESCRIPTORS_OFFSET, b"\0") + descriptors).ljust(FILESYSTEM_OFFSET, b"\0")


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        return read_from(file, path.stat().st_size, str(path))


def read_from(file: IO[bytes], file_size: int, name: str) -> Contents:
    """`name` says in an error which file this is."""
    damaged = CtkError(f"{name} is cut short or damaged.", "Copy or build it again.")
    head = file.read(_HEADER.size)
    if len(head) < _HEADER.size or _HEADER.unpack(head)[1] != _MAGIC:
        raise UsageError(f"{name} is not a SIF image.", "Check that the copy is complete.")
    count, table_offset = _HEADER.unpack(head)[8:10]
    if not 0 < table_offset <= table_offset + count * _DESCRIPTOR.size <= file_size:
        raise damaged
    file.seek(table_offset)
    root, definition, oci_config = None, b"", b""
    for fields in _DESCRIPTOR.iter_unpack(file.read(count * _DESCRIPTOR.size)):
        kind, used, offset, size, extra = *fields[:2], *fields[5:7], fields[-1]
        if used and not 0 <= offset <= offset + size <= file_size:
            raise damaged
        if used and kind == _DEFINITION:
            file.seek(offset)
            definition = file.read(size)
        if used and fields[-2].rstrip(b"\0") == b"oci-config.json":
            file.seek(offset)
            oci_config = file.read(size)
        filesystem, role, code = _PARTITION_EXTRA.unpack_from(extra)
        if used and (kind, filesystem, role) == (_PARTITION, _SQUASHFS, _PRIMARY_SYSTEM):
            root = offset, code
    if root is None:
        raise CtkError(
            f"{name} holds no plain squashfs root (it may be encrypted, or an OCI-SIF).",
            "Build it again with `apptainer build`.",
        )
    file.seek(root[0] + 20)  # where a squashfs superblock names its compressor
    compression = _COMPRESSIONS.get(int.from_bytes(file.read(2), "little"), "unknown")
    arch = next((each for each, code in _ARCH_CODES.items() if code == root[1]), "unknown")
    return Contents(arch, root[0], compression, definition, oci_config)
