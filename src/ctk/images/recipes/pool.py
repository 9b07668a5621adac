"""Runs a build's steps side by side, and stops them all when one fails."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from ctk.common import messages

P = ParamSpec("P")
T = TypeVar("T")

_MOST_THREADS = 12


class BuildPool:
    def __init__(self) -> None:
        self._thread_ids: list[int] = []
        self._futures: list[Future[Any]] = []
        self._show: Callable[[str], None] = messages.detail
        # More threads than cores, since some wait for the network.
        size = min(len(os.sched_getaffinity(0)) + 2, _MOST_THREADS)
        self._executor = ThreadPoolExecutor(size, initializer=self._register_thread)

    def start(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        self._futures.append(future := self._executor.submit(work, *args, **kwargs))
        return future

    def finish(
        self, futures: Sequence[Future[T]], title: str, names: Mapping[Future[T], str] | None = None
    ) -> list[T]:
        """Wait for these, showing the `names` of those that run. Any step's failure is raised."""
        try:
            return self._wait(futures, title, names or {})
        finally:
            # The caller has now seen how these ended, and may go on after a failure.
            self._futures = [
                future for future in self._futures if not (future in futures and future.done())
            ]

    def _wait(
        self, futures: Sequence[Future[T]], title: str, names: Mapping[Future[T], str]
    ) -> list[T]:
        if wait(futures, timeout=0.1).not_done:
            with self.step(title):
                while not all(future.done() for future in futures):
                    running = [future for future in self._futures if not future.done()]
                    for future in self._futures:
                        if future.done():
                            future.result()
                    if names:
                        unfinished = (name for future, name in names.items() if not future.done())
                        self.show(", ".join(unfinished))
                    wait(running, return_when=FIRST_COMPLETED)
        return [future.result() for future in futures]

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        try:
            with messages.step(title) as self._show:
                yield
        finally:
            self._show = messages.detail

    def show(self, line: str) -> None:
        """Show the latest line of any step's output."""
        self._show(line)

    def __enter__(self) -> BuildPool:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        while running := [future for future in self._futures if not future.done()]:
            self._stop_programs()
            wait(running, timeout=0.1)

    def _register_thread(self) -> None:
        self._thread_ids.append(threading.get_native_id())

    def _stop_programs(self) -> None:
        """End the programs that the threads wait for. A thread itself cannot be interrupted."""
        for thread_id in self._thread_ids:
            with suppress(OSError):
                for child in Path(f"/proc/self/task/{thread_id}/children").read_text().split():
                    os.kill(int(child), signal.SIGTERM)
