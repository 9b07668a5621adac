"""What a run's folder on the cluster holds of results."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common.files import FIXED_TIME
from ctk.runs.records import RunRecord

_LIST = script(__file__, "list_results")


class Stamp(NamedTuple):
    """What tells one version of a file from the next, without reading it."""

    size: int
    mtime_ns: int

    @classmethod
    def parse(cls, size: str, mtime: str) -> Stamp:
        """Read find's `%s` and `%T@`."""
        seconds, _, fraction = mtime.partition(".")
        return cls(int(size), int(seconds + fraction[:9].ljust(9, "0")))


@dataclass
class Listing:
    """All names are relative to the run's folder."""

    stamps: dict[str, Stamp] = field(default_factory=dict)  # of the files and the links
    link_targets: dict[str, str] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # with the reason
    is_gone: bool = False


def list_results(record: RunRecord, cluster: Cluster) -> Listing:
    listing = Listing()
    fields = cluster.host.call(_LIST, record.run.folder, FIXED_TIME).split("\0")
    for item, detail in zip(fields[::2], fields[1::2], strict=False):
        kind, size, mtime, name = item.split(" ", 3)
        if kind in ("f", "l"):
            listing.stamps[name] = Stamp.parse(size, mtime)
        if kind == "l":
            listing.link_targets[name] = detail
        elif kind == "d":
            listing.empty_folders.append(name)
        elif kind == "u":
            listing.unreadable[name] = detail
        elif kind == "gone":
            listing.is_gone = True
    return listing
