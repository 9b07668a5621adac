"""How runs look on a terminal and in CSV."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from ctk.cli import live
from ctk.cli.output import print_fields, print_table
from ctk.common import messages, shell, units
from ctk.jobs.folder import RunFolder

if TYPE_CHECKING:
    from ctk.runs.model import Attempt, Run
    from ctk.runs.provenance import Provenance

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def print_run(run: Run) -> None:
    print_fields(_summary(run))
    if run.live:
        live.print_nodes(run.live)
    if run.tasks:
        print()
        print_tasks(run, as_csv=False)


def print_runs(runs: Sequence[Run], *, as_csv: bool) -> None:
    header = ("id", "name", "cluster", "job_id", "state", "exit_code", "submitted")
    rows = [
        (r.id, r.name, r.cluster, r.job_id, r.state, r.exit_code, _time(r.submitted_at))
        for r in runs
    ]
    _print_rows(header, rows, as_csv)


def print_tasks(run: Run, *, as_csv: bool) -> None:
    """A row for each task, or one for a run that is no array."""
    given = {task.index: task.parameters for task in run.tasks}
    keys = list({key: None for task in run.tasks for key in task.parameters})
    metrics = list({name: None for part in (run, *run.tasks) for name in part.metrics})
    own = ["task", *keys, "state", "exit_code"]
    header = [*own, *(f"metrics.{name}" if name in own else name for name in metrics)]
    rows = [
        [index, *(given[index or 0].get(key) for key in keys), part.state, part.exit_code]
        + [part.metrics.get(name) for name in metrics]
        for index, part in run.parts
    ]
    if not as_csv and any(task.live for task in run.tasks):
        header += live.TASK_COLUMNS
        for row, task in zip(rows, run.tasks, strict=True):
            row += live.task_cells(task.live)
    _print_rows(header, rows, as_csv)


def print_provenance(run: Provenance) -> None:
    git, usage = run.git, run.usage
    fields = _summary(run) | {
        "command": shell.join(run.command),
        "launcher": f"{run.launcher}, {run.resources.procs_per_node} process(es) on each node",
        "image": run.image and f"{run.image.name} {run.image.digest}",
        "commit": git and git.commit,
        "uncommitted": git and "\n".join(git.changed),
        "asked for": run.resources,
        "account": run.resources.account,
        "partition": run.resources.partition,
        "datasets": "\n".join(
            f"{d.name} = {d.uploaded_from or d.path}{' (staged)' if d.staged else ''}"
            for d in run.datasets
        ),
        "env": "\n".join(f"{name}={shell.quote(value)}" for name, value in run.env.items()),
        "secrets": ", ".join(run.secrets),
        "script": RunFolder(PurePosixPath(run.folder)).script,
    }
    if usage:
        gpu = "" if usage.gpu_percent is None else f", GPUs {usage.gpu_percent}% busy"
        peak = units.slurm_memory(usage.peak_megabytes)
        fields["used"] = (
            f"{usage.cpus} CPU, {peak} at peak{gpu}, for {units.duration(usage.seconds)}"
        )
        fields["next time"] = usage.advice and f"{usage.advice} would be enough"
    for label, part in [("", run), *((f"task {task.index}, ", task) for task in run.tasks)]:
        fields |= {
            f"{label}attempt {attempt.number}": _describe(attempt) for attempt in part.history
        }
    print_fields(fields)
    task = f" of task {run.tasks[0].index}" if run.tasks else ""
    for attempt, commands in run.commands.items():
        print(f"\nAttempt {attempt}{task} ran:")
        print(messages.harmless("\n".join(f"  {command}" for command in commands)))
    if git and git.diff:
        print(f"\n{messages.harmless(git.diff) if sys.stdout.isatty() else git.diff}", end="")


def spreadsheet_safe(value: object) -> str:
    """Quote a cell that starts like a formula, which a spreadsheet would run."""
    text = "" if value is None else _text(value)
    looks_like_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r")
    return f"'{text}" if looks_like_formula and not _NUMBER.fullmatch(text) else text


def _summary(run: Run) -> dict[str, object]:
    job = f"job {run.job_id} on " if run.job_id else ""
    return {
        "run": f"{run.id} ({run.name}), {job}{run.cluster}",
        "state": run.state + (f", exit code {run.exit_code}" if run.exit_code else ""),
        "inside": run.allocation and f"allocation {run.allocation}",
        "attempts": run.attempts if run.attempts > 1 else None,
        **live.fields(run),
        "why": run.reason,
        "may start": _time(run.estimated_start),
        "metrics": run.metrics_error
        or ", ".join(f"{name}={_text(value)}" for name, value in run.metrics.items()),
        "output": run.error,
        "next": run.next_step,
    }


def _describe(attempt: Attempt) -> str:
    parts = [
        ",".join(attempt.nodes),
        attempt.gpus and f"{len(attempt.gpus)} × {attempt.gpus[0]}, driver {attempt.driver}",
        f"{_time(attempt.started_at)} to {_time(attempt.ended_at) or '?'}",
        attempt.exit_code is not None and f"exit code {attempt.exit_code}",
    ]
    return "; ".join(str(part) for part in parts if part)


def _print_rows(header: Sequence[str], rows: Sequence[Sequence[object]], as_csv: bool) -> None:
    if as_csv:
        shown = messages.harmless if sys.stdout.isatty() else str  # a file gets the text as it is
        cells = ([shown(spreadsheet_safe(value)) for value in row] for row in (header, *rows))
        csv.writer(sys.stdout).writerows(cells)
    else:
        print_table(header, ([None if v is None else _text(v) for v in row] for row in rows))


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _time(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None
