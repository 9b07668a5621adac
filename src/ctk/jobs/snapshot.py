"""Code snapshots.

A snapshot is a list of layers: tar files that each hold what changed since the one before. Runs
share layers, here and on the cluster, and each job unpacks its own private copy. No layer of a
snapshot holds a file that has left the project, so a deleted file is never uploaded again.
"""

from __future__ import annotations

import heapq
import io
import os
import stat
import tarfile
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import xxhash

from ctk.common import file_changes, locks, mac_files, messages, paths, selection, stored
from ctk.common.errors import CtkError
from ctk.common.files import BLOCK_BYTES, FIXED_TIME
from ctk.common.project import project_key

MAX_BYTES = 500_000_000
MAX_FILES = 200_000
_MAX_LAYERS = 40

Origin = tuple[Path, str]  # a folder, and what stands before its files' names in the snapshot
Add = Callable[[tarfile.TarInfo, IO[bytes] | None], object]


class _Index(stored.Record):
    """The project's latest snapshot, with what is needed to see changes without reading files."""

    layers: list[str] = []
    contents: list[list[str]] = []  # the names in each layer
    packed_bytes: int = 0
    taken_ns: int = 0
    files: dict[str, tuple[int, int, str]] = {}  # size, time of the last change, content's hash


_last_taken = threading.local()  # its `index`, which would take long to read again


def files_of(layers: list[str]) -> Mapping[str, tuple[int, int, str]]:
    """The files of the snapshot that `take` has just returned, as its index describes them."""
    index: _Index = _last_taken.index
    assert index.layers == layers
    return index.files


def layer_path(layer: str) -> Path:
    return paths.state_dir() / "clusters" / "local" / "code" / f"{layer}.tar.gz"


def latest_layers(*, only_in_use: bool) -> set[str]:
    """The layers of each project's latest snapshot, or of those that another ctk is using now."""
    layers = set()
    for path in _index_path("*").parent.glob("*.json"):
        lease = path.with_suffix(".lease")
        is_in_use = lease.exists() and not locks.has_own_lease(lease) and locks.is_leased(lease)
        if is_in_use or not only_in_use:
            layers.update(_last_index(path.stem).layers)
    return layers


def take(
    root: Path,
    *,
    script: Path | None = None,
    without: Collection[Path] = (),
    private: Collection[Path] = (),
    beside: Mapping[str, Path] | None = None,
    added: Callable[[Collection[str]], dict[str, bytes]] = lambda _: {},
) -> list[str]:
    """Snapshot the project as it is now, and return its layers.

    The `private` files are left out under every name that they have in the project.
    `beside` has folders from outside the project, by the name that each gets in the snapshot.
    `added` gets the names of the project's files, and gives more files with their content.
    """
    started_ns = time.time_ns()
    found, origins = survey(root, without, private, beside or {})
    if script and str(script.relative_to(root)) not in found and not _behind_link(script, root):
        raise _script_left_out(root, script, found, without)
    index_path = _index_path(project_key(root))
    index_path.parent.mkdir(exist_ok=True)
    locks.lease(index_path.with_suffix(".lease"))  # gc spares the layers until the run has them
    last = _last_index(project_key(root))
    files = {name: _describe(origins[name], name, status, last) for name, status in found.items()}
    extra = added(found)
    files |= {name: (len(data), 0, xxhash.xxh3_128_hexdigest(data)) for name, data in extra.items()}
    changed = {name for name in files if files[name][2] != last.files.get(name, (0, 0, ""))[2]}

    count = _reusable_layer_count(last, files, has_changes=bool(changed))
    layers, contents = last.layers[:count], last.contents[:count]
    changed.update(*last.contents[count:])
    to_pack = {name: item for name, item in (found | extra).items() if name in changed or not count}
    if to_pack or not layers:
        layers, contents = [*layers, _pack(origins, to_pack)], [*contents, list(to_pack)]
    index = _Index.model_construct(
        layers=layers,
        contents=contents,
        packed_bytes=(last.packed_bytes if count else 0) + sum(files[name][0] for name in to_pack),
        taken_ns=started_ns,
        files=files,
    )
    stored.save(index_path, index)
    _last_taken.index = index
    return layers


def survey(
    root: Path, without: Collection[Path], private: Collection[Path], beside: Mapping[str, Path]
) -> tuple[dict[str, os.stat_result], dict[str, Origin]]:
    """Return the status and the origin of each file, by its name in a snapshot."""
    found = _survey(root, without, private)
    origins = dict.fromkeys(found, (root, ""))
    for place, folder in beside.items():
        more = {f"{place}/{name}": it for name, it in _survey(folder, without, private).items()}
        found |= more
        origins |= dict.fromkeys(more, (folder, f"{place}/"))
    return found, origins


def _survey(
    root: Path, without: Collection[Path], private: Collection[Path]
) -> dict[str, os.stat_result]:
    found = {}
    hidden = [path.stat() for path in private if path.is_file()]
    for name in selection.code_files(root, without=without):
        with suppress(FileNotFoundError, NotADirectoryError):  # git lists deleted files too
            status = os.lstat(f"{root}/{name}")
            if stat.S_ISLNK(status.st_mode):
                status = _through_link(root / name, root, status)
            if any(os.path.samestat(status, other) for other in hidden):
                continue
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                found[name] = status
        if len(found) > MAX_FILES:
            raise _too_large(root, f"more than {MAX_FILES:,} files", found)
    if (total := sum(status.st_size for status in found.values())) > MAX_BYTES:
        limit = messages.size(MAX_BYTES)
        raise _too_large(root, f"{messages.size(total)} of files (the limit is {limit})", found)
    return found


def _through_link(link: Path, root: Path, status: os.stat_result) -> os.stat_result:
    """Return the status of a link's target if that is a file outside the project.

    Such a link would lead nowhere in the job, so the file is sent in its place.
    """
    target = Path(os.path.realpath(link))
    if target.is_relative_to(root):
        return status
    if target.is_dir():
        messages.warn(
            f"{link} links to a folder outside the project, which is not sent. "
            "Use --data or --bind for it, and list the link in .ctkignore."
        )
    return target.stat() if target.is_file() else status


def _behind_link(script: Path, root: Path) -> bool:
    return script.resolve() != script and script.resolve().is_relative_to(root)


def _script_left_out(
    root: Path, script: Path, found: Collection[str], without: Collection[Path]
) -> CtkError:
    name = str(script.relative_to(root))
    for folder in (path for path in without if root in path.parents):
        if script.is_relative_to(folder):
            return CtkError(
                f"{name} would not be sent, since {folder.relative_to(root)} is a dataset or has "
                "one in its place.",
                "Let --data or --stage name only the files or folders beside the script.",
            )
    rule = selection.ignoring_rule(root, name)
    return CtkError(
        f"{script} is ignored, so it would not be sent.",
        mac_files.spelling_advice(name, found)
        or (rule and f"Add this line at the end of {rule.file_to_edit}: {rule.exception}")
        or "Take it out of .gitignore or .ctkignore.",
    )


def _too_large(root: Path, amount: str, found: dict[str, os.stat_result]) -> CtkError:
    largest = heapq.nlargest(5, found, key=lambda name: found[name].st_size)
    listing = "\n".join(f"  {messages.size(found[name].st_size):>9}  {name}" for name in largest)
    return CtkError(
        f"{root} has {amount}, too much to send as code. The largest:\n{listing}",
        "List data and results in .ctkignore, and do not bring them back with a `!` line.\n"
        "A dataset may have any size, and stays at its path with --data ./PATH=local:PATH.",
    )


def _index_path(project: str) -> Path:
    return paths.state_dir() / "snapshots" / f"{project}.json"


def _last_index(project: str) -> _Index:
    with suppress(FileNotFoundError, stored.Unreadable):
        index = stored.load(_Index, _index_path(project))
        if all(layer_path(layer).exists() for layer in index.layers):
            return index
    return _Index()


def _describe(
    origin: Origin, name: str, status: os.stat_result, last: _Index
) -> tuple[int, int, str]:
    size, changed_ns = status.st_size, file_changes.last_change_ns(status)
    known = last.files.get(name)
    is_settled = file_changes.had_settled(status, read_at_ns=last.taken_ns)
    if known and known[:2] == (size, changed_ns) and is_settled:
        return known
    root, name = origin[0], name.removeprefix(origin[1])
    content = xxhash.xxh3_128(b"%o " % status.st_mode)
    if stat.S_ISLNK(status.st_mode):
        content.update(os.fsencode(_link_target(root / name, root)))
    else:
        with open(f"{root}/{name}", "rb") as file:  # noqa: PTH123  # pathlib would double the time
            while block := file.read(BLOCK_BYTES):
                content.update(block)
    return size, changed_ns, content.hexdigest()


def _reusable_layer_count(
    last: _Index, files: dict[str, tuple[int, int, str]], *, has_changes: bool
) -> int:
    """Count the layers before the first one that holds a file which is gone."""
    live_bytes = sum(size for size, _, _ in files.values())
    is_wasteful = len(last.layers) >= _MAX_LAYERS or last.packed_bytes > 2 * live_bytes + 10_000_000
    if has_changes and is_wasteful:
        return 0
    for number, names in enumerate(last.contents):
        if not all(name in files for name in names):
            return number
    return len(last.contents)


def _pack(origins: Mapping[str, Origin], files: Mapping[str, os.stat_result | bytes]) -> str:
    layer = os.urandom(10).hex()
    with (
        stored.replacing(layer_path(layer)) as partial,
        tarfile.open(partial, "w:gz", compresslevel=1) as archive,
    ):
        for name, status in files.items():
            if isinstance(status, bytes):
                archive.addfile(_member(name, len(status), 0o644), io.BytesIO(status))
            else:
                add_member(archive.addfile, origins[name], name, status)
    return layer


def add_member(add: Add, origin: Origin, name: str, status: os.stat_result) -> None:
    """Give `add` a file or a link as a job is to get it."""
    root, prefix = origin
    path = root / name.removeprefix(prefix)
    if stat.S_ISLNK(status.st_mode):
        link = _member(name, 0, 0o777)
        link.type, link.linkname = tarfile.SYMTYPE, _link_target(path, root)
        add(link, None)
    else:
        _add_file(add, path, name, 0o755 if status.st_mode & 0o100 else 0o644)


def _add_file(add: Add, path: Path, name: str, mode: int) -> None:
    with path.open("rb") as file:
        first_line = file.readline(1000)
        file.seek(0)
        # Neither bash nor the kernel can run a script with Windows line endings.
        if first_line.endswith(b"\r\n") and (name.endswith(".sh") or first_line[:2] == b"#!"):
            text = file.read().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
            add(_member(name, len(text), mode), io.BytesIO(text))
        else:
            add(_member(name, os.fstat(file.fileno()).st_size, mode), file)


def _link_target(link: Path, root: Path) -> str:
    target = Path(os.path.realpath(link))
    inside = target.is_relative_to(root)
    return os.path.relpath(target, link.parent) if inside else str(link.readlink())


def _member(name: str, size: int, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = size, mode, FIXED_TIME
    return member
