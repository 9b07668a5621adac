"""How often a wait looks at the cluster."""

from __future__ import annotations

import time

# The Alliance and other sites forbid a program to run squeue every few seconds.
_QUESTIONS_IN_RESERVE = 10
_SECONDS_TO_EARN_A_QUESTION = 30


class Backoff:
    """Pauses that grow from the shortest to the longest."""

    def __init__(self, shortest: float, longest: float, factor: float = 2) -> None:
        self._shortest, self._longest, self._factor = shortest, longest, factor
        self.reset()

    def reset(self) -> None:
        self._seconds = self._shortest

    def next_pause(self) -> float:
        pause, self._seconds = self._seconds, min(self._seconds * self._factor, self._longest)
        return pause


class SlurmPace:
    """When to ask Slurm: soon only once a minute, but at once when the run's files have news.

    Whatever the files do, any period has at most ten questions, and one more for each 30 seconds.
    """

    def __init__(self) -> None:
        self._pauses = Backoff(5, 60)
        self._wanted_at = self._allowed_at = self._reserve_full_at = time.monotonic()

    @property
    def due(self) -> float:
        return max(self._wanted_at, self._allowed_at)

    def note_question(self) -> None:
        now = time.monotonic()
        self._wanted_at = now + self._pauses.next_pause()
        self._reserve_full_at = max(self._reserve_full_at, now) + _SECONDS_TO_EARN_A_QUESTION
        reserve_seconds = (_QUESTIONS_IN_RESERVE - 1) * _SECONDS_TO_EARN_A_QUESTION
        self._allowed_at = self._reserve_full_at - reserve_seconds

    def ask_now(self) -> None:
        self._wanted_at = time.monotonic()

    def expect_end(self) -> None:
        """Ask now and a few times soon after: Slurm calls a job ended only after its epilog."""
        self._pauses = Backoff(1, 60)
        self.ask_now()
