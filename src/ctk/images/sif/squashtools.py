"""Runs mksquashfs and unsquashfs."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ctk.common import process
from ctk.common.files import FIXED_TIME
from ctk.images import apptainer, tools

_COMPRESSOR_OPTIONS = {
    "zstd": ["-Xcompression-level", "3"],
    "lz4": [],
    "gzip": ["-Xcompression-level", "1"],
}
_OLDEST_VERSION, _FIRST_UNTESTED_VERSION = (4, 5), (4, 8)
# mksquashfs refuses to start with less than about 6 MB for each processor that it uses. Neither
# number changes the bytes that it writes.
_MOST_PROCESSORS, _MEGABYTES_PER_PROCESSOR, _LEAST_MEGABYTES = 32, 8, 96


def _compression_options(compression: str) -> list[str]:
    """Return mksquashfs's options for it. The default levels take several times as long."""
    return ["-comp", compression, *_COMPRESSOR_OPTIONS[compression]]


def make(tree: Path, output: Path, compression: str, *options: str) -> None:
    """Compress a tree. The same files give the same bytes."""
    processors = min(len(os.sched_getaffinity(0)), _MOST_PROCESSORS)
    megabytes = max(_LEAST_MEGABYTES, _MEGABYTES_PER_PROCESSOR * processors)
    command: process.Command = [
        *(_folder() / "mksquashfs", tree, output),
        *_compression_options(compression),
        # A fragment mixes many small files, so that one new file would change all later ones.
        "-no-fragments",
        *("-all-root", "-no-xattrs", "-no-exports", "-mkfs-time", str(FIXED_TIME)),
        *("-noappend", "-exit-on-error", "-no-progress", "-quiet"),
        *("-processors", str(processors), "-mem", f"{megabytes}M"),
        *options,
    ]
    process.run(command, env={})  # mksquashfs refuses time options beside SOURCE_DATE_EPOCH


def unpack(filesystem: Path, tree: Path, *, offset: int = 0) -> None:
    """Unpack into `tree`, over what is there. Device files are left out."""
    # Exit code 2 means only that some file, such as a device, could not be made.
    options = ("-force", "-no-xattrs", "-no-progress", "-quiet", "-no-exit-code", "-dest", tree)
    process.run([*_unsquashfs(offset), *options, filesystem])


def list_paths(filesystem: Path, *, offset: int) -> str:
    """List every path, absolute, one on each line."""
    return process.run([*_unsquashfs(offset), "-dest", "", "-ls", filesystem]).stdout


def read_command(filesystem: Path, files: Sequence[str], *, offset: int) -> process.Command:
    """Return a command that prints these files, following links."""
    return [*_unsquashfs(offset), "-no-wildcards", "-cat", filesystem, *files]


def _unsquashfs(offset: int) -> list[str | Path]:
    queues = ("-data-queue", "32", "-frag-queue", "32")  # in MB; the default is 256 each
    return [_folder() / "unsquashfs", *queues, "-offset", str(offset)]


def _folder() -> Path:
    return _find_beside(apptainer.find())


@cache
def _find_beside(program: apptainer.Apptainer | None) -> Path:
    folders = os.get_exec_path(program.environ() if program else None)
    for found in filter(None, (shutil.which("mksquashfs", path=folder) for folder in folders)):
        banner = process.run([found, "-version"], check=False).stdout
        version = re.search(r"version (\d+)\.(\d+)", banner)
        number = tuple(map(int, version.groups())) if version else ()
        if _OLDEST_VERSION <= number < _FIRST_UNTESTED_VERSION:
            return Path(found).parent
    return tools.install("squashfs-tools", tools.SQUASHFS_TOOLS)
