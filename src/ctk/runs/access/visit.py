"""A way into a running job: one more container on its node, with its mounts and variables."""

from __future__ import annotations

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import messages, shell
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.runs import lookup, projects
from ctk.runs.following.log_reader import Filter
from ctk.runs.following.waiting import Watcher
from ctk.runs.model import Progress, Run
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.state import status

MARKER = b"ctk-visit\n"  # lib/visit.sh prints it

_IS_READY = script(__file__, "is_ready_for_visit")


@dataclass(frozen=True)
class Visit:
    record: RunRecord
    cluster: Cluster
    task: int | None
    node: str

    @property
    def attempt_folder(self) -> PurePosixPath:
        folder, part = self.record.run_folder, dict(self.record.run.parts)[self.task]
        return folder.path / folder.task(self.task) / folder.attempt(part.attempts)

    def command(
        self,
        words: Sequence[str],
        *,
        terminal: bool = False,
        is_work: bool = False,
        binds: Sequence[tuple[str, str]] = (),
        image: PurePosixPath | None = None,
    ) -> list[str]:
        """The command line that runs these words in the container, from this machine.

        With no `terminal`, its own output follows the line MARKER. With `is_work`, an allocation
        is not idle for as long as it runs. `binds` are read-only, and `image` replaces the job's.
        """
        request = {
            "words": f"({shell.join(words)})",
            "extra_binds": f"({shell.join(path for bind in binds for path in bind)})",
            "other_image": shell.quote(image or ""),
            "on_terminal": "yes" if terminal else "no",
            "is_work": "yes" if is_work else "no",
            "setup": shell.quote(self.cluster.profile.setup),
        }
        code = " ".join(f"{name}={value}" for name, value in request.items())
        bash = ["bash"] if self.cluster.is_local else ["bash", "-l"]
        program = str(self.record.run_folder.library / "visit.sh")
        encoded = base64.b64encode(os.fsencode(code)).decode()
        line = [*bash, program, str(self.attempt_folder), self.node, encoded]
        return self.cluster.host.command(line, terminal=terminal)


def find(run: RunRef, *, task: int | None = None, node: str | None = None) -> Visit:
    """Wait until the run can be visited. None is the project's latest that waits or runs."""
    record = _latest_active() if run is None else status.current(run)
    cluster = Cluster(record.run.cluster)
    task = _choose_task(record.run, task)
    if visit := _if_ready(record, cluster, task, node):
        return visit
    with messages.step(f"Waiting for run {record.run.id} to start") as show:
        looks = Watcher(record, cluster, Filter(), None).looks()
        while not (visit := _if_ready(record, cluster, task, node)):
            show(record.run.reason or "")
            next(looks, None)
    return visit


def skip_greeting(output: IO[bytes]) -> bool:
    """Read what the login's start-up files print. Return False if the visit did not begin."""
    return any(line == MARKER for line in iter(output.readline, b""))


def _latest_active() -> RunRecord:
    entries = projects.entries_of(Project.find().root)
    unsettled = [record for record in lookup.readable(entries) if not record.settled]
    status.refresh_all(unsettled)
    for state in ("running", "pending"):
        if found := next((record for record in unsettled if record.run.state == state), None):
            return found
    return status.current(None)  # the error then says what became of it


def _choose_task(run: Run, task: int | None) -> int | None:
    if task is not None and task not in dict(run.parts):
        raise UsageError(f"run {run.id} has no task {task}.")
    if task is not None or not run.tasks:
        return task
    return min(run.tasks, key=lambda each: (each.state != "running", not each.is_active)).index


def _active_part(run: Run, task: int | None) -> Progress:
    part = dict(run.parts)[task]
    if not part.is_active:
        what = f"run {run.id}" if task is None else f"task {task} of run {run.id}"
        raise CtkError(
            f"{what} is not running any more: its state is {part.state}.",
            f"`ctk fetch {run.id}` brings its results, and `ctk shell` opens a new container.",
        )
    return part


def _choose_node(nodes: Sequence[str], node: str | None) -> str:
    if node and node not in nodes:
        raise UsageError(f"the job has no node '{node}'.", f"Its nodes are {', '.join(nodes)}.")
    return node or nodes[0]


def _if_ready(
    record: RunRecord, cluster: Cluster, task: int | None, node: str | None
) -> Visit | None:
    """A node that still stages the job's data takes no visit."""
    run, part = record.run, _active_part(record.run, task)
    attempt = part.history[-1] if part.state == "running" and part.history else None
    if not attempt or not attempt.nodes or attempt.ended_at:
        return None
    visit = Visit(record, cluster, task, _choose_node(attempt.nodes, node))
    answer = cluster.host.call(_IS_READY, run.folder, visit.attempt_folder, visit.node)
    if answer.strip() == "old":
        raise CtkError(
            f"run {run.id} was submitted by an earlier ctk, whose jobs have no way in.",
            "Runs that you submit or resume from now on have one.",
        )
    return visit if answer.strip() == "yes" else None
