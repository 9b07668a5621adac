"""Tables of parameters and metrics: rounded and fitted for people, or complete as CSV."""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from ctk.cli.output import GAP, as_cell, print_table, width_of
from ctk.common import messages

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DIGITS = 4
_ITEMS_SHOWN = 4  # of a list
_WIDEST_METRIC = 40
_NARROWEST_TEXT = 24  # a column is left out sooner than made narrower
_TITLES_SHOWN = 6


class Need(IntEnum):
    """Which columns a narrow terminal gets first."""

    ALWAYS = 0
    HIGH = 1
    USUAL = 2
    LOW = 3


@dataclass
class TextColumn:
    title: str
    cells: list[str]
    need: Need = Need.USUAL

    @classmethod
    def of(cls, title: str, values: Iterable[object], need: Need = Need.USUAL) -> TextColumn:
        return cls(title, [as_cell(value) for value in values], need)

    @property
    def width(self) -> int:
        return max(map(width_of, [as_cell(self.title.upper()), *self.cells]))

    def narrowed(self, width: int) -> TextColumn:
        """Cut the cells. The words with which all of them begin tell them apart least."""
        if self.width <= width:
            return self
        texts = list(set(self.cells) - {"-"})
        start = os.path.commonprefix(texts) if len(texts) > 1 else ""  # noqa: RUF071  # not paths
        # The last of the shared words stays, since it is often the option whose value differs.
        shared = start[: start.rfind(" ", 0, max(0, start.rfind(" "))) + 1]
        cells = (
            f"… {cell.removeprefix(shared)}" if shared and cell != "-" else cell
            for cell in self.cells
        )
        return TextColumn(_cut(self.title, width), [_cut(cell, width) for cell in cells], self.need)


def terminal_width() -> int | None:
    """Return None for a pipe or a file, which gets every column."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_fitted(columns: Sequence[TextColumn], width: int | None) -> None:
    """Print the columns that fit, and name the others."""
    shown = dict(enumerate(columns)) if width is None else _fitted(columns, width)
    cells = [column.cells for column in shown.values()]
    print_table([column.title for column in shown.values()], zip(*cells, strict=True))
    if left_out := [as_cell(c.title) for place, c in enumerate(columns) if place not in shown]:
        titles = messages.first_of(left_out, _TITLES_SHOWN)
        print(f"No room for {titles}. Add `| less -S` to see all columns.")


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    shown = messages.harmless if sys.stdout.isatty() else str  # a file gets the text as it is
    cells = ([shown(spreadsheet_safe(value)) for value in row] for row in (header, *rows))
    csv.writer(sys.stdout).writerows(cells)


def spreadsheet_safe(value: object) -> str:
    """Quote a cell that starts like a formula, which a spreadsheet would run."""
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    looks_like_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r")
    return f"'{text}" if looks_like_formula and not _NUMBER.fullmatch(text) else text


def metric_cell(value: object) -> str:
    return _cut(as_cell(None if value is None else rounded(value)), _WIDEST_METRIC)


def rounded(value: object) -> str:
    """Write a metric for people: four digits of a fraction, and the start of a long list."""
    if isinstance(value, float):
        if 10**_DIGITS <= abs(value) < 1e9:
            return f"{value:.0f}"
        short = f"{value:.{_DIGITS}g}"
        # 0.99996 becomes 1.000, which does not pass for exactly 1.
        return short if float(short) == value else f"{value:#.{_DIGITS}g}".removesuffix(".")
    if isinstance(value, list):
        more = [f"… {len(value)} in all"] if len(value) > _ITEMS_SHOWN else []
        items = value[: _ITEMS_SHOWN // 2] if more else value
        return f"[{', '.join([*map(rounded, items), *more])}]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _fitted(columns: Sequence[TextColumn], width: int) -> dict[int, TextColumn]:
    """Give each column a little room, the most needed first. Long ones then share what is left."""
    full = [column.width for column in columns]
    room, widths = width + len(GAP), {}
    for place in sorted(range(len(columns)), key=lambda place: columns[place].need):
        least = min(full[place], _NARROWEST_TEXT)
        if least + len(GAP) <= room or columns[place].need is Need.ALWAYS:
            widths[place] = least
            room -= least + len(GAP)
    for place in sorted(widths, key=lambda place: full[place]):
        extra = max(0, min(room, full[place] - widths[place]))
        widths[place] += extra
        room -= extra
    return {place: columns[place].narrowed(widths[place]) for place in sorted(widths)}


def _cut(text: str, width: int) -> str:
    """Cut out the middle, since names often differ only at the end."""
    if width_of(text) <= width:
        return text
    kept = width - 1
    while width_of(short := f"{text[: kept // 2]}…{text[-(kept - kept // 2) :]}") > width:
        kept -= 1
    return short
