"""`ctk runs`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import ctk
from ctk.cli import live, tables
from ctk.cli.output import Json, print_json
from ctk.cli.tables import Need, TextColumn
from ctk.common import messages
from ctk.common.errors import UsageError

if TYPE_CHECKING:
    from ctk.runs.comparison.columns import Column
    from ctk.runs.comparison.rows import Row

# ctk's own columns that the table shows. The others appear when they are asked about.
_OWN_NEEDS = {
    "id": Need.ALWAYS,
    "task": Need.ALWAYS,
    "name": Need.HIGH,
    "state": Need.ALWAYS,
    "submitted": Need.LOW,
    "duration": Need.HIGH,
    "arguments": Need.HIGH,
}
_COMMIT_DIGITS = 10


def runs(
    chosen: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...",
            help="Only these runs. A name means all that have it. Default: the project's runs.",
            show_default=False,
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEST",
            help="Only rows that pass, such as 'val.loss<0.3' or 'name=lr-*'. Repeatable.",
        ),
    ] = None,
    sort: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY",
            help="Sort by a column, lowest first. -KEY puts the highest first. Repeatable.",
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the first N rows.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="The runs of every project.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with nothing rounded.")] = False,
    json: Json = False,
) -> None:
    """List and compare runs: their arguments, duration and metrics.

    The metrics are what a script writes to /outputs/metrics.json.
    """
    if csv and json:
        raise UsageError("--csv cannot be combined with --json.")
    where, sort = where or [], sort or []
    rows = ctk.compare_runs(*chosen or [], where=where, sort=sort, limit=limit, everything=every)
    if json:
        print_json(rows)
    elif rows or csv:
        _print(rows, where, sort, as_csv=csv)
    elif where:
        messages.say("No run passes these tests.")
    else:
        others = "" if every else " `ctk runs --all` lists every project's."
        messages.say(f"There are no runs yet.{others}")
    if broken := next((row for row in rows if row.metrics_error), None):
        task = "" if broken.task is None else f", task {broken.task}"
        count = sum(bool(row.metrics_error) for row in rows)
        messages.warn(
            f"{count} row(s) lack metrics. Run {broken.id}{task}: {broken.metrics_error}."
        )


def _print(rows: Sequence[Row], where: list[str], sort: list[str], *, as_csv: bool) -> None:
    from ctk.runs.comparison import columns
    from ctk.runs.comparison.query import Condition, Order

    keys = [Order.parse(text).key for text in sort] + [Condition.parse(text).key for text in where]
    known = columns.columns_of(rows)
    asked = list(filter(None, (columns.find(key, known, rows) for key in keys)))
    every = sorted(dict.fromkeys([*known, *asked]), key=lambda column: column.kind == "metrics")
    if as_csv:
        titles = [column.title for column in every]
        tables.print_csv(titles, ([column.value(row) for column in every] for row in rows))
    else:
        tables.print_fitted(_for_people(every, asked, rows), tables.terminal_width())


def _for_people(
    columns: Sequence[Column], asked: Collection[Column], rows: Sequence[Row]
) -> list[TextColumn]:
    first_metric = next((column for column in columns if column.kind == "metrics"), None)
    shown = []
    for column in sorted(columns, key=lambda column: column.title == "arguments"):
        values = [column.value(row) for row in rows]
        if column in asked:
            need = Need.ALWAYS
        elif column.kind == "parameters":
            need = Need.HIGH if len(set(values) - {None}) > 1 else Need.LOW
        elif column.kind == "metrics":
            need = Need.HIGH if column == first_metric else Need.USUAL
        elif column.key in _OWN_NEEDS and (column.key != "task" or set(values) != {None}):
            need = _OWN_NEEDS[column.key]
        elif column.key == "cluster" and len(set(values)) > 1:
            need = Need.LOW
        else:
            continue
        shown.append(TextColumn.of(column.title, (_cell(column, value) for value in values), need))
    return shown


def _cell(column: Column, value: object) -> object:
    match column.kind, column.key, value:
        case "metrics", _, _:
            return tables.metric_cell(value)
        case "own", "duration", int(seconds):
            return live.duration(seconds)
        case "own", "submitted", str(time):
            return time.rpartition(":")[0]
        case "own", "commit", str(commit):
            return commit[:_COMMIT_DIGITS]
    return value
