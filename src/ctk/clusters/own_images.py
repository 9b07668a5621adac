"""What this machine remembers of its images on one cluster, so that it can drop earlier ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import Field

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import locks, paths, stored

_KEEP = script(__file__, "keep_image")
_FILE = "images.json"


class OwnImages(stored.Record):
    """Each image is named by its digest."""

    sent: list[str] = Field(default_factory=list)  # by this machine, when the cluster lacked them
    current: dict[str, str] = Field(default_factory=dict)  # the last queued, of each series
    to_drop: dict[str, list[str]] = Field(default_factory=dict)  # once these runs have ended


def read(cluster_name: str) -> OwnImages:
    try:
        return stored.load(OwnImages, _folder() / cluster_name / _FILE)
    except (FileNotFoundError, stored.Unreadable):  # the images then stay
        return OwnImages()


def cluster_names() -> list[str]:
    return sorted(path.parent.name for path in _folder().glob(f"*/{_FILE}"))


@contextmanager
def changing(cluster_name: str) -> Iterator[OwnImages]:
    path = _folder() / cluster_name / _FILE
    with locks.exclusive(path.with_suffix(".lock")):
        yield (images := read(cluster_name))
        stored.save(path, images)


def note_sent(cluster: Cluster, digest: str) -> None:
    """Note that this machine has put the image there. An image that was there already stays."""
    with stored.unless_disk_is_full(), changing(cluster.name) as images:
        images.sent = sorted({*images.sent, digest})


def keep(cluster: Cluster, digest: str) -> None:
    """Tell every machine that the user wants this image on the cluster."""
    cluster.host.call(_KEEP, cluster.image_path(digest))


def _folder() -> Path:
    return paths.state_dir() / "clusters"
