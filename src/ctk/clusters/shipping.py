"""Puts an image on a cluster, sending only the bytes that no image there has."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ctk.clusters import own_images
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.common import chunks, locks, messages, paths, stored
from ctk.common.errors import CtkError, Unreachable
from ctk.common.files import BLOCK_BYTES

_SURVEY = script(__file__, "survey_images")
_READ = script(__file__, "read_file")
_RECEIVE = script(__file__, "receive_image")
_PULL = script(__file__, "pull_image", login=True)
_BASES_CONSIDERED = 8


class Shipment(stored.Record):
    digest: str
    remote_path: str
    bytes_sent: int


@dataclass(frozen=True)
class _Delta:
    """How to make the new image from `base`, an image on the cluster, and the bytes sent."""

    base: str
    pieces: list[chunks.Piece]

    @property
    def missing(self) -> list[chunks.Piece]:
        return [piece for piece in self.pieces if piece.base_offset is None]

    @property
    def size(self) -> int:
        return sum(piece.length for piece in self.missing)

    def instructions(self) -> str:
        """One `SOURCE OFFSET LENGTH` line for each piece."""
        lines, sent = [], 0
        for piece in self.pieces:
            if piece.base_offset is None:
                lines.append(f"upload {sent} {piece.length}")
                sent += piece.length
            else:
                lines.append(f"base {piece.base_offset} {piece.length}")
        return "\n".join(lines)


def ship(
    cluster: Cluster, path: Path | Callable[[], Path], digest: str, *, uri: str | None = None
) -> Shipment:
    """Make sure that the image is on the cluster. `uri` is a registry that may have it too.

    A function for `path` is called only if the image has to be uploaded.
    """
    remote = cluster.image_path(digest)
    lock = cluster.state_dir / "locks" / remote.stem
    with locks.exclusive(lock, waiting_for=f"another ctk to ship this image to {cluster.name}"):
        survey = read_reply(cluster.host.call(_SURVEY, remote))
        there = "present" in survey or (uri is not None and _pull(cluster, digest, uri))
        sent = 0 if there else _upload(cluster, path() if callable(path) else path, digest, survey)
    cluster.note_upload(remote, present=True)
    return Shipment(digest=digest, remote_path=str(remote), bytes_sent=sent)


def is_there(cluster: Cluster, digest: str) -> bool:
    return "present" in read_reply(cluster.host.call(_SURVEY, cluster.image_path(digest)))


def reading(cluster: Cluster, path: object) -> AbstractContextManager[IO[bytes]]:
    return cluster.host.stream(_READ, path)


def _pull(cluster: Cluster, digest: str, uri: str) -> bool:
    runtime = cluster.facts.runtime_source if cluster.facts else ""
    flags = ["--no-https"] if os.environ.get("CTK_REGISTRY_PLAIN_HTTP") == "1" else []
    with messages.step(f"Asking {cluster.name} to pull the image"):
        output = cluster.host.call(_PULL, cluster.image_path(digest), runtime, uri, *flags)
    if "pulled" not in read_reply(output):
        messages.say(f"{cluster.name} cannot pull it, so ctk sends it.")
        return False
    return True


def _upload(cluster: Cluster, path: Path, digest: str, survey: dict[str, list[str]]) -> int:
    if not path.exists():
        raise CtkError(
            f"image {digest[:19]} is neither on {cluster.name} nor on this machine any more.",
            "If another machine started the run, repeat it there: that one can restore an image "
            "that it dropped. Otherwise start a new run.",
        )
    index = _index_of(path, digest)
    new = chunks.read_index(index)
    whole = _Delta("", [chunks.Piece(0, path.stat().st_size, None)])
    deltas = (
        _Delta(base, chunks.plan(new, _chunks_of_base(cluster, base)))
        for base in survey.get("image", [])[:_BASES_CONSIDERED]
    )
    best = min([whole, *deltas], key=lambda delta: delta.size)
    begun = {name: int(size) for name, size in map(str.split, survey.get("upload", []))}

    sent = 0
    # What arrives can be wrong if the base, or the part sent earlier, was damaged there.
    for delta in (best, whole):
        name = _upload_name(digest, delta)
        offset = min(begun.pop(name, 0), delta.size)
        sent += delta.size - offset + len(index)
        if _send(cluster, path, digest, delta, index, offset):
            own_images.note_sent(cluster, digest)
            return sent
        messages.warn(f"what arrived on {cluster.name} does not match the image's digest.")
    chunks.index_path(digest).unlink()
    raise CtkError(
        f"{path} arrives on {cluster.name} with another digest than {digest}.",
        "If the file was changed, delete it and run `ctk build`.",
    )


def _send(
    cluster: Cluster, path: Path, digest: str, delta: _Delta, index: bytes, offset: int
) -> bool:
    remote = cluster.image_path(digest)
    what = "the changes" if delta.base else "the image"
    title = f"{'Resuming' if offset else 'Sending'} {what} to {cluster.name}"
    with messages.transfer(title, delta.size - offset) as advance, path.open("rb") as image:

        def feed(pipe: IO[bytes]) -> None:
            pipe.write(index)
            skip = offset
            for piece in delta.missing:
                skipped = min(skip, piece.length)
                skip -= skipped
                image.seek(piece.offset + skipped)
                for left in range(piece.length - skipped, 0, -BLOCK_BYTES):
                    advance(pipe.write(image.read(min(left, BLOCK_BYTES))))

        reply = cluster.host.call(
            _RECEIVE,
            remote,
            path.stat().st_size,
            len(index),
            remote.with_name(_upload_name(digest, delta)),
            offset,
            delta.size,
            cluster.image_path(delta.base) if delta.base else "",
            delta.instructions(),
            feed=feed,
        )
    return "verified" in read_reply(reply)


def _upload_name(digest: str, delta: _Delta) -> str:
    """The same for the same bytes from the same machine, so that an upload can be resumed."""
    key = hashlib.sha256(f"{paths.machine_id()} {delta.instructions()}".encode()).hexdigest()
    return f"{digest.removeprefix('sha256:')}.{key[:12]}.part"


def _index_of(path: Path, digest: str) -> bytes:
    with suppress(FileNotFoundError):
        index = chunks.index_path(digest).read_bytes()
        if sum(length for _, length in chunks.read_index(index)) == path.stat().st_size:
            return index
    index = chunks.index(path)
    stored.write_atomically(chunks.index_path(digest), index)
    return index


def _chunks_of_base(cluster: Cluster, base: str) -> list[chunks.Chunk]:
    """An image's index is kept beside it, for when this machine never had it or lost it."""
    if not chunks.index_path(base).exists():
        try:
            with reading(cluster, f"{cluster.image_path(base)}.chunks") as output:
                index = output.read()
        except Unreachable:
            raise
        except CtkError:
            return []
        stored.write_atomically(chunks.index_path(base), index)
    return chunks.read_index(chunks.index_path(base).read_bytes())
