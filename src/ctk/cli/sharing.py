"""Commands that give a run to somebody else."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import ctk
from ctk.cli.output import Json, RunId, print_result


def export(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="A .tar or .tar.gz, or a folder."),
    ],
    run: RunId = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    json: Json = False,
) -> None:
    """Write one archive that repeats a run without ctk."""
    result = ctk.export(run, output=output, force=force)
    print_result(result, result.path, as_json=json)
