"""What every scheduler can do."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import PurePosixPath
from typing import IO, ClassVar, Protocol

from ctk.clusters.host import Feed, Host, Script, script
from ctk.clusters.slurm import State

Write = Callable[[bytes], object]


class JobFolder(Protocol):
    """What a scheduler needs to know of a job's folder."""

    @property
    def path(self) -> PurePosixPath: ...
    @property
    def script(self) -> PurePosixPath: ...
    @property
    def terminal_script(self) -> PurePosixPath: ...
    @property
    def cancelled(self) -> PurePosixPath: ...
    @property
    def note_patterns(self) -> Sequence[str]: ...
    def log(self, task: int | None) -> PurePosixPath: ...


class Scheduler(ABC):
    """A scheduler has two halves: these methods, and the bash functions in scripts/.

    The functions let a script do its own work and ask the scheduler in one trip to the cluster.
    """

    name: ClassVar[str]
    function_files: ClassVar[tuple[str, ...]]  # a later one replaces functions of an earlier one
    is_local: ClassVar[bool]
    listen_address: ClassVar[str]  # where a server in a job listens, so that ctk can reach it

    def __init__(self, host: Host) -> None:
        self.host = host

    def call(self, script: Script, *arguments: object, feed: Feed | None = None) -> str:
        """Run a script on the host, with this scheduler's bash functions defined."""
        return self.host.call(self._with_functions(script), *arguments, feed=feed)

    def stream(self, script: Script, *arguments: object) -> AbstractContextManager[IO[bytes]]:
        """Like `call`, for output that is read as it comes."""
        return self.host.stream(self._with_functions(script), *arguments)

    @property
    @abstractmethod
    def where(self) -> str:
        """The place's name in a message."""

    @abstractmethod
    def start(self, folder: JobFolder, tasks: Sequence[int], show: Write | None) -> bool:
        """Start a job that was queued, unless the queue does that. Return whether it has ended.

        If ctk runs the job itself, it waits and gives the output to `show`. If `show` is None, it
        leaves the job in the background.
        """

    @abstractmethod
    def terminal_script(self, folder: JobFolder, options: Sequence[str], setup: str) -> str:
        """The bash that starts the job on a terminal, in an allocation with these options."""

    @abstractmethod
    def terminal_command(self, folder: JobFolder) -> list[str]:
        """The command that runs that script from this machine's terminal."""

    @abstractmethod
    def cancel(self, folder: JobFolder, job_id: str | None) -> None:
        """Tell the job to end, and keep it from running again."""

    @abstractmethod
    def cancel_tasks(
        self, folder: JobFolder, job_id: str | None, tasks: Sequence[int], jobs: Sequence[int]
    ) -> None:
        """Like `cancel`, for some tasks. `jobs` are those of the array that have no other task."""

    @abstractmethod
    def state_outside_queue(
        self, folder: JobFolder, notes: dict[str, str], runner_pid: int | None
    ) -> State | None:
        """The state of a job that no queue lists, if the job is still to end."""

    @abstractmethod
    def address_of(self, node: str) -> str:
        """The name by which the host reaches a node."""

    def _with_functions(self, own: Script) -> Script:
        includes = (*own.includes, *(script(__file__, name).path for name in self.function_files))
        return dataclasses.replace(own, includes=includes, login=True)
