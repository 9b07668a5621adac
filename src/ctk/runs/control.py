"""Waiting for a run."""

from __future__ import annotations

import time

from ctk.clusters.cluster import Cluster
from ctk.clusters.schedulers.base import Write
from ctk.common import messages, units
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable
from ctk.runs import log_reader, lookup
from ctk.runs.log_reader import Filter, Reader
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.state import status

_SECONDS_OF_SILENCE_TOLERATED = 600


class _Backoff:
    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self.reset()

    def reset(self) -> None:
        self._seconds, self.due = self._shortest, time.monotonic()

    def later(self) -> None:
        self.due = time.monotonic() + self._seconds
        self._seconds = min(self._seconds * 1.5, self._longest)


@public()
def wait(run: RunRef = None, *, follow: bool = False, timeout: float | str | None = None) -> Run:
    """Wait for a run to end. `timeout` is seconds, or text like "2h". `follow` prints its log."""
    seconds = units.parse_seconds(timeout) if isinstance(timeout, str) else timeout
    return watch(lookup.find(run), Filter(), log_reader.show if follow else None, seconds)


def watch(
    record: RunRecord, wanted: Filter, write: Write | None, timeout: float | None = None
) -> Run:
    """Wait for the run to end, and give its output to `write`.

    The run's files are read often. Slurm is asked when they change, and otherwise less and less.
    """
    run, cluster = record.run, Cluster(record.run.cluster)
    if record.settled and not write:
        return run
    reader = Reader(record, cluster, wanted, write)
    files, slurm = _Backoff(0.2, 5), _Backoff(1, 60)
    began = last_answer = time.monotonic()
    notes, told = b"", None
    try:
        while True:
            try:
                if time.monotonic() >= slurm.due:
                    slurm.later()
                    status.refresh([record], cluster)
                    told = _tell_why_pending(run, told)
                    last_answer = time.monotonic()
                ended = not run.is_active
                if record.has_folder and reader.read():
                    files.reset()
                if ended:
                    reader.flush()
                    return run
            except Unreachable as error:
                if time.monotonic() - last_answer > _SECONDS_OF_SILENCE_TOLERATED:
                    raise Unreachable(error.cause, _how_to_go_on(run)) from None
                if told != "unreachable":
                    messages.warn(f"{error.cause}\nThe job is not affected. Trying again ...")
                    told = "unreachable"
            if reader.notes != notes:
                notes = reader.notes
                slurm.reset()
                slurm.later()
                files.reset()
            if timeout is not None and time.monotonic() - began >= timeout:
                waited = units.duration(round(timeout))
                raise CtkError(f"run {run.id} is still {run.state} after {waited}.")
            files.later()
            time.sleep(max(0, min(files.due, slurm.due) - time.monotonic()))
    except KeyboardInterrupt:
        messages.say(f"\n{_how_to_go_on(run)}")
        raise


def _tell_why_pending(run: Run, told: str | None) -> str | None:
    reason = run.reason if run.state == "pending" else None
    if reason and reason != told:
        messages.say(f"Pending: {reason}.")
    return reason


def _how_to_go_on(run: Run) -> str:
    return (
        f"Run {run.id} goes on: `ctk logs -f {run.id}` follows it, `ctk cancel {run.id}` ends it."
    )
