"""Edits on this machine reach the workspace of a running session.

A session is a shell, a notebook or an allocation. The code of any other job never changes.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, Unreachable
from ctk.common.project import Project
from ctk.runs.access.watcher import Watcher
from ctk.runs.access.workspace import Absent, Workspace
from ctk.runs.records import RunRecord

_SECONDS_BETWEEN_FULL_LOOKS = 10  # for what the watcher cannot see, such as git's own ignore lists
_SHARE_FOR_FULL_LOOKS = 0.01  # of the time, so that a large project gets them less often
_LONGEST_PAUSE_SECONDS = 30  # after a failure
_SECONDS_TO_FINISH = 3


def send_once(record: RunRecord, cluster: Cluster) -> None:
    """Bring a session's workspace up to the project's present code."""
    if not _follows_this_project(record):
        return
    workspace, failure = Workspace(record, cluster), None
    try:
        with suppress(Absent):
            workspace.update(may_ask=True)
    except Unreachable:
        raise
    except (CtkError, OSError) as error:  # the user must still be able to enter the job
        failure = error
    _report(record, workspace, failure)


@contextmanager
def kept_fresh(record: RunRecord, cluster: Cluster) -> Iterator[None]:
    """Send each edit to a session's workspace, until the block ends. Only then is anything said."""
    if not _follows_this_project(record):
        yield
        return
    # A Cluster of its own, so that a failure here never makes the caller's log in again.
    sender = _Sender(Workspace(record, Cluster(cluster.name)))
    sender.start()
    try:
        yield
    finally:
        sender.stop.set()
        sender.join(_SECONDS_TO_FINISH)
        _report(record, sender.workspace, sender.failure)


def _follows_this_project(record: RunRecord) -> bool:
    job = record.job_if_known()
    if not job or not job.experiment.is_session or not record.is_own:
        return False
    try:
        return Project.find().root == job.experiment.project_root
    except CtkError:  # a mistake in ctk.toml, which sending reports if it is this project's
        return Path.cwd().resolve().is_relative_to(job.experiment.project_root)


def _report(record: RunRecord, workspace: Workspace, failure: Exception | None) -> None:
    run_id = record.run.id
    if workspace.kept:
        messages.warn(
            f"run {run_id} kept its own version of {messages.abbreviated(workspace.kept)}, which "
            f"changed both there and here. `ctk fetch {run_id}` brings that version home."
        )
    if failure:
        messages.warn(f"your latest edits may not have reached run {run_id}: {failure}")


class _Stopped(Exception):
    """The terminal has closed."""


class _Sender(threading.Thread):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(daemon=True)
        self.workspace, self.stop = workspace, threading.Event()
        self.failure: Exception | None = None  # of the last try
        self._watcher = Watcher()

    def run(self) -> None:
        messages.silence_this_thread()
        pause = 1
        while not self.stop.is_set():
            try:
                self._send_and_wait()
                pause = 1
            except _Stopped:
                return
            except Exception as error:  # a traceback would garble the terminal
                self.failure = error
                self._watcher.wait(self.stop, pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _send_and_wait(self) -> None:
        started = time.thread_time()
        try:
            self.workspace.update(may_ask=False)
        except Absent:
            self.failure = None
            self.workspace.wait_until_present(self._check_stop)
            return
        self.failure = None
        if not self._watcher.follow(self.workspace.project_files, map(str, self.workspace.roots)):
            busy = time.thread_time() - started
            seconds = max(_SECONDS_BETWEEN_FULL_LOOKS, busy / _SHARE_FOR_FULL_LOOKS)
            self._watcher.wait(self.stop, seconds)

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise _Stopped
