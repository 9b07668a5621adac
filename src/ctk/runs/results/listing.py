"""Lists the results in a run's folder on the cluster. Every name is relative to that folder."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common.files import FIXED_TIME
from ctk.jobs.folder import RunFolder
from ctk.runs.records import RunRecord

SECOND_NS = 10**9
_LIST = script(__file__, "list_results")
_TASK = re.compile(rf"{RunFolder.TASKS}/[^/]+")


class Stamp(NamedTuple):
    """What tells a file from its earlier versions without reading it."""

    size: int
    mtime_ns: int


class File(NamedTuple):
    stamp: Stamp
    ctime_ns: int  # this shows a write even if the writer sets mtime back
    mode: int

    @classmethod
    def parse(cls, text: str) -> File:
        size, mtime, ctime, mode = text.split(" ")
        return cls(Stamp(int(size), _nanoseconds(mtime)), _nanoseconds(ctime), int(mode, 8))


class Link(NamedTuple):
    stamp: Stamp
    target: str
    target_exists: bool  # outside the container

    @classmethod
    def parse(cls, text: str) -> Link:
        size, mtime, target_type, target = text.split(" ", 3)
        return cls(Stamp(int(size), _nanoseconds(mtime)), target, target_type not in ("N", "L"))


@dataclass
class Listing:
    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, Link] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # with the reason
    running_tasks: set[str] = field(default_factory=set)  # and those that were killed outright
    is_gone: bool = False
    cluster_time: int = 0  # in seconds since 1970, when the listing began
    received_at: float = 0  # by time.monotonic()

    def is_running(self, name: str) -> bool:
        """Say whether the task that wrote this file may write to it again."""
        if is_shared(name):
            return bool(self.running_tasks)
        return task_of(name) in self.running_tasks

    def age_seconds(self, name: str) -> float:
        """Return how long the file had been left alone when it was listed."""
        return max(0, self.cluster_time - self.files[name].stamp.mtime_ns / SECOND_NS)

    def wait_until_older_than(self, seconds: float) -> None:
        time.sleep(max(0, self.received_at + seconds - time.monotonic()))


def list_results(record: RunRecord, cluster: Cluster) -> Listing:
    fields = cluster.host.call(_LIST, record.run.folder, FIXED_TIME).split("\0")
    listing = Listing(received_at=time.monotonic())
    for item, details in zip(fields[::2], fields[1::2], strict=False):
        match item.split(" ", 1):
            case "file", name:
                listing.files[name] = File.parse(details)
            case "link", name:
                listing.links[name] = Link.parse(details)
            case "sent", name:  # by this user's laptop, so it is code and no result
                size, mtime = details.split(" ")
                for found in (listing.files, listing.links):
                    if name in found and found[name].stamp == (int(size), _nanoseconds(mtime)):
                        del found[name]
            case "empty", name:
                listing.empty_folders.append(name)
            case "unreadable", name:
                listing.unreadable[name] = details
            case "running", task:
                listing.running_tasks.add(task)
            case "now", _:
                listing.cluster_time = int(details)
            case "gone", _:
                listing.is_gone = True
    return listing


def task_of(name: str) -> str:
    """Return the folder of the task that a name is in. It is "" in a run that is no array."""
    return found[0] if (found := _TASK.match(name)) else ""


def within_task(name: str) -> str:
    """Return the name without its task's folder."""
    return name.removeprefix(f"{task_of(name)}/")


def is_shared(name: str) -> bool:
    """Say whether a name is in the folder that all tasks share."""
    return name.startswith(f"{RunFolder.SHARED}/")


def _nanoseconds(text: str) -> int:
    seconds, _, fraction = text.partition(".")
    return int(seconds + fraction[:9].ljust(9, "0"))
