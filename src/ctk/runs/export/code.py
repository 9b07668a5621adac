"""A run's code as one folder of an archive, without its secrets."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ctk.common.project import CONFIG_NAME
from ctk.runs.secrets import Secrets, is_private_file

_REMOVED_LIST = (
    ".ctk-removed"  # in a layer of format 1: the files of earlier layers that it removes
)
_PACK = ".git/objects/pack/pack-ctk.pack"
_PACK_HEADER_BYTES = 12

Add = Callable[[str, tarfile.TarInfo, bytes], None]


@dataclass
class Changes:
    left_out: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)


def copy(layers: Sequence[Path], add: Add, secrets: Secrets, *, has_edits: bool) -> Changes:
    """Give `add` each file. `has_edits` says whether the code differed from its commit."""
    changes = Changes()
    for member, content in _latest_files(layers):
        name, text = member.name, os.fsdecode(content)
        if name.startswith(".git/"):
            for kept_name, kept in _of_repository(name, content, has_edits=has_edits):
                add(kept_name, member, kept)
        elif name == CONFIG_NAME:
            continue  # it has accounts, paths and variables, and only ctk reads it
        elif is_private_file(name, text):
            changes.left_out.append(name)
        elif (cleaned := secrets.without(text)) == text:
            add(name, member, content)
        elif "\0" in text:  # an edit would damage a binary file
            changes.left_out.append(name)
        else:
            changes.edited.append(name)
            add(name, member, os.fsencode(cleaned))
    return changes


def _latest_files(layers: Sequence[Path]) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """An earlier layer may hold a file as it was before a secret was taken out of it."""
    seen: set[str] = set()
    for layer in reversed(layers):
        removed: list[str] = []
        with tarfile.open(layer, "r|gz") as archive:
            for member in archive:
                file = archive.extractfile(member) if member.isfile() else None
                content = file.read() if file else b""
                if member.name == _REMOVED_LIST:
                    removed = os.fsdecode(content).split("\0")
                elif member.name not in seen:
                    seen.add(member.name)
                    yield member, content
        seen.update(removed)


def _of_repository(name: str, content: bytes, *, has_edits: bool) -> Iterator[tuple[str, bytes]]:
    """Keep what lets a script find its commit. jobs/repository.py makes these files.

    The remote's address may be private. So may the committed text of an edited file, which is
    in the pack: of such a pack, only the commit stays.
    """
    if name == ".git/config":
        yield name, content.partition(b"[remote ")[0]
    elif not has_edits or not name.startswith((".git/objects/", ".git/index")):
        yield name, content
    elif name == _PACK:
        commit = _first_object(content)
        whole = b"commit %d\0%s" % (len(commit), commit)
        is_sha1 = commit.index(b"\n") == len("tree ") + 40
        digest = hashlib.new("sha1" if is_sha1 else "sha256", whole).hexdigest()
        yield f".git/objects/{digest[:2]}/{digest[2:]}", zlib.compress(whole)


def _first_object(pack: bytes) -> bytes:
    """Git packs commits first. An object's size comes before it, and ends with a byte below 128."""
    file = io.BytesIO(pack)
    file.seek(_PACK_HEADER_BYTES)
    while file.read(1)[0] >= 128:
        pass
    return zlib.decompressobj().decompress(file.read())
