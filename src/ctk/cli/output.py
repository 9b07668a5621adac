"""What the commands print on stdout, and the options that they share."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

from ctk.common import messages
from ctk.common.errors import UsageError

GAP = "  "  # between columns
_LOOKALIKE_DASHES = ("–", "—", "−")

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Cluster = Annotated[
    str | None, typer.Option(metavar="NAME", help="A cluster's profile, or 'local'.")
]
Task = Annotated[int | None, typer.Option(metavar="N", help="This task of a sweep.")]
Node = Annotated[
    str | None, typer.Option(metavar="NAME", help="This node of the job. Default: its first.")
]
RunId = Annotated[
    str | None,
    typer.Argument(
        metavar="[RUN]",
        help="A run's name, its id or the start of it, or a job id. Default: the project's latest.",
        show_default=False,
    ),
]


def reject_lookalike_dash(word: str) -> None:
    if word.startswith(_LOOKALIKE_DASHES):
        option = "--" + word.lstrip("".join(_LOOKALIKE_DASHES) + "-")
        raise UsageError(
            f"'{word}' starts with a long dash, as pasted from a document.", f"Type {option}."
        )


def print_result(result: object, text: object, *, as_json: bool) -> None:
    """Print the whole result as JSON, or else one line of it."""
    if as_json:
        print_json(result)
    else:
        print(text)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=_as_json))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never cut or wrapped, so that they can be copied and piped."""
    lines = [
        [as_cell(title.upper()) for title in header],
        *([as_cell(item) for item in row] for row in rows),
    ]
    widths = [max(map(width_of, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = zip(line, widths, strict=True)
        text = GAP.join(cell + " " * (width - width_of(cell)) for cell, width in cells)
        _print(text.rstrip(), bold=number == 0)


def as_cell(item: object) -> str:
    """One line, with nothing in it that moves a terminal's cursor."""
    text = "-" if item is None or item == "" else str(item)
    if text.isprintable():
        return text
    text = text.encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8
    return messages.harmless(" ".join(text.splitlines()).replace("\t", " "))


def width_of(text: str) -> int:
    """How many columns of a terminal the text takes. A Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_fields(fields: Mapping[str, object]) -> None:
    """One `name  value` line for each field that has a value."""
    shown = {name: str(value) for name, value in fields.items() if value not in (None, "", [])}
    width = max(map(len, shown), default=0) + 2
    for name, value in shown.items():
        print(name.ljust(width) + messages.harmless(value).replace("\n", "\n" + " " * width))


def _print(text: str, *, bold: bool) -> None:
    if bold and sys.stdout.isatty():
        from rich.console import Console

        Console().print(text, style="bold", markup=False, highlight=False, soft_wrap=True)
    else:
        print(text)


def _as_json(value: Any) -> object:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
