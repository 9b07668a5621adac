"""--smoke: a short trial that has to complete before the real job starts."""

from __future__ import annotations

import shlex
from dataclasses import replace

from ctk.common import messages, units
from ctk.common.errors import UsageError
from ctk.jobs.experiment import Experiment
from ctk.jobs.options import RunOptions
from ctk.jobs.placement import place
from ctk.jobs.spec import JobSpec
from ctk.runs.state import status
from ctk.runs.submitting import interrupted
from ctk.runs.submitting.submit import submit

_TRIAL_SECONDS = 15 * 60


def run_to_wait_for(spec: JobSpec) -> list[str]:
    """Return the runs that have to complete first. With --smoke, submit and return the trial."""
    options = spec.placement.options
    if options.smoke is None:
        return options.after
    placement = place(_trial_of(spec), spec.cluster, kept=spec.placement.datasets)
    trial = replace(spec, placement=placement)
    # A trial of other code would prove nothing, so an edit since the interruption needs a new one.
    if unused := _unused_trial(trial, spec):
        return [unused]
    return [submit(trial, after=lambda: options.after, only_same_contents=True).id]


def _unused_trial(trial: JobSpec, real: JobSpec) -> str | None:
    """Find the same trial, from a command that was interrupted before it queued the real job."""
    for record in interrupted.recent_runs(real):
        if not record.confirmed or not (job := record.job_if_known()):
            continue
        if interrupted.is_same_request(job, real):
            return None
        if interrupted.is_same_request(job, trial) and interrupted.has_same_contents(job, trial):
            run = status.current(record.run).run
            if not run.is_active and run.state != "completed":
                return None
            messages.say(f"The trial was already queued, as run {run.id}.")
            return run.id
    return None


def _trial_of(spec: JobSpec) -> Experiment:
    """The same job, once and briefly, with the trial's arguments added to the command."""
    placement, experiment = spec.placement, spec.experiment
    try:
        arguments = shlex.split(placement.options.smoke or "")
    except ValueError as error:
        raise UsageError(f"--smoke: {error}.") from None
    shortest_allowed = units.parse_seconds(spec.cluster.profile.min_time or "0")
    seconds = max(_TRIAL_SECONDS, shortest_allowed)
    flags = RunOptions(
        name=f"{placement.name}-smoke",
        time=units.slurm_time(min(placement.resources.seconds or _TRIAL_SECONDS, seconds)),
        launcher=placement.launcher.name,
        requeue=None,
        warn=None,
        signal=None,
        smoke=None,
    )
    first = next(iter(experiment.tasks), None)
    command, overrides = experiment.command_of(first), experiment.overrides
    # A pack's trial is a whole pack, which shows whether its tasks fit beside each other.
    pack = placement.resources.pack
    copies = list(experiment.tasks)[:pack] if pack > 1 else []
    return experiment.with_flags(flags).changed(
        command=overrides.add(command, arguments) if overrides else [*command, *arguments],
        service=experiment.service_of(first),
        tasks={task: {} for task in copies},
    )
