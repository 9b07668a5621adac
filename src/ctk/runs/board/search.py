"""Finds the event files in runs' folders on a cluster, without asking Slurm."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from ctk.clusters.host import Host, script
from ctk.common.files import FIXED_TIME
from ctk.runs.results.listing import task_of, within_task

_FIND = script(__file__, "find_events")
_RESULT = re.compile(r"(tasks/[0-9]+/)?(outputs|workspace)/.+", re.DOTALL)
_NOT_EVENTS = (".part", ".profile-empty")  # a copy that --keep is making; the profiler's marker
_SHORTEST_PAUSE_SECONDS = 10
_PAUSE_PER_SECOND_SEARCHED = 50  # so that a run with a million files is searched seldom
_SECONDS_OF_DOUBT = 120  # NFS shows a change late, and its server has a clock of its own


@dataclass
class Search:
    """What the latest search of one run's folder found. Names are relative to that folder."""

    folder: str
    sizes: dict[str, int] = field(default_factory=dict)
    growing: list[str] = field(default_factory=list)  # the files of the tasks that were running
    is_gone: bool = False
    since: int = 0  # the next search leaves out the tasks that ended before this time
    due: float = 0  # by time.monotonic()


def is_event_file(name: str) -> bool:
    parts = name.split("/")
    is_result = _RESULT.fullmatch(name) and ".." not in parts
    return bool(is_result) and "tfevents" in parts[-1] and not name.endswith(_NOT_EVENTS)


def repeat(searches: Sequence[Search], host: Host) -> None:
    """Bring these searches up to date, with one call to the cluster."""
    if not searches:
        return
    requests = b"".join(os.fsencode(f"{each.since} {each.folder}\0") for each in searches)
    with host.stream(_FIND, feed=lambda pipe: pipe.write(requests)) as answer:
        items = _items(answer)
        for search in searches:
            _read(search, items)


def _read(search: Search, items: Iterator[str]) -> None:
    started, now = time.monotonic(), 0
    sizes: dict[str, int] = {}
    code_times: dict[str, int] = {}  # by running task
    is_gone = False
    for item in items:
        match item.split(" ", 1):
            case "now", seconds:
                now = int(seconds)
            case "gone", _:
                is_gone = True
            case "running", details:
                seconds, task = details.split(" ", 1)
                code_times[task_of(task)] = int(seconds) or FIXED_TIME
            case "file", details:
                size, seconds, path = details.split(" ", 2)
                name = path.removeprefix("./")
                # A project may hold the event files of older experiments, which travel as code.
                has_code_time = int(seconds) == code_times.get(task_of(name))
                is_code = has_code_time and within_task(name).startswith("workspace/")
                if is_event_file(name) and not is_code:
                    sizes[name] = int(size)
            case "end", _:
                search.sizes, search.is_gone = sizes, is_gone
                search.growing = [name for name in sizes if task_of(name) in code_times]
                search.since = now - _SECONDS_OF_DOUBT
                pause = (time.monotonic() - started) * _PAUSE_PER_SECOND_SEARCHED
                search.due = time.monotonic() + max(_SHORTEST_PAUSE_SECONDS, pause)
                return


def _items(pipe: IO[bytes]) -> Iterator[str]:
    """Yield each as soon as it comes, since the time that a run's search takes sets its pace."""
    item = bytearray()
    while byte := pipe.read(1):
        if byte == b"\0":
            yield os.fsdecode(bytes(item))
            item.clear()
        else:
            item += byte
