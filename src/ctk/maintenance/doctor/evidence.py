"""What the doctor's job has left behind: its log, its nodes' notes and its fetched files."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ctk.clusters.host import read_reply, script
from ctk.common import stored
from ctk.common.errors import CtkError, Unreachable
from ctk.jobs.folder import RunFolder
from ctk.jobs.resources import Resources
from ctk.jobs.spec import JobSpec
from ctk.runs.following import logs
from ctk.runs.model import Run
from ctk.runs.results import fetch

_READ_NODES = script(__file__, "read_nodes")
_REPORT = re.compile(r"doctor:(\{.*\})")
# Python's faulthandler writes this as it ends a process that hangs.
_HANG = re.compile(r"^(?:\[rank (\d+)\] )?Timeout \([\d:.]+\)!", re.MULTILINE)


class Stage(stored.Record):
    """How far one rank has come in one stage of check_gpu.py, with what it found there."""

    stage: str
    state: Literal["begun", "done", "failed", "hung"]
    rank: int
    node: str
    error: str = ""
    seconds: float = 0  # the stage's limit; once `bandwidth` is done, the time of one all-reduce
    infiniband: list[str] = []
    driver: str | None = None
    sha256: str = ""
    name: str | None = None
    version: str = ""
    gpus: list[str] = []
    paths: list[str] = []
    is_right: bool = False
    on_gpu: bool = False
    backend: str = ""
    ranks: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Evidence:
    run: Run
    resources: Resources
    log: str  # without what the profile's `setup` printed before the job began
    nodes_with_step: set[str] = field(default_factory=set)
    gpus: dict[str, list[tuple[str, str]]] = field(default_factory=dict)  # driver and name, by node
    results: Path | None = None  # the fetched files
    fetch_error: str = ""

    @property
    def nodes(self) -> list[str]:
        return self.run.history[-1].nodes if self.run.history else []

    def stages(self, name: str) -> list[Stage]:
        """Each rank's last word about this stage."""
        hung = {int(rank or 0) for rank in _HANG.findall(self.log)}
        latest = {}
        for text in _REPORT.findall(self.log):
            with suppress(ValidationError):  # a line that was cut short
                found = Stage.model_validate_json(text)
                if found.state == "begun" and found.rank in hung:
                    found.state = "hung"
                if found.stage == name:
                    latest[found.rank] = found
        return [latest[rank] for rank in sorted(latest)]

    def output(self, name: str) -> str | None:
        """A fetched file of /outputs."""
        with suppress(OSError):
            if self.results:
                return (self.results / "outputs" / name).read_text("utf-8", errors="replace")
        return None

    @property
    def other_output(self) -> str:
        return "\n".join(line for line in self.log.splitlines() if not _REPORT.search(line))


def gather(run: Run, spec: JobSpec, results: Path) -> Evidence:
    attempt = f"{run.folder}/{RunFolder.attempt(run.attempts)}"
    reply = read_reply(spec.cluster.host.call(_READ_NODES, attempt))
    gpus: dict[str, list[tuple[str, str]]] = {}
    for line in reply.get("gpu", []):
        if found := re.fullmatch(r"(\S+) ([\d.]+), (.+)", line):
            gpus.setdefault(found[1], []).append((found[2], found[3]))
    log = logs.logs(run)
    header = RunFolder.ATTEMPT_HEADER.search(log)
    log = log[header.end() :] if header else ""
    # A node that has only complained, as of a missing driver, has had a step too.
    with_step = {*reply.get("step", []), *re.findall(r"^ctk: (\S+): ", log, re.MULTILINE)}
    fetched, fetch_error = None, ""
    try:
        fetched = fetch.fetch(run, output=results).path
    except Unreachable:
        raise
    except CtkError as error:
        fetch_error = error.cause
    return Evidence(run, spec.placement.resources, log, with_step, gpus, fetched, fetch_error)
