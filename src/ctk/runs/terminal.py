"""Hands the user's terminal to a job, or to a visit."""

from __future__ import annotations

import signal

from ctk.clusters.host import Host
from ctk.common import messages, process
from ctk.common.errors import UsageError
from ctk.jobs.options import flag_of
from ctk.jobs.placement import UNATTENDED_OPTIONS, Placement
from ctk.runs.records import RunRecord

_SECONDS_BETWEEN_CHECKS = 30


def check_script(placement: Placement) -> None:
    """Refuse a `ctk run -i` that has more than one place to take the keyboard."""
    resources, experiment = placement.resources, placement.experiment
    if experiment.tasks:
        raise UsageError("-i has one terminal, and a sweep has many tasks.", "Debug one of them.")
    if resources.nodes > 1:
        cause = f"-i has one terminal, and this run has {resources.nodes} nodes."
        raise UsageError(cause, "Debug it on one node.")
    if (tasks := placement.launcher.tasks_per_node(resources)) > 1:
        cause = (
            f"-i has one terminal, and the {placement.launcher.name} launcher has {tasks} tasks."
        )
        raise UsageError(cause, "Debug it with --procs 1.")
    for name in UNATTENDED_OPTIONS:
        if name in experiment.flags:
            cause = f"{flag_of(name)} is for a job that runs unattended, so it cannot go with -i."
            raise UsageError(cause, "Leave out one of them.")


def start_job(record: RunRecord, placement: Placement) -> int:
    """Start a job that was submitted for a terminal, and return its exit status."""
    scheduler = placement.scheduler
    if not placement.inside:
        messages.say(f"Asking {scheduler.where} for {placement.resources} ...")
    return attach(scheduler.terminal_command(record.run_folder), scheduler.host)


def attach(command: list[str], host: Host) -> int:
    # Ctrl-C belongs to the programs in that terminal.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with process.start(command, stdin=None) as session:
            while not process.ends_within(session, _SECONDS_BETWEEN_CHECKS):
                host.check_connection()
            return session.returncode
    finally:
        signal.signal(signal.SIGINT, handler)
