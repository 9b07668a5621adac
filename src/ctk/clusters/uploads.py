"""Puts a version of a local dataset on a cluster, whole or not at all. See scripts/upload.sh."""

from __future__ import annotations

import hashlib
import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ctk.clusters import manifest as manifests
from ctk.clusters.host import Host, read_reply, script
from ctk.clusters.manifest import Entry, Manifest, SourceChanged
from ctk.common import locks, messages, paths
from ctk.common.errors import CtkError

_UPLOAD = script(__file__, "upload")
_VERSION_FOLDER = re.compile(r"([0-9a-f]{16})\.([0-9a-f]{16})")
_TRIES = 3
_FEWEST_BYTES_RESUMED = 1_000_000  # fewer are sent again sooner than they are checked
_FEWEST_BYTES_FOR_A_PROCESS = 20_000
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class _Copy(NamedTuple):
    """A file on the cluster that holds some content, or the start of it."""

    folder: str  # relative to the folder of all datasets
    name: str
    size: int

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"


def send(host: Host, source: Path, folder: PurePosixPath) -> None:
    """Make sure that the version of `source` which `folder` names is on the cluster, and whole."""
    named = _VERSION_FOLDER.fullmatch(folder.name)
    if not named:  # a folder from before there were versions, which queued jobs may be reading
        return
    origin, version = named.groups()
    state = read_reply(host.call(_UPLOAD, "check", folder, ""))
    if "whole" in state:
        return
    loss = f"the upload of {source} {_describe_loss(state, host)}"
    manifest = manifests.scan(source) if source.exists() else None
    if not manifest or manifest.version != version:
        here = "has changed since" if manifest else "is not on this machine"
        raise CtkError(
            f"{loss}. It cannot be sent, because {source.name} {here}.",
            "Start a new run with `ctk run`, which uploads the data as it is now.",
        )
    if "absent" not in state:
        messages.warn(f"{loss}. ctk sends what is missing again.")

    lock = paths.cache_dir() / "uploads" / f"{origin}.{host.name}.lock"
    with locks.exclusive(lock, waiting_for=f"another upload of {source.name}"):
        # gc or a purge can remove a file between its being offered and its being linked.
        for _ in range(_TRIES):
            if _Upload(host, source, manifest, folder).send():
                return
    raise CtkError(
        f"files of {source.name} keep disappearing from {folder.parent} on {host.name}.",
        "Check that the disk there is sound, and run the same command again.",
    )


def _describe_loss(state: dict[str, list[str]], host: Host) -> str:
    if "absent" in state:
        return f"is not on {host.name}"
    if "no_manifest" in state:
        return f"has lost its list of files on {host.name}"
    others = int(state["count"][0]) - len(state["missing"])
    names = ", ".join(state["missing"]) + (f" and {others} more" if others else "")
    return f"was purged or damaged on {host.name}: {names}"


class _Upload:
    """One try at putting a version together, in a new part."""

    def __init__(self, host: Host, source: Path, manifest: Manifest, folder: PurePosixPath) -> None:
        self._host, self._source, self._manifest, self._folder = host, source, manifest, folder
        self._part = f"{folder.name}.part{os.urandom(4).hex()}"
        self._files = f"{self._part}/files"

    def send(self) -> bool:
        """Return whether the version is whole now."""
        reply = self._call("begin", data=[self._manifest.text])
        if reply == "whole":
            return True
        offers = _read_offers(reply)
        shared: list[tuple[_Copy, Entry]] = []  # already on the cluster
        repeated: list[tuple[_Copy, Entry]] = []  # sent under another name
        new: list[Entry] = []
        being_sent: dict[str, _Copy] = {}
        for entry in self._manifest.entries:
            if entry.kind == "d":  # `begin` has made it
                continue
            if entry.size == 0:
                new.append(entry)
            elif copy := _whole_copy(entry, offers.get(entry.key, {})):
                shared.append((copy, entry))
            elif entry.key in being_sent:
                repeated.append((being_sent[entry.key], entry))
            else:
                being_sent[entry.key] = _Copy(self._files, entry.name, entry.size)
                new.append(entry)

        self._share(shared)
        offsets = {entry: self._take_start(entry, offers.get(entry.key, {})) for entry in new}
        self._call("remove_earlier_parts")
        self._send_from(offsets)
        self._share(repeated)
        return "whole" in read_reply(self._call("finish"))

    def _share(self, pairs: list[tuple[_Copy, Entry]]) -> None:
        """Give files on the cluster their new names: by hard links, or else by copying."""
        links = (
            _header(f"{self._files}/{entry.name}", tarfile.LNKTYPE, target=copy.path)
            for copy, entry in pairs
        )
        if not pairs or not self._call("link", data=chain(links, [_END_OF_TAR])):
            return
        names_by_folder, small = defaultdict(list), []
        for copy, entry in pairs:
            if copy.name != entry.name and entry.size < _FEWEST_BYTES_FOR_A_PROCESS:
                small.append(entry)  # cp can give only one file at a time a new name
            else:
                names_by_folder[copy.folder].append(os.fsencode(f"{copy.name}\0{entry.name}\0"))
        with messages.step(f"Copying unchanged files of {self._source.name} on {self._host.name}"):
            for folder, names in names_by_folder.items():
                self._call("copy", folder, data=names)
        self._send_from(dict.fromkeys(small, 0))

    def _take_start(self, entry: Entry, copies: dict[str, _Copy]) -> int:
        """Take over what a cut upload left of this file. Return how many bytes that gave."""
        origin = self._folder.stem
        starts = [
            copy
            for copy in copies.values()
            if copy.folder.startswith(origin) and ".part" in copy.folder
            if _FEWEST_BYTES_RESUMED <= copy.size < entry.size
        ]
        if not starts:
            return 0
        start = max(starts, key=lambda copy: copy.size)
        with messages.step(f"Checking the {messages.size(start.size)} sent of {entry.name}"):
            there = self._call("take_start", start.path, entry.name, start.size).strip()
            here = hashlib.sha256()
            for block in self._blocks(entry, start.size):
                here.update(block)
        return start.size if there == here.hexdigest() else 0

    def _send_from(self, offsets: dict[Entry, int]) -> None:
        if not offsets:
            return
        total = sum(entry.size - offset for entry, offset in offsets.items())
        title = f"Sending {self._source.name} to {self._host.name}"
        with messages.transfer(title, total) as advance:
            for entry, offset in offsets.items():
                if offset:
                    rest = self._contents(entry, advance, offset=offset)
                    self._call("append", entry.name, offset, data=rest)
            if whole := [entry for entry, offset in offsets.items() if not offset]:
                self._call("receive", data=self._tar(whole, advance))

    def _tar(self, entries: list[Entry], advance: Callable[[int], None]) -> Iterator[bytes]:
        for entry in entries:
            if entry.kind == "l":
                yield _header(entry.name, tarfile.SYMTYPE, target=entry.target)
                continue
            mode = 0o700 if entry.is_executable else 0o600
            yield _header(entry.name, tarfile.REGTYPE, size=entry.size, mode=mode)
            yield from self._contents(entry, advance)
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
        yield _END_OF_TAR

    def _contents(
        self, entry: Entry, advance: Callable[[int], None], *, offset: int = 0
    ) -> Iterator[bytes]:
        """Yield a file's bytes from `offset` on. The last come only if it is still as listed."""
        digest, position = hashlib.sha256(), 0
        for block in self._blocks(entry, entry.size):
            digest.update(block)
            wanted = block[max(offset - position, 0) :]
            position += len(block)
            if position == entry.size and digest.hexdigest() != entry.digest:
                raise SourceChanged(self._manifest.folder / entry.name)
            yield wanted
            advance(len(wanted))
        if position < entry.size:
            raise SourceChanged(self._manifest.folder / entry.name)

    def _blocks(self, entry: Entry, size: int) -> Iterator[bytes]:
        path = f"{self._manifest.folder}/{entry.name}"
        try:
            yield from manifests.read_blocks(path, size)
        except OSError as error:
            raise manifests.unreadable(Path(path), error) from error

    def _call(self, step: str, *arguments: object, data: Iterable[bytes] = ()) -> str:
        def feed(pipe: IO[bytes]) -> None:
            pipe.writelines(data)

        return self._host.call(_UPLOAD, step, self._folder, self._part, *arguments, feed=feed)


def _read_offers(reply: str) -> dict[str, dict[str, _Copy]]:
    """Return the files that the cluster has, by their key and then by their name."""
    keys, offers = {}, defaultdict[str, dict[str, _Copy]](dict)
    for record in reply.split("\0")[:-1]:
        label, value, path = record.split(" ", 2)
        if label == "key":
            keys[path] = value
            continue
        folder, _, name = path.partition("/")
        if ".part" in folder:
            folder, name = f"{folder}/files", name.removeprefix("files/")
        copy, others = _Copy(folder, name, int(value)), offers[keys[path]]
        if name not in others or others[name].size < copy.size:
            others[name] = copy
    return offers


def _whole_copy(entry: Entry, copies: dict[str, _Copy]) -> _Copy | None:
    """Prefer a file of the same name: where links are refused, one cp copies many of those."""
    same_name = [copies[entry.name]] if entry.name in copies else []
    whole = (copy for copy in chain(same_name, copies.values()) if copy.size == entry.size)
    return next(whole, None)


def _header(name: str, kind: bytes, *, size: int = 0, mode: int = 0o600, target: str = "") -> bytes:
    """tarfile's own writer keeps every header in memory, and cannot hold back a file's end."""
    member = tarfile.TarInfo(name)
    member.type, member.size, member.mode, member.linkname = kind, size, mode, target
    return member.tobuf(tarfile.GNU_FORMAT)
