"""Puts an image on a cluster, sending only the bytes that no image there has."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from ctk.clusters import own_images
from ctk.clusters.cluster import Cluster
from ctk.clusters.delta import Delta
from ctk.clusters.host import read_reply, script
from ctk.common import chunks, locks, messages, paths, stored
from ctk.common.draft import Draft
from ctk.common.errors import CtkError, Unreachable
from ctk.common.files import BLOCK_BYTES

_SURVEY = script(__file__, "survey_images")
_READ = script(__file__, "read_file")
_RECEIVE = script(__file__, "receive_image")
_PULL = script(__file__, "pull_image", login=True)
_BASES_CONSIDERED = 8
# A larger upload shows its progress, and waits until Slurm has checked the job.
_MOST_BYTES_SENT_AHEAD = 50_000_000

_Survey = dict[str, list[str]]


class Shipment(stored.Record):
    digest: str
    remote_path: str
    bytes_sent: int


def ship(
    cluster: Cluster, path: Path | Callable[[], Path], digest: str, *, uri: str | None = None
) -> Shipment:
    """Make sure that the image is on the cluster. `uri` is a registry that may have it too.

    A function for `path` is called only if the image has to be uploaded.
    """
    remote, lock = cluster.image_path(digest), _lock_path(cluster, digest)
    with locks.exclusive(lock, waiting_for=f"another ctk to ship this image to {cluster.name}"):
        survey = read_reply(cluster.host.call(_SURVEY, remote))
        there = "present" in survey or (uri is not None and _pull(cluster, digest, uri))
        sent = 0 if there else _upload(cluster, path() if callable(path) else path, digest, survey)
    cluster.note_upload(remote, present=True)
    return Shipment(digest=digest, remote_path=str(remote), bytes_sent=sent)


def ship_if_little(cluster: Cluster, image: Draft, *, is_wanted: Callable[[], bool]) -> None:
    """Put the image there if that takes a small delta, without printing or asking anything.

    The cluster puts it together at once, but keeps it only when `is_wanted` has returned True.
    """
    if not cluster.host.is_connected():  # a login may need a second factor
        return
    remote = cluster.image_path(image.digest)
    with locks.exclusive(_lock_path(cluster, image.digest), seconds=0):
        survey = read_reply(cluster.host.call(_SURVEY, remote))
        delta = _smallest_delta(cluster, image, survey)
        if not delta.base or delta.size > _MOST_BYTES_SENT_AHEAD:
            return
        # A name of its own, since the cluster may still be at work on it when the next ctk comes.
        name = _upload_name(image.digest, delta, os.urandom(8).hex())
        if _send(cluster, image, delta, name, is_wanted=is_wanted):
            cluster.note_upload(remote, present=True)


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


def _upload(cluster: Cluster, path: Path, digest: str, survey: _Survey) -> int:
    if not path.exists():
        raise CtkError(
            f"image {digest[:19]} is neither on {cluster.name} nor on this machine any more.",
            "If another machine started the run, repeat it there: that one can restore an image "
            "that it dropped. Otherwise start a new run.",
        )
    image = Draft(digest, path.stat().st_size, _index_of(path, digest), partial(_read, path))
    begun = {name: int(size) for name, size in map(str.split, survey.get("upload", []))}

    sent = 0
    # What arrives can be wrong if the base, or the part sent earlier, was damaged there.
    for delta in (_smallest_delta(cluster, image, survey), Delta.whole(image)):
        name = _upload_name(digest, delta, paths.machine_id())
        offset = min(begun.pop(name, 0), delta.size)
        sent += delta.size - offset + len(image.index)
        what = "the changes" if delta.base else "the image"
        title = f"{'Resuming' if offset else 'Sending'} {what} to {cluster.name}"
        with messages.transfer(title, delta.size - offset) as advance:
            if _send(cluster, image, delta, name, offset=offset, advance=advance):
                return sent
        messages.warn(f"what arrived on {cluster.name} does not match the image's digest.")
    chunks.index_path(digest).unlink()
    raise CtkError(
        f"{path} arrives on {cluster.name} with another digest than {digest}.",
        "If the file was changed, delete it and run `ctk build`.",
    )


def _smallest_delta(cluster: Cluster, image: Draft, survey: _Survey) -> Delta:
    new, deltas = chunks.read_index(image.index), [Delta.whole(image)]
    for base in survey.get("image", [])[:_BASES_CONSIDERED]:
        pieces = chunks.plan(new, _chunks_of_base(cluster, base))
        if any(piece.base_offset is not None for piece in pieces):
            deltas.append(Delta(base, pieces))
    return min(deltas, key=lambda delta: delta.size)


def _send(
    cluster: Cluster,
    image: Draft,
    delta: Delta,
    upload_name: str,
    *,
    offset: int = 0,
    advance: Callable[[int], object] = lambda _: None,
    is_wanted: Callable[[], bool] = lambda: True,
) -> bool:
    """Send the delta from `offset` on. Return whether the cluster now has the image, verified."""

    def feed(pipe: IO[bytes]) -> None:
        pipe.write(image.index)
        for block in delta.content(image, skip=offset):
            advance(pipe.write(block))
        pipe.flush()
        if is_wanted():
            pipe.write(b"install\n")

    remote, crc = cluster.image_path(image.digest), chunks.crc_in(image.index)
    reply = cluster.host.call(
        _RECEIVE,
        remote,
        image.size,
        len(image.index),
        remote.with_name(upload_name),
        offset,
        delta.size,
        cluster.image_path(delta.base) if delta.base else "",
        delta.instructions(),
        "" if crc is None else crc,
        feed=feed,
    )
    if "verified" not in read_reply(reply):
        return False
    own_images.note_sent(cluster, image.digest)
    return True


def _read(path: Path, offset: int, length: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        for left in range(length, 0, -BLOCK_BYTES):
            yield file.read(min(left, BLOCK_BYTES))


def _lock_path(cluster: Cluster, digest: str) -> Path:
    return cluster.state_dir / "locks" / digest.removeprefix("sha256:")


def _upload_name(digest: str, delta: Delta, sender: str) -> str:
    """The same for the same bytes from the same sender, so that an upload can be resumed."""
    key = hashlib.sha256(f"{sender} {delta.instructions()}".encode()).hexdigest()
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
