"""Reads a run's image and code: from this machine if it has them, and else from the cluster."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ctk.builds import in_place, remote
from ctk.builds.cluster_sif import ClusterSif
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, Unreachable
from ctk.common.image import Image
from ctk.images import store
from ctk.images.sif import header
from ctk.jobs import snapshot
from ctk.runs.records import RunRecord


def code_layers(record: RunRecord, layers: list[str], scratch: Path) -> list[Path]:
    """Return the layers' files. Those that only the cluster has are put in `scratch`."""
    paths = {layer: snapshot.layer_path(layer) for layer in layers}
    if lacking := [layer for layer, path in paths.items() if not path.exists()]:
        cluster = Cluster(record.run.cluster)
        with messages.step(f"Fetching the code from {cluster.name}"), _gone(record, "code"):
            for layer in lacking:
                paths[layer], there = scratch / layer, record.run_folder.code_layer(layer)
                with shipping.reading(cluster, there) as stream, paths[layer].open("wb") as file:
                    shutil.copyfileobj(stream, file)
    return list(paths.values())


class ImageFile:
    def __init__(self, record: RunRecord, image: Image) -> None:
        self._record, self._image = record, image
        self._file: Path | ClusterSif = self._find()

    def header(self) -> header.Contents:
        if isinstance(self._file, Path):
            return header.read(self._file)
        with _gone(self._record, "image"):
            return self._file.header()

    @contextmanager
    def reading(self, advance: Callable[[int], None]) -> Iterator[_Checked]:
        """The block has to read all of it. It fails if those are not the run's bytes."""
        file = self._file
        with (
            file.open("rb") if isinstance(file, Path) else shipping.reading(file.cluster, file.path)
        ) as stream:
            checked = _Checked(stream, self._image, advance)
            yield checked
            checked.finish()

    def _find(self) -> Path | ClusterSif:
        image = self._image
        if found := store.find(image.digest):  # which restores one that was dropped
            return found.path
        cluster = Cluster(self._record.run.cluster)
        if image.in_place:
            in_place.check_unchanged(image, cluster)
        elif not shipping.is_there(cluster, image.digest):
            if not image.uri:
                raise _gone_error(self._record, "image")
            return remote.bring_here(image, cluster).path
        return ClusterSif(cluster, self._record.image_path(image), image.size)


class _Checked:
    """A stream that is hashed as it is read."""

    def __init__(self, stream: IO[bytes], image: Image, advance: Callable[[int], None]) -> None:
        self._stream, self._image, self._advance = stream, image, advance
        self._hash = hashlib.sha256()

    def read(self, count: int) -> bytes:
        data = self._stream.read(count)
        if len(data) < count:
            raise self._changed()
        self._hash.update(data)
        self._advance(count)
        return data

    def finish(self) -> None:
        if self._stream.read(1) or f"sha256:{self._hash.hexdigest()}" != self._image.digest:
            raise self._changed()

    def _changed(self) -> CtkError:
        return CtkError(
            f"the file of image '{self._image.name}' no longer has the bytes that the run used.",
            "Export the run from the machine that built the image.",
        )


@contextmanager
def _gone(record: RunRecord, what: str) -> Iterator[None]:
    try:
        yield
    except Unreachable:
        raise
    except CtkError as error:
        messages.detail(error.cause)
        raise _gone_error(record, what) from None


def _gone_error(record: RunRecord, what: str) -> CtkError:
    run = record.run
    return CtkError(
        f"the {what} of run {run.id} is neither on this machine nor whole on {run.cluster}.",
        "If another machine started the run, export it there.",
    )
