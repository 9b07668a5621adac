"""TensorBoard on this machine, for runs on any cluster. Nothing listens on a compute node."""

from __future__ import annotations

import os
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from ctk.common import messages, stored
from ctk.common.api import public
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.runs import lookup, projects, records
from ctk.runs.board import copies
from ctk.runs.board.follower import FollowedRun, Follower
from ctk.runs.board.server import Server, serving
from ctk.runs.records import RunRecord, RunRef

_RECENT = 10
_SECONDS_BETWEEN_LOOKS = 3  # at this machine's records
_SECONDS_TO_STOP = 1


class Board(stored.Record):
    url: str
    runs: list[str]  # the ids of those that it began with
    _server: Server

    def wait(self) -> None:
        """Keep the board open until Ctrl-C."""
        self._server.child.wait()
        raise self._server.failure("Run `ctk tensorboard` again.")


@public()
@contextmanager
def tensorboard(*runs: RunRef) -> Iterator[Board]:
    """Show these runs in TensorBoard, or else the project's recent ones and each new one.

    Use it in a `with` block, which gives its `url`. The curves grow until the block ends.
    """
    project = Project.find().root
    choice = _Choice(runs, project)
    with tempfile.TemporaryDirectory(prefix="ctk-board-", ignore_cleanup_errors=True) as logdir:
        shown = _Shown(Path(logdir))
        shown.add(choice.new_records())
        copies.remove_old_mirrors()
        for cluster, follower in shown.followers.items():
            follower.look(may_ask=cluster in choice.clusters, shows_progress=True)
        _say_what_is_shown(shown)
        with serving(Path(logdir), project) as server, shown.following(choice):
            _say_how_to_reach(server.url)
            board = Board(url=server.url, runs=[each.run.id for each in shown.runs])
            board._server = server
            yield board


class _Choice:
    """The runs to show. An allocation stands for the runs in it."""

    def __init__(self, runs: Sequence[RunRef], project: Path) -> None:
        named = [lookup.find_cached(run) for run in runs or [None]]
        self.clusters = {record.run.cluster for record in named}  # which may ask for a login
        self._ids = {record.run.id for record in named}
        self._project = None if runs else project
        self._seen: set[str] = set()

    def new_records(self) -> list[RunRecord]:
        entries = projects.entries_of(self._project) if self._project else records.entries()
        loaded = filter(None, (entry.load() for entry in entries if entry.run_id not in self._seen))
        new = list(loaded)
        self._seen |= {record.run.id for record in new}
        new = [record for record in new if not record.is_allocation]
        if self._project:
            return [each for age, each in enumerate(new) if age < _RECENT or each.run.is_active]
        return [each for each in new if self._ids & {each.run.id, each.run.allocation}]


class _Shown:
    """Each cluster has a thread, so that one which does not answer holds up no other."""

    def __init__(self, logdir: Path) -> None:
        self.followers: dict[str, Follower] = {}
        self._logdir = logdir

    @property
    def runs(self) -> list[FollowedRun]:
        return [run for follower in self.followers.values() for run in follower.runs]

    def add(self, new: Sequence[RunRecord]) -> None:
        for record in new:
            follower = self.followers.setdefault(record.run.cluster, Follower(record.run.cluster))
            follower.runs.append(FollowedRun(record, self._logdir))

    @contextmanager
    def following(self, choice: _Choice) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=(choice, stop), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _follow(self, choice: _Choice, stop: threading.Event) -> None:
        threads: dict[str, threading.Thread] = {}
        while True:
            for cluster in self.followers.keys() - threads.keys():
                follow = self.followers[cluster].follow
                threads[cluster] = threading.Thread(target=follow, args=(stop,), daemon=True)
                threads[cluster].start()
            if stop.wait(_SECONDS_BETWEEN_LOOKS):
                break
            with suppress(CtkError, OSError):  # such as a run that is just being forgotten
                self.add(choice.new_records())
        for thread in threads.values():
            thread.join(_SECONDS_TO_STOP)


def _say_what_is_shown(shown: _Shown) -> None:
    found = [each.run.id for each in shown.runs if not each.view.is_empty]
    empty = [each for each in shown.runs if each.view.is_empty]
    gone = [each.run.id for each in empty if each.search.is_gone and not each.run.is_active]
    waiting = [each.run.id for each in empty if each.run.id not in gone]
    if found:
        messages.say(f"Showing {messages.abbreviated(found)}.")
    if gone:
        messages.say(f"Gone from the cluster, with no copy here: {messages.abbreviated(gone)}.")
    if waiting or not shown.runs:
        where = f" in {messages.abbreviated(waiting)}" if waiting else ""
        messages.say(
            f"There are no event files{where} yet. "
            "Those that a job writes under /outputs or /workspace appear by themselves."
        )


def _say_how_to_reach(url: str) -> None:
    if "SSH_CONNECTION" in os.environ:
        port = urlsplit(url).port
        messages.say(
            f"TensorBoard is on {socket.gethostname()}. To reach it from your own machine, "
            f"connect with `ssh -L {port}:127.0.0.1:{port}`."
        )
