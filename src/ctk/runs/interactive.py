"""A terminal in the container, in an allocation."""

from __future__ import annotations

import signal
from typing import Any

from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.clusters.host import Host
from ctk.common import messages, process
from ctk.jobs.spec import JobSpec
from ctk.runs import lookup
from ctk.runs.launch import place_session
from ctk.runs.submit import submit

_SHELL = ["/bin/sh", "-c", 'exec "$(command -v bash || echo sh)"']
_SECONDS_BETWEEN_CHECKS = 30


def shell(**options: Any) -> int:
    """Open a terminal in the container, and return the exit status of its shell."""
    placement = place_session("shell", _SHELL, options)
    scheduler = placement.cluster.scheduler
    image = obtain_image(placement)
    spec = JobSpec(placement, image, runtime_on(placement.cluster), kind="terminal")
    run = submit(spec)

    messages.say(f"Asking {scheduler.where} for {placement.resources} ...")
    command = scheduler.terminal_command(lookup.find_cached(run).run_folder)
    try:
        return _run_on_terminal(command, scheduler.host)
    finally:
        messages.say(f"`ctk fetch {run.id}` brings home what was written there.")


def _run_on_terminal(command: list[str], host: Host) -> int:
    # Ctrl-C belongs to the programs in that terminal.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with process.start(command, stdin=None) as session:
            while not process.ends_within(session, _SECONDS_BETWEEN_CHECKS):
                host.check_connection()
            return session.returncode
    finally:
        signal.signal(signal.SIGINT, handler)
