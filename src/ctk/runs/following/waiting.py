"""Waiting for a run."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ctk.clusters import deadline
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.clusters.schedulers.base import Write
from ctk.common import messages, units
from ctk.common.api import public
from ctk.common.errors import CtkError, LoginRefused, Unreachable
from ctk.jobs.folder import RunFolder
from ctk.runs import dropping, lookup
from ctk.runs.following import log_reader
from ctk.runs.following.log_reader import Filter, Reader
from ctk.runs.following.pace import Backoff, SlurmPace
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.state import status

_HAS_ENDED = script(__file__, "has_ended")
_SECONDS_OF_SILENCE_TOLERATED = 600
_SECONDS_FOR_A_LAST_LOOK = 5  # after a timeout, so that even a timeout of 0 looks once


@public()
def wait(run: RunRef = None, *, follow: bool = False, timeout: float | str | None = None) -> Run:
    """Wait for a run to end. `timeout` is seconds, or text like "2h". `follow` prints its log."""
    seconds = units.parse_seconds(timeout) if isinstance(timeout, str) else timeout
    with deadline.within(_with_last_look(seconds)):  # finding the run may ask a cluster too
        ended = watch(lookup.find(run), Filter(), log_reader.show if follow else None, seconds)
    dropping.catch_up()
    return ended


def watch(
    record: RunRecord, wanted: Filter, write: Write | None, timeout: float | None = None
) -> Run:
    """Wait for the run to end, and give its output to `write`."""
    if record.settled and not write:
        return record.run
    with saying_how_to_go_on(record), deadline.within(_with_last_look(timeout)):
        for _ in Watcher(record, Cluster(record.run.cluster), wanted, write).looks(timeout):
            pass
    return record.run


@contextmanager
def saying_how_to_go_on(record: RunRecord) -> Iterator[None]:
    """Ctrl-C ends only the waiting, and the user has to know that."""
    try:
        yield
    except KeyboardInterrupt:
        messages.say(f"\n{_how_to_go_on(record.run)}")
        raise


class Watcher:
    """Keeps a record up to date. It reads the run's files often, and asks Slurm seldom."""

    def __init__(
        self, record: RunRecord, cluster: Cluster, wanted: Filter, write: Write | None
    ) -> None:
        self._record, self._cluster = record, cluster
        self._reader = Reader(record, cluster, wanted, write)
        self._slurm = SlurmPace()
        self._file_pauses, self._failure_pauses = Backoff(0.2, 5, factor=1.5), Backoff(1, 60)
        self._last_answer = time.monotonic()
        self._notes = b""
        self._failure: Unreachable | None = None  # of the latest look
        self._has_warned = False
        self._pending_reason: str | None = None

    def looks(self, timeout: float | None = None) -> Iterator[Run]:
        """Yield the run after each look at it, for as long as it waits or runs."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            try:
                if self._look():
                    return
            except Unreachable as error:
                self._put_up_with(error)
                due = time.monotonic() + self._failure_pauses.next_pause()
            else:
                self._failure = None
                self._failure_pauses.reset()
                yield self._record.run
                due = min(time.monotonic() + self._file_pauses.next_pause(), self._slurm.due)
            if timeout is not None and (time.monotonic() >= end or deadline.has_passed()):
                raise self._timed_out(timeout)
            time.sleep(max(0, min(due, end) - time.monotonic()))

    def _look(self) -> bool:
        """Return whether the run has ended, with all of its output read."""
        if time.monotonic() >= self._slurm.due:
            self._ask_slurm()
        has_ended = not self._record.run.is_active
        if self._record.has_folder and self._reader.read():
            self._file_pauses.reset()
        if has_ended:
            self._reader.flush()
        elif self._reader.notes != self._notes:
            self._react_to_notes()
            self._notes = self._reader.notes
        return has_ended

    def _ask_slurm(self) -> None:
        self._slurm.note_question()
        status.refresh([self._record], self._cluster)
        self._last_answer, self._has_warned = time.monotonic(), False
        run = self._record.run
        reason = run.reason if run.state == "pending" else None
        if reason and reason != self._pending_reason:
            messages.say(f"Pending: {reason}.")
        self._pending_reason = reason

    def _react_to_notes(self) -> None:
        """An attempt has started or ended. In a sweep that happens all the time, and can wait."""
        run = self._record.run
        self._file_pauses.reset()
        # The last tasks come first, because they are the likeliest to be unfinished.
        tasks = [RunFolder.task(index) for index, part in reversed(run.parts) if part.is_active]
        if self._cluster.host.call(_HAS_ENDED, run.folder, *tasks).strip() == "yes":
            self._slurm.expect_end()
        elif self._notes and not run.tasks:
            self._slurm.ask_now()

    def _put_up_with(self, error: Unreachable) -> None:
        """Raise the error, unless trying again may help."""
        how_to_go_on = _how_to_go_on(self._record.run)
        if isinstance(error, LoginRefused):
            raise LoginRefused(error.cause, f"{error.next_step}\n{how_to_go_on}") from None
        if time.monotonic() - self._last_answer > _SECONDS_OF_SILENCE_TOLERATED:
            raise Unreachable(error.cause, how_to_go_on) from None
        self._failure = error
        if not self._has_warned and not deadline.has_passed():
            messages.warn(f"{error.cause}\nThe job is not affected. Trying again ...")
            self._has_warned = True

    def _timed_out(self, timeout: float) -> CtkError:
        run, waited = self._record.run, units.duration(round(timeout))
        if self._failure:
            cause = f"run {run.id} was last seen {run.state}, and the wait of {waited} is over."
            return Unreachable(f"{cause}\n{self._failure.cause}", _how_to_go_on(run))
        return CtkError(f"run {run.id} is still {run.state} after {waited}.")


def _with_last_look(timeout: float | None) -> float | None:
    return None if timeout is None else timeout + _SECONDS_FOR_A_LAST_LOOK


def _how_to_go_on(run: Run) -> str:
    return (
        f"Run {run.id} goes on: `ctk logs -f {run.id}` follows it, `ctk cancel {run.id}` ends it."
    )
