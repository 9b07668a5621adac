"""Commands that look at runs."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

import ctk
from ctk.cli import reports
from ctk.cli.output import Json, RunId, print_json, print_result
from ctk.common import messages
from ctk.common.errors import UsageError

if TYPE_CHECKING:
    from ctk.runs.model import Run

Tasks = Annotated[
    list[str] | None,
    typer.Option(metavar="N", help="Only these tasks of a sweep, such as 3 or 3,8-15."),
]


def status(
    run: RunId = None,
    every: Annotated[bool, typer.Option("--all", help="List the runs of every project.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print the tasks or the runs as CSV.")] = False,
    watch: Annotated[
        bool,
        typer.Option(
            "--watch",
            help="Refresh until the run ends, and exit with its code. --json prints JSON lines.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Say how a run is doing: what it uses, or why it waits or failed."""
    if (every and run) or (csv and json):
        raise UsageError("RUN cannot be combined with --all, nor --csv with --json.")
    if watch and (every or csv):
        raise UsageError("--watch follows one run.", "Leave out --all and --csv.")
    if watch:
        from ctk.cli import watching
        from ctk.runs.following.watching import watch as states_of

        raise typer.Exit(watching.show(states_of(run), as_json=json).exit_status)
    if every and json:
        print_json(ctk.list_runs())
    elif every:
        reports.print_runs(ctk.list_runs(), as_csv=csv)
    elif json:
        print_json(ctk.status(run))
    elif csv:
        reports.print_tasks_as_csv(ctk.status(run))
    elif run:
        reports.print_run(ctk.status(run))
    else:
        from ctk.runs.state.status import recent

        latest, *earlier = recent()
        reports.print_run(latest)
        if earlier:
            print("\nEarlier runs of this project:")
            reports.print_runs(earlier, as_csv=False)


def logs(
    run: RunId = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Follow the run to its end, and exit as it did.")
    ] = False,
    rank: Annotated[int | None, typer.Option(metavar="N", help="Only this rank.")] = None,
    task: Annotated[int | None, typer.Option(metavar="N", help="Only this sweep task.")] = None,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only this attempt.")
    ] = None,
    tail: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only the last N lines, of each task.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a run's output."""
    from ctk.runs.lookup import find_cached

    chosen = find_cached(run).run  # once, since the latest run may change while it is followed
    file = None if json else sys.stdout.buffer
    text = ctk.logs(
        chosen, rank=rank, task=task, attempt=attempt, tail=tail, follow=follow, file=file
    )
    if json:
        print_json({"id": chosen.id, "log": text})
        raise typer.Exit(ctk.status(chosen).exit_status if follow else 0)
    if follow:
        is_whole = rank is None and attempt is None and tail is None
        finish(ctk.status(chosen), json=False, has_shown_log=is_whole)


def wait(
    run: RunId = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Give up after this long, such as 90s.")
    ] = None,
    json: Json = False,
) -> None:
    """Wait for a run to end, and exit with its exit code."""
    finish(ctk.wait(run, timeout=timeout or None), json)


def cancel(run: RunId = None, task: Tasks = None, json: Json = False) -> None:
    """Cancel a run, or some of its tasks. The outputs stay."""
    after = ctk.cancel(run, task=_joined(task))
    summary = f" ({after.reason})" if task and after.reason else ""
    print_result(after, f"Run {after.id}: {after.state}{summary}.", as_json=json)


def show(run: RunId = None, json: Json = False) -> None:
    """Show what a run was made of, and what it used of its request."""
    found = ctk.show(run)
    if json:
        print_json(found)
    else:
        reports.print_provenance(found)


def fetch(
    run: RunId = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Fetch here. Default: ctk-results/ID."),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Only what matches, such as '*.json'. Repeatable."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave out what matches. Repeatable."),
    ] = None,
    task: Tasks = None,
    only_list: Annotated[
        bool, typer.Option("--list", help="List the results with their sizes, and copy nothing.")
    ] = False,
    json: Json = False,
) -> None:
    """Copy a run's results to this machine, and print their folder."""
    if only_list:
        results = ctk.list_results(run, include=include, exclude=exclude, task=_joined(task))
        (print_json if json else reports.print_results)(results)
        return
    fetched = ctk.fetch(run, output=output, include=include, exclude=exclude, task=_joined(task))
    if fetched.skipped:
        messages.say(f"Fetched {len(fetched.files)} file(s), and left out {len(fetched.skipped)}.")
    elif not fetched.files:
        messages.say("Nothing new to fetch.")
    print_result(fetched, fetched.path, as_json=json)


def finish(run: Run, json: bool, *, has_shown_log: bool = False) -> NoReturn:
    """Report a run that has ended, and exit as it did."""
    if json:
        print_json(run)
    elif run.state == "completed" and not run.tasks:
        messages.say(f"Run {run.id} completed. `ctk fetch {run.id}` collects its results.")
    else:
        if has_shown_log and run.error and not run.tasks:  # the whole error is just above
            run = run.model_copy(update={"error": run.error.rpartition("\n")[2]})
        with redirect_stdout(sys.stderr):
            reports.print_run(run)
    raise typer.Exit(run.exit_status)


def _joined(tasks: list[str] | None) -> str | None:
    return ",".join(tasks) if tasks else None
