"""Sweeps: the parameters of each task of a job array, kept exactly as they were typed."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from ctk.clusters import slurm
from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.jobs.options import RunOptions

Parameters = dict[str, str]
_KEY = re.compile(r"[^\W\d][\w.-]*")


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
    _check_size(len(rows) * math.prod(map(len, grid.values())))
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return dict(enumerate(row | point for row in rows for point in points))


def apply(command: list[str], parameters: Parameters) -> list[str]:
    """Fill each `{KEY}` that the command has, and append `--KEY VALUE` for the other keys."""
    if not parameters:
        return command
    slot = re.compile("|".join(re.escape(f"{{{key}}}") for key in parameters))
    filled = {found[1:-1] for word in command for found in slot.findall(word)}
    words = [slot.sub(lambda found: parameters[found[0][1:-1]], word) for word in command]
    for key, value in parameters.items():
        if key not in filled and value:
            words += [f"--{key}", value]
    return words


def read_sweep_file(path: Path) -> list[Parameters]:
    text = userfiles.read_text(path)
    reader = _json_rows if text.lstrip().startswith(("{", "[")) else _csv_rows
    rows = list(itertools.islice(reader(text, path), slurm.MAX_ARRAY_TASKS + 1))
    if not rows:
        raise UsageError(f"{path} has no rows.", "It needs a header, then one row for each task.")
    return rows


def _json_rows(text: str, path: Path) -> Iterator[Parameters]:
    for number, line in enumerate(text.split("\n"), start=1):
        where = f"{path}, line {number}"
        if not line.strip():
            continue
        try:
            row = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise UsageError(f"{where}: this is not a JSON object.", "Write one on each line.")
        if any(isinstance(value, dict | list) for value in row.values()):
            raise UsageError(f"{where}: a value is a list or an object.", "Write it as a string.")
        words: dict[object, str] = {None: "", True: "true", False: "false"}
        yield {_checked_key(key, where): words.get(value, str(value)) for key, value in row.items()}


def _csv_rows(text: str, path: Path) -> Iterator[Parameters]:
    rows = _cells(text, path)
    where, header = next(rows, ("", []))
    keys = [name and _checked_key(name, where) for name in header]
    if repeated := [key for key in keys if key and keys.count(key) > 1]:
        raise UsageError(f"{where}: two columns are called '{repeated[0]}'.")
    needed = max((number for number, key in enumerate(keys, start=1) if key), default=0)
    for where, cells in rows:
        pairs = list(itertools.zip_longest(keys, cells, fillvalue=""))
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
    if declared := re.match(r"sep=(.)\n", text):  # Excel's own hint
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        header = re.search(r".*\w.*", text)
        separator = max(",;\t|", key=(header[0] if header else "").count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells, where = [cell.strip() for cell in row], f"{path}, line {reader.line_num}"
            for cell in cells if separator != "," else []:
                if re.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?", cell):
                    raise UsageError(
                        f"{where}: '{cell}' may be a number with a decimal comma, or a list.",
                        f"Write {cell.replace(',', '.')}; for a list, use JSON Lines.",
                    )
            if any("\n" in cell for cell in cells):
                raise UsageError(f"{where}: a value spans lines.", "Is a quote left open?")
            if any(cells):
                yield where, cells
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}.") from None


def _checked_key(text: str, where: str) -> str:
    key = text.strip().removeprefix("--")
    if not _KEY.fullmatch(key):
        raise UsageError(
            f"{where}: '{text}' cannot name a parameter.",
            "A name starts with a letter and has no spaces; in a file, names come first.",
        )
    return key


def _check_size(count: int) -> None:
    if count > slurm.MAX_ARRAY_TASKS:
        raise UsageError(
            f"this sweep has more than {slurm.MAX_ARRAY_TASKS:,} tasks, the most that ctk takes.",
            "Split it into several runs.",
        )
