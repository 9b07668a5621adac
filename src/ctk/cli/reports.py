"""How runs look on a terminal and in CSV."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from ctk.cli import live, tables
from ctk.cli.output import print_fields, print_table
from ctk.cli.tables import Need, TextColumn
from ctk.common import messages, shell, units
from ctk.jobs.folder import RunFolder
from ctk.runs.state.metrics import flatten

if TYPE_CHECKING:
    from ctk.runs.model import Attempt, Run
    from ctk.runs.provenance import Provenance
    from ctk.runs.results.fetch_list import Result


def print_run(run: Run, width: int | None = None) -> None:
    """`width` is the terminal's, if the text reaches it by another way than stdout."""
    print_fields(_summary(run))
    if run.live:
        live.print_nodes(run.live)
    if run.tasks:
        print()
        tables.print_fitted(_task_columns(run), width or tables.terminal_width())


def print_runs(runs: Sequence[Run], *, as_csv: bool) -> None:
    header = ("id", "name", "cluster", "job_id", "state", "exit_code", "submitted")
    rows = [
        (r.id, r.name, r.cluster, r.job_id, r.state, r.exit_code, _time(r.submitted_at))
        for r in runs
    ]
    (tables.print_csv if as_csv else print_table)(header, rows)


def print_tasks_as_csv(run: Run) -> None:
    """A row for each task, or one for a run that is no array."""
    given = {task.index: task.parameters for task in run.tasks}
    keys = _keys(given.values())
    # A nested metric keeps its column of JSON, which scripts may read. Its parts come last.
    values = {index: part.metrics | flatten(part.metrics) for index, part in run.parts}
    metrics = _keys([*(part.metrics for _, part in run.parts), *values.values()])
    own = ["task", *keys, "state", "exit_code"]
    rows = (
        [index, *(given[index or 0].get(key) for key in keys), part.state, part.exit_code]
        + [values[index].get(name) for name in metrics]
        for index, part in run.parts
    )
    tables.print_csv([*own, *(_metric_title(name, own) for name in metrics)], rows)


def print_provenance(run: Provenance) -> None:
    git, usage = run.git, run.usage
    fields = _summary(run) | {
        "command": shell.join(run.command),
        "launcher": f"{run.launcher}, {run.resources.procs_per_node} process(es) on each node",
        "image": run.image and f"{run.image.name} {run.image.digest}",
        "image file": run.image_path,
        "commit": git and git.commit,
        "uncommitted": git and "\n".join(git.changed),
        "asked for": run.resources,
        "account": run.resources.account,
        "partition": run.resources.partition,
        "datasets": "\n".join(
            f"{d.name} = {d.uploaded_from or d.path}{' (staged)' if d.staged else ''}"
            for d in run.datasets
        ),
        "models": "\n".join(f"{model} at commit {model.commit}" for model in run.models),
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


def print_results(results: Sequence[Result]) -> None:
    rows = (
        (
            messages.size(each.size) if each.target is None else "link",
            _time(each.modified_at),
            "yes" if each.fetched else "no",
            each.name if each.target is None else f"{each.name} -> {each.target}",
        )
        for each in results
    )
    if results:
        print_table(("size", "modified", "fetched", "name"), rows)
    total = messages.size(sum(each.size for each in results))
    missing = messages.size(sum(each.size for each in results if not each.fetched))
    messages.say(f"{len(results)} file(s), {total} in all. {missing} of it is not fetched.")


def _task_columns(run: Run) -> list[TextColumn]:
    tasks, given = run.tasks, [task.parameters for task in run.tasks]
    columns = [TextColumn.of("task", (task.index for task in tasks), Need.ALWAYS)]
    for key in _keys(given):
        values = [parameters.get(key) for parameters in given]
        columns.append(TextColumn.of(key, values, Need.HIGH if len(set(values)) > 1 else Need.LOW))
    columns.append(TextColumn.of("state", (task.state for task in tasks), Need.ALWAYS))
    has_failures = any(task.exit_code for task in tasks)
    codes = (task.exit_code for task in tasks)
    columns.append(TextColumn.of("exit_code", codes, Need.HIGH if has_failures else Need.LOW))

    own, metrics = [column.title for column in columns], [flatten(task.metrics) for task in tasks]
    for name in _keys(metrics):
        cells = (tables.metric_cell(of_task.get(name)) for of_task in metrics)
        columns.append(TextColumn.of(_metric_title(name, own), cells))
    if any(task.live for task in tasks):
        uses = zip(*(live.task_cells(task.live) for task in tasks), strict=True)
        columns += map(TextColumn.of, live.TASK_COLUMNS, uses)
    return columns


def _keys(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    return list({key: None for mapping in mappings for key in mapping})


def _metric_title(name: str, taken: Sequence[str]) -> str:
    return f"metrics.{name}" if name in taken else name


def _summary(run: Run) -> dict[str, object]:
    job = f"job {run.job_id} on " if run.job_id else ""
    metrics = (f"{name}={tables.rounded(value)}" for name, value in flatten(run.metrics).items())
    return {
        "run": f"{run.id} ({run.name}), {job}{run.cluster}",
        "state": run.state + (f", exit code {run.exit_code}" if run.exit_code else ""),
        "inside": run.allocation and f"allocation {run.allocation}",
        "from": run.from_run and f"run {run.from_run}",
        "after": ", ".join(run.after),
        "attempts": run.attempts if run.attempts > 1 else None,
        **live.fields(run),
        "why": run.reason,
        "may start": _time(run.estimated_start),
        "metrics": run.metrics_error or ", ".join(metrics),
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


def _time(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None
