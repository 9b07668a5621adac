"""Finds the runs to compare, and picks and orders their rows."""

from __future__ import annotations

from collections.abc import Sequence

from ctk.common import messages
from ctk.common.api import public
from ctk.common.errors import UsageError, suggest
from ctk.common.project import Project
from ctk.runs import dropping, lookup, projects, records, sync
from ctk.runs.comparison import columns
from ctk.runs.comparison.columns import Column
from ctk.runs.comparison.query import Condition, Order
from ctk.runs.comparison.rows import Row, rows_of
from ctk.runs.model import ACTIVE_STATES
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.state import status


@public(all="everything")
def compare_runs(
    *runs: RunRef,
    where: str | Sequence[str] = (),
    sort: str | Sequence[str] = (),
    limit: int | None = None,
    everything: bool = False,
) -> list[Row]:
    """A row for each of the project's runs, or for each task of a sweep, newest first.

    A name among `runs` stands for all runs that have it. `where` is like "val.loss<0.3", and `sort`
    like "loss" or "-accuracy". `everything` takes the runs of every project.
    """
    conditions = [Condition.parse(text) for text in _each(where)]
    orders = [Order.parse(text) for text in _each(sort)]
    if limit is not None and limit < 1:
        raise UsageError("--limit must be at least 1.")
    if runs and everything:
        raise UsageError("RUN cannot be combined with --all.")

    rows = [row for record in _current(runs, everything) for row in rows_of(record)]
    if not rows:
        return []
    keys = [condition.key for condition in conditions] + [order.key for order in orders]
    column = _columns_for(keys, rows)
    for condition in conditions:
        rows = [row for row in rows if condition.holds(column[condition.key].value(row))]
    for order in reversed(orders):
        rows = order.applied(rows, column[order.key].value)
    return rows[:limit]


def _each(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()


def _current(runs: Sequence[RunRef], everything: bool) -> list[RunRecord]:
    sync.all_clusters()
    if runs:
        found = list({each.run.id: each for run in runs for each in lookup.find_all(run)}.values())
    else:
        entries = records.entries() if everything else projects.entries_of(Project.find().root)
        found = list(lookup.readable(entries))
    status.refresh_all(found)
    dropping.catch_up()
    return found


def _columns_for(keys: Sequence[str], rows: Sequence[Row]) -> dict[str, Column]:
    known = columns.columns_of(rows)
    found = {key: columns.find(key, known, rows) or _missing(key, known, rows) for key in keys}
    for column in known:
        if column.title != column.key and column.key in columns.OWN_KEYS and column.key in found:
            messages.say(f"'{column.key}' is ctk's own column. Yours is '{column.title}'.")
    return found


def _missing(key: str, known: Sequence[Column], rows: Sequence[Row]) -> Column:
    """A mistyped key would pass for "no such run", unless a run may yet write that metric."""
    advice = suggest(key, [column.title for column in known])
    has_metrics = any(row.metrics for row in rows)
    if has_metrics or not any(row.state in ACTIVE_STATES for row in rows):
        raise UsageError(f"none of these runs has '{key}'.", advice)
    messages.warn(f"none of these runs has '{key}' yet.")
    return Column(key, "metrics", key)
