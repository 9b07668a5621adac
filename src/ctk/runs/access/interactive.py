"""A shell or a command in a container: of a job of its own, or of one that runs."""

from __future__ import annotations

import io
import sys
from pathlib import Path
from typing import Any, cast

from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.common import messages, process
from ctk.common.api import public
from ctk.common.errors import CtkError, UsageError
from ctk.jobs import combining
from ctk.jobs.options import Use, flag_of
from ctk.jobs.spec import JobSpec
from ctk.runs import dropping, lookup, terminal
from ctk.runs.access import edits, visit
from ctk.runs.following import log_reader
from ctk.runs.launch import place_session
from ctk.runs.records import RunRef
from ctk.runs.submitting.submit import submit

_SHELL = ["/bin/sh", "-c", 'exec "$(command -v bash || echo sh)"']


def shell(
    *, inside: RunRef = None, task: int | None = None, node: str | None = None, **options: Any
) -> int:
    """Open a terminal in the container, and return the exit status of its shell.

    The container is that of a new job, or with `inside`, that of a running one.
    """
    if inside is None:
        if task is not None or node:
            raise UsageError("--task and --node choose a part of a running job.", "Add --in RUN.")
        return _shell_in_new_job(options)
    for name in combining.parse_flags(options, Use.SESSION).model_fields_set:
        raise UsageError(
            f"{flag_of(name)} cannot go with --in: the shell gets what that job has.",
            "Leave out one of them.",
        )
    found = visit.find(inside, task=task, node=node)
    if not lookup.job_of(found.record).experiment.is_session:
        messages.say("/workspace is the code that this job runs, so your edits are not sent to it.")
    return _visit_on_terminal(found, _SHELL, is_work=False)


@public()
def exec(
    *command: str | Path, run: RunRef = None, task: int | None = None, node: str | None = None
) -> int:
    """Run a command in a running job's container, and return its exit status.

    It has this process's input and output. By default, the run is the latest that is running.
    """
    words = [str(word) for word in command]
    if not words:
        raise UsageError(
            "there is no command to run.", "Write it like this: ctk exec -- nvidia-smi"
        )
    found = visit.find(run, task=task, node=node)
    if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        return _visit_on_terminal(found, words, is_work=True)
    edits.send_once(found.record, found.cluster)
    line = found.command(words, is_work=True)
    with process.start(line, stdin=None, stdout=process.PIPE) as child:
        output = cast(io.BufferedReader, child.stdout)
        if not visit.skip_greeting(output):
            raise CtkError(f"cannot enter run {found.record.run.id}.", "The reason is above.")
        while block := output.read1():
            log_reader.show(block)
        return child.wait()


def _visit_on_terminal(found: visit.Visit, words: list[str], *, is_work: bool) -> int:
    edits.send_once(found.record, found.cluster)
    with edits.kept_fresh(found.record, found.cluster):
        command = found.command(words, terminal=True, is_work=is_work)
        return terminal.attach(command, found.cluster.host)


def _shell_in_new_job(options: dict[str, Any]) -> int:
    placement = place_session("shell", _SHELL, options)
    image = obtain_image(placement)
    run = submit(JobSpec(placement, image, runtime_on(placement.cluster), kind="terminal"))
    record = lookup.find_cached(run)
    try:
        with edits.kept_fresh(record, placement.cluster):
            return terminal.start_job(record, placement)
    finally:
        messages.say(f"`ctk fetch {run.id}` brings home what was written there.")
        dropping.finish()
