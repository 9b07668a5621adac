"""Lists folders on a cluster, and keeps a copy of a local folder up to date there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from ctk.clusters import transfer
from ctk.clusters.host import Host, script
from ctk.common import messages
from ctk.common.errors import UsageError

_LIST = script(__file__, "list_folder")
_UPDATE = script(__file__, "update_folder")


@dataclass(frozen=True)
class Entry:
    size: int
    mtime_ns: int


def list_folder(host: Host, folder: PurePosixPath) -> dict[str, Entry]:
    return parse_listing(host.call(_LIST, folder))


def parse_listing(output: str) -> dict[str, Entry]:
    """The output of `find -printf '%s %T@ %p\\0'`."""
    entries = {}
    for item in output.split("\0")[:-1]:
        size, mtime, path = item.split(" ", 2)
        seconds, _, fraction = mtime.partition(".")
        entries[path] = Entry(int(size), int(seconds + fraction[:9].ljust(9, "0")))
    return entries


def mirror(host: Host, source: Path, folder: PurePosixPath) -> None:
    """Make `folder` hold `source` (a folder's contents, or a file), sending only what changed."""
    files = dict(_walk(source, "", ())) if source.is_dir() else {source.name: source}
    there = list_folder(host, folder)
    changed = {name: path for name, path in files.items() if _differs(path, there.get(name))}
    removed = b"".join(os.fsencode(name) + b"\0" for name in there.keys() - files.keys())
    if not changed and not removed:
        return
    total = sum(path.stat().st_size for path in changed.values())
    with messages.transfer(f"Sending {source.name} to {host.name}", total) as advance:

        def feed(pipe: IO[bytes]) -> None:
            pipe.write(removed)
            transfer.tar_of(changed, lambda path: advance(path.stat().st_size))(pipe)

        host.call(_UPDATE, folder, len(removed), feed=feed)


def _differs(path: Path, there: Entry | None) -> bool:
    here = path.stat()
    if there is None or there.size != here.st_size:
        return True
    if there.mtime_ns % 10**9 == 0:  # some cluster filesystems keep whole seconds
        return there.mtime_ns // 10**9 != here.st_mtime_ns // 10**9
    return abs(there.mtime_ns - here.st_mtime_ns) > 1000  # tar carries the time as a float


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Every file, through symbolic links, since what they point to is not on the cluster."""
    if (real := folder.resolve()) in above:
        raise UsageError(f"{folder} links to a folder above itself.", "Remove that link.")
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/", (*above, real))
        elif path.is_file():
            yield prefix + path.name, path
        else:
            messages.warn(f"{path} is neither a file nor a folder, so it is not sent.")
