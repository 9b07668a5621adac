"""Sweeps: the parameters of each task of a job array, kept exactly as they were typed."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ctk.clusters import slurm
from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.jobs import passing
from ctk.jobs.options import RunOptions

Parameters = dict[str, str]
MAX_VALUES = 2_000_000  # of all tasks together
_MAX_COLUMNS = 50_000  # more would not fit in a command
_MAX_LINES = 2_000_000  # a spreadsheet may export a million empty rows

_KEY = re.compile(r"\+{0,2}[^\W\d][\w./@-]*")  # +, / and @ are for Hydra
_SLOT = re.compile(r"\{([^{}]+)\}")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_JSON_WORDS: dict[object, str] = {None: "", True: "true", False: "false"}
_JSON_AS_TYPED = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def tasks(options: RunOptions) -> dict[int, Parameters]:
    """Return each task's parameters by its number. A run that is not an array has none."""
    if options.array:
        if options.sweep or options.sweep_file:
            raise UsageError("--array cannot be combined with a sweep, which makes its own.")
        if "%" in options.array:
            raise UsageError("--array takes no '%'.", "Use --max-parallel N.")
        return {number: {} for number in slurm.parse_array(options.array)}
    if not options.sweep and not options.sweep_file:
        return {}

    rows = read_sweep_file(Path(options.sweep_file)) if options.sweep_file else [{}]
    grid = {_checked_key(key, "--sweep"): values for key, values in options.sweep.items()}
    for key, values in grid.items():
        if "" in values:
            raise UsageError(f"--sweep {key} has an empty value.", "Remove the stray comma.")
    point_count = math.prod(map(len, grid.values()))
    _check_size(len(rows) * point_count, sum(len(row) + len(grid) for row in rows) * point_count)
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return dict(enumerate(row | point for row in rows for point in points))


def fill(command: list[str], parameters: Parameters) -> list[str]:
    """Fill each `{KEY}` that the command has, and add nothing."""
    return [
        _SLOT.sub(lambda slot: parameters.get(slot[1], slot[0]), word) if "{" in word else word
        for word in command
    ]


def apply(command: list[str], parameters: Parameters) -> list[str]:
    """Fill each `{KEY}` that the command has, and append `--KEY VALUE` for the other keys."""
    if not parameters:
        return command
    filled = {key for word in command if "{" in word for key in _SLOT.findall(word)}
    words = fill(command, parameters)
    for key, value in parameters.items():
        if key not in filled and value:
            words += [f"--{key}", value]
    return words


def read_sweep_file(path: Path) -> list[Parameters]:
    text = userfiles.read_text(path, max_bytes=userfiles.MAX_GENERATED_BYTES)
    if text.count("\n") > _MAX_LINES:
        raise UsageError(f"{path} has more than {_MAX_LINES:,} lines.", "Split it into several.")
    reader = _json_rows if text.lstrip().startswith(("{", "[")) else _csv_rows
    rows, value_count = [], 0
    for row in reader(text, path):
        rows.append(row)
        value_count += len(row)
        _check_size(len(rows), value_count)
    if not rows:
        raise UsageError(f"{path} has no rows.", "It needs a header, then one row for each task.")
    return rows


def _json_rows(text: str, path: Path) -> Iterator[Parameters]:
    names: list[str] = []
    keys: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            row = _JSON_AS_TYPED.decode(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise UsageError(f"{where}: this is not a JSON object.", "Write one on each line.")
        _check_columns(len(row), where)
        if not {dict, list}.isdisjoint(map(type, row.values())):
            raise UsageError(f"{where}: a value is a list or an object.", "Write it as a string.")
        values = [_JSON_WORDS.get(value, str(value)) for value in row.values()]
        if not passing.is_text("".join(values)):
            raise UsageError(
                f"{where}: a value has \\u0000, or half of a surrogate pair such as \\ud83d, "
                "so it would not reach the script unchanged.",
                "Write the whole character, or leave it out.",
            )
        if list(row) != names:  # most lines have the names of the one before
            names = list(row)
            keys = [_checked_key(name, where) for name in names]
        yield dict(zip(keys, values, strict=True))


def _csv_rows(text: str, path: Path) -> Iterator[Parameters]:
    rows = _cells(text, path)
    where, header = next(rows, ("", []))
    keys = [name and _checked_key(name, where) for name in header]
    if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise UsageError(f"{where}: two columns are called '{repeated[0]}'.")
    needed = max((number for number, key in enumerate(keys, start=1) if key), default=0)
    for where, cells in rows:
        pairs = list(itertools.zip_longest(keys[:needed], cells, fillvalue=""))
        if len(cells) < needed or any(cell and not key for key, cell in pairs):
            raise UsageError(
                f"{where}: this row's values do not line up with the header's names.",
                "The first line names each column. Put quotes around a value with a separator.",
            )
        if cells == header:
            raise UsageError(f"{where}: this repeats the header.", "Remove the line.")
        yield {key: cell for key, cell in pairs if key}


def _cells(text: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the rows that are not blank, whichever separator the spreadsheet chose."""
    if declared := re.match(r'sep=([^"\n])\n', text):  # Excel's own hint
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        header = re.search(r"(?m)^.*\w.*", text)
        separator = max(",;\t|", key=(header[0] if header else "").count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    cell_count = 0
    try:
        for row in reader:
            if not (joined := "".join(row)).strip():
                continue
            where = f"{path}, line {reader.line_num}"
            _check_columns(len(row), where)
            cell_count += len(row)
            if cell_count > 2 * MAX_VALUES:  # with the header, and columns that have no name
                raise _too_many_values()
            cells = [cell.strip() for cell in row]
            for cell in cells if separator != "," and "," in joined else []:
                if _DECIMAL_COMMA.fullmatch(cell):
                    raise UsageError(
                        f"{where}: '{cell}' may be a number with a decimal comma, or a list.",
                        f"Write {cell.replace(',', '.')}; for a list, use JSON Lines.",
                    )
            if "\n" in "".join(cells):
                raise UsageError(f"{where}: a value spans lines.", "Is a quote left open?")
            yield where, cells
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}.") from None


def _checked_key(text: str, where: str) -> str:
    key = text.strip().removeprefix("--")
    if not _KEY.fullmatch(key):
        raise UsageError(
            f"{where}: '{userfiles.excerpt(text)}' cannot name a parameter.",
            "A name starts with a letter and has no spaces; in a file, names come first.",
        )
    return key


def _check_columns(count: int, where: str) -> None:
    if count > _MAX_COLUMNS:
        raise UsageError(
            f"{where}: this has more than {_MAX_COLUMNS:,} values.", "Write each task on a line."
        )


def _check_size(task_count: int, value_count: int) -> None:
    if task_count > slurm.MAX_ARRAY_TASKS:
        raise UsageError(
            f"this sweep has more than {slurm.MAX_ARRAY_TASKS:,} tasks, the most that ctk takes.",
            "Split it into several runs.",
        )
    if value_count > MAX_VALUES:
        raise _too_many_values()


def _too_many_values() -> UsageError:
    return UsageError(
        f"this sweep has more than {MAX_VALUES:,} values, the most that ctk takes.",
        "Split it into several runs, or put what the tasks share in a file.",
    )
