"""Reads `--task`, where it may name several tasks of a sweep."""

from __future__ import annotations

from collections.abc import Iterable

from ctk.clusters import slurm
from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.runs.model import Run

Tasks = int | str | Iterable[int]


def parse(run: Run, wanted: Tasks) -> list[int]:
    """Take a number, several, or text like "3,8-15". The run must have them all."""
    if not run.tasks:
        raise UsageError(f"run {run.id} is no sweep, so it has no tasks.", "Leave out --task.")
    text = str(wanted) if isinstance(wanted, int | str) else ",".join(map(str, wanted))
    try:
        numbers = slurm.parse_array(text)
    except UsageError:
        cause = f"--task takes numbers, such as 3 or 3,8-15, not '{userfiles.excerpt(text)}'."
        raise UsageError(cause) from None
    known = {task.index for task in run.tasks}
    if unknown := [number for number in numbers if number not in known]:
        raise UsageError(
            f"run {run.id} has no {named(unknown)}.", f"It has {named(sorted(known))}."
        )
    return numbers


def named(numbers: list[int]) -> str:
    return f"task{'s' if len(numbers) > 1 else ''} {userfiles.excerpt(slurm.format_array(numbers))}"
