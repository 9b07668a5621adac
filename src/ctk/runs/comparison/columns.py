"""Names the columns of some rows. The same names are the keys of --where and --sort."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from ctk.runs.comparison.rows import Row

OWN_KEYS = (
    "id",
    "task",
    "name",
    "state",
    "exit_code",
    "cluster",
    "submitted",
    "duration",
    "commit",
    "arguments",
)


class Column(NamedTuple):
    title: str
    kind: Literal["own", "parameters", "metrics"]
    key: str

    def value(self, row: Row) -> Any:
        """Return None if the row has none."""
        match self.kind, self.key:
            case "parameters", key:
                return row.parameter(key)
            case "metrics", key:
                return row.metrics.get(key)
            case _, "submitted":
                return row.submitted_at.astimezone().strftime("%Y-%m-%d %H:%M:%S")
            case _, "duration":
                return row.duration_seconds
        return getattr(row, self.key)


def columns_of(rows: Sequence[Row]) -> list[Column]:
    """ctk's own columns, the parameters, and the metrics. A name that is taken gets a prefix."""
    columns = {key: Column(key, "own", key) for key in OWN_KEYS}

    def add(kind: Literal["parameters", "metrics"], keys: Iterable[str]) -> None:
        for key in dict.fromkeys(keys):
            title = key
            while title in columns:
                title = f"{kind}.{title}"
            columns[title] = Column(title, kind, key)

    add("parameters", (key for row in rows for key in row.parameters))
    add("metrics", (key for row in rows for key in row.metrics))
    return list(columns.values())


def find(key: str, columns: Sequence[Column], rows: Sequence[Row]) -> Column | None:
    """Find a column by its title, in any case since tables have capitals, or an option's value."""
    for matches in (
        lambda column: column.title == key,
        lambda column: f"{column.kind}.{column.key}" == key,
        lambda column: column.title.casefold() == key.casefold(),
    ):
        if found := next(filter(matches, columns), None):
            return found
    option = Column(key, "parameters", key.removeprefix("parameters."))
    return option if any(option.value(row) is not None for row in rows) else None
