"""Keeps the event files of one cluster's runs up to date in TensorBoard's folder."""

from __future__ import annotations

import threading
import time
from contextlib import nullcontext
from pathlib import Path
from typing import IO

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import Host
from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.runs.board import search
from ctk.runs.board.copies import Copies, size_of
from ctk.runs.board.view import RunView
from ctk.runs.following.pace import Backoff
from ctk.runs.records import RunRecord
from ctk.runs.results.source import End, Source

_BYTES_WORTH_A_BAR = 1_000_000


class FollowedRun:
    """It shows this machine's copies at once, since the cluster may have lost the run."""

    def __init__(self, record: RunRecord, logdir: Path) -> None:
        self.run = record.run
        self.search = search.Search(record.run.folder)
        self.copies = Copies(record)
        self.view = RunView(logdir, record.run)
        self.news: dict[str, int] = {}  # the sizes of the files that are yet to be copied
        self._sizes: dict[str, int] = {}
        for name in self.copies.names():
            self.view.show(name, self.copies.longest(name))

    def note_size(self, name: str, size: int) -> None:
        if self._sizes.get(name) != size:
            self.news[name] = self._sizes[name] = size

    def path_of(self, name: str) -> str:
        return f"{self.run.folder}/{name}"


class Follower:
    def __init__(self, cluster: str) -> None:
        self.runs: list[FollowedRun] = []
        self._has_failed = False  # at the latest look
        self._name = cluster
        self._host: Host | None = None

    def follow(self, stop: threading.Event) -> None:
        pauses = Backoff(3, 30, factor=1.2)
        while not stop.wait(pauses.next_pause()):
            if self.look():
                pauses.reset()

    def look(self, *, may_ask: bool = False, shows_progress: bool = False) -> bool:
        """Take what is new, and say whether there was any. A failure is only a warning."""
        try:
            self._host = host = self._host or Cluster(self._name).host
            host.connect(may_ask=may_ask)
            runs = list(self.runs)  # another thread may add to them
            title = f"Looking for event files on {self._name}"
            with messages.step(title) if shows_progress else nullcontext():
                _find_news(runs, host)
            has_news = any(run.news for run in runs)
            if host.is_remote:
                _copy_news(runs, host, shows_progress)
            else:
                _link_news(runs)
        except (CtkError, OSError) as error:
            if not self._has_failed:
                messages.warn(f"the curves from {self._name} may be out of date: {error}")
            self._has_failed = True
            return False
        if self._has_failed:
            messages.say(f"The curves from {self._name} are up to date again.")
        self._has_failed = False
        return has_news


def _find_news(runs: list[FollowedRun], host: Host) -> None:
    """Search the folders that are due. In the others, look only at the files that can grow."""
    now = time.monotonic()
    due = [run for run in runs if run.search.due <= now]
    others = [run for run in runs if run not in due]
    growing = {run.path_of(name): (run, name) for run in others for name in run.search.growing}
    for path, file in (Source(host, "/").stat(growing) if growing else {}).items():
        run, name = growing[path]
        run.note_size(name, file.stamp.size)
    try:
        search.repeat([run.search for run in due], host)
    finally:  # a search that was complete before the connection broke is not made again
        for run in due:
            run.copies.note_use()
            while run.search.sizes:
                run.note_size(*run.search.sizes.popitem())


def _link_news(runs: list[FollowedRun]) -> None:
    """The runs' folders are on this machine, so nothing is copied."""
    for run in runs:
        for name in run.news:
            run.view.show(name, Path(run.path_of(name)))
        run.news.clear()


def _copy_news(runs: list[FollowedRun], host: Host, shows_progress: bool) -> None:
    wanted: dict[str, tuple[FollowedRun, str, End]] = {}
    for run in runs:
        for name, size in list(run.news.items()):
            if (offset := run.copies.offset_for(name, size)) is None:
                _finish(run, name)
            else:
                end = End(run.path_of(name), offset, size - offset)
                wanted[end.name] = run, name, end
    if not wanted:
        return
    ends = [end for _, _, end in wanted.values()]
    total = sum(end.length for end in ends)
    has_bar = shows_progress and total > _BYTES_WORTH_A_BAR
    bar = messages.transfer("Copying event files", total)
    with bar if has_bar else nullcontext(lambda count: None) as advance:

        def receive(path: str, pipe: IO[bytes], length: int) -> None:
            run, name, end = wanted[path]
            if run.copies.receive(name, end.offset, pipe, length, advance):
                _finish(run, name)
            else:  # the next look copies all of it
                run.view.hide(name)

        Source(host, "/").read(ends, [], receive)


def _finish(run: FollowedRun, name: str) -> None:
    del run.news[name]
    if size_of(copy := run.copies.longest(name)):
        run.view.show(name, copy)
