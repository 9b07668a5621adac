"""`ctk tensorboard`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

import ctk
from ctk.cli.output import Json, print_result


def tensorboard(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...", help="Default: the project's recent runs.", show_default=False
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Show runs side by side in TensorBoard, until Ctrl-C."""
    with ctk.tensorboard(*runs or []) as board:
        print_result(board, board.url, as_json=json)
        sys.stdout.flush()
        board.wait()
