"""Brings a run's results home: only what is new, and never over the user's own files."""

from __future__ import annotations

import json
import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import locks, messages, shell, stored
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable
from ctk.common.files import BLOCK_BYTES
from ctk.jobs.folder import RunFolder
from ctk.runs import lookup
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.results.listing import Stamp as Entry
from ctk.runs.results.listing import list_results

RESULTS_FOLDER = "ctk-results"
_SEND = script(__file__, "send_results")

Stamp = tuple[int, int]  # a file's size, and its time in nanoseconds


class Fetched(stored.Record):
    id: str
    path: Path
    files: list[str]  # those fetched this time
    bytes_received: int
    skipped: list[str]


class Ledger:
    """Which files ctk wrote, and from what. A line is added before each file takes its place."""

    def __init__(self, record: RunRecord) -> None:
        self._path = record.folder / "fetched.jsonl"
        self._origins: dict[tuple[str, Stamp], Stamp] = {}
        self._copies: dict[str, set[Path]] = {}
        with suppress(FileNotFoundError):
            for line in self._path.read_text().splitlines():
                with suppress(ValueError, KeyError):  # a line may have been cut short
                    self._read_line(json.loads(line))

    def origin_of(self, path: Path) -> Stamp | None:
        """The cluster's file that this one is an unchanged copy of."""
        try:
            return self._origins.get((str(path), _stamp(path)))
        except OSError:
            return None

    def has_copy(self, name: str, entry: Entry) -> bool:
        copies = self._copies.get(name, ())
        return any(self.origin_of(path) == (entry.size, entry.mtime_ns) for path in copies)

    def add(self, name: str, path: Path, here: Stamp, there: Entry) -> None:
        line = {
            "format": stored.FORMAT,
            "name": name,
            "path": str(path),
            "here": here,
            "there": (there.size, there.mtime_ns),
        }
        with self._path.open("a") as file:
            file.write(f"\n{json.dumps(line)}")

    def _read_line(self, line: dict[str, object]) -> None:
        match line:
            case {
                "name": str(name),
                "path": str(path),
                "here": [int(a), int(b)],
                "there": [int(c), int(d)],
            }:
                self._origins[path, (a, b)] = (c, d)
                self._copies.setdefault(name, set()).add(Path(path))


@public()
def fetch(run: RunRef = None, *, output: str | Path | None = None) -> Fetched:
    """Copy a run's outputs, what it wrote in /workspace, and its log. The job may be running."""
    record = lookup.find(run)
    cluster = Cluster(record.run.cluster)
    with locks.exclusive(record.folder / "fetch.lock", waiting_for="another fetch of this run"):
        listing, ledger = list_results(record, cluster), Ledger(record)
        if listing.is_gone:
            raise CtkError(f"{record.run.folder} is gone: it was purged, or `ctk gc` removed it.")
        folder = Path(output).expanduser().absolute() if output else _default_folder(record)
        folder.mkdir(parents=True, exist_ok=True)
        folder = folder.resolve()
        result = Fetched(id=record.run.id, path=folder, files=[], bytes_received=0, skipped=[])

        wanted = {}
        for name, entry in listing.stamps.items():
            origin = ledger.origin_of(folder / name)
            if origin is None and os.path.lexists(folder / name):
                _skip(result, name, "a file of your own is there")
            elif origin != (entry.size, entry.mtime_ns):
                wanted[name] = entry
        if wanted:
            _download(record, cluster, wanted, ledger, result)
    for offline_run in sorted(folder.glob("**/outputs/wandb/offline-run-*")):
        messages.say(f"To upload the W&B run: wandb sync {shell.quote(offline_run)}")
    return result


def unfetched(record: RunRecord, cluster: Cluster) -> list[str]:
    """Name the results that have no true copy here. With none, deleting the run loses nothing."""
    listing, ledger = list_results(record, cluster), Ledger(record)
    missing = [name for name, stamp in listing.stamps.items() if not ledger.has_copy(name, stamp)]
    return sorted([*missing, *listing.unreadable])


def _download(
    record: RunRecord, cluster: Cluster, wanted: dict[str, Entry], ledger: Ledger, result: Fetched
) -> None:
    names = b"".join(os.fsencode(name) + b"\0" for name in wanted)
    total = sum(entry.size for entry in wanted.values())
    with (
        messages.transfer(f"Fetching {len(wanted)} file(s)", total) as advance,
        cluster.host.stream(_SEND, record.run.folder, feed=lambda pipe: pipe.write(names)) as pipe,
    ):
        for member, content in _members(pipe, cluster.name):
            path = result.path / member.name
            if member.name not in wanted or not _stays_inside(path, member, result.path):
                _skip(result, member.name, "it leads out of the folder")
                continue
            # The same name each time, so that what a killed fetch left behind is replaced.
            partial = path.with_name(f".ctk-{record.run.id}.part")
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)
            try:
                _write(partial, member, content, advance)
                ledger.add(member.name, path, _stamp(partial), wanted[member.name])
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            result.files.append(member.name)
            result.bytes_received += member.size


def _members(pipe: IO[bytes], cluster: str) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    try:
        with tarfile.open(fileobj=pipe, mode="r|", bufsize=BLOCK_BYTES) as archive:
            for member in archive:
                if member.isfile() or member.issym():
                    yield member, archive.extractfile(member) if member.isfile() else None
    except tarfile.TarError as error:
        raise Unreachable(f"the files from {cluster} arrived damaged: {error}.") from None


def _stays_inside(path: Path, member: tarfile.TarInfo, folder: Path) -> bool:
    if member.issym() and member.linkname.startswith(("/outputs/", "/workspace/")):
        parts = PurePosixPath(member.name).parts
        task = parts[:2] if parts[0] == RunFolder.TASKS else ()
        target = folder.joinpath(*task, member.linkname[1:])
        member.linkname = os.path.relpath(target, path.parent)
    places = [path.parent, path.parent / member.linkname] if member.issym() else [path.parent]
    return all(Path(os.path.realpath(place)).is_relative_to(folder) for place in places)


def _write(
    path: Path, member: tarfile.TarInfo, content: IO[bytes] | None, advance: Callable[[int], None]
) -> None:
    if content is None:
        path.symlink_to(member.linkname)
        return
    with path.open("xb") as file:
        while block := content.read(BLOCK_BYTES):
            advance(file.write(block))
    path.chmod(member.mode & 0o755 | 0o600)
    os.utime(path, (member.mtime, member.mtime))


def _default_folder(record: RunRecord) -> Path:
    results = lookup.project_folder(record) / RESULTS_FOLDER
    if not results.exists():
        results.mkdir(parents=True)
        (results / ".gitignore").write_text("*\n")
    return results / record.run.id


def _skip(result: Fetched, name: str, why: str) -> None:
    messages.warn(f"not fetching {name}: {why}.")
    result.skipped.append(name)


def _stamp(path: Path) -> Stamp:
    status = path.lstat()
    return status.st_size, status.st_mtime_ns
