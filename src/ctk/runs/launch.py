"""`ctk run`. Each line of `run` makes one finished value, and the last one submits it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctk.builds.for_jobs import DRY_RUN_DIGEST, dry_run_image, obtain_image, runtime_on
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.images import build
from ctk.images.request import Request
from ctk.jobs import combining, script
from ctk.jobs.experiment import DRY_RUN_LAYER, Experiment
from ctk.jobs.folder import RunFolder
from ctk.jobs.held import Held
from ctk.jobs.options import RunOptions, Use
from ctk.jobs.placement import Placement, place
from ctk.jobs.spec import JobSpec
from ctk.runs import dropping, lookup, terminal
from ctk.runs.following import follow_inside, waiting
from ctk.runs.model import Run
from ctk.runs.models import revisions
from ctk.runs.records import RunRef
from ctk.runs.submitting import chains, origins, smoke
from ctk.runs.submitting.submit import submit


def run(
    *command: str | Path,
    from_run: RunRef = None,
    inside: RunRef = None,
    interactive: bool = False,
    **options: Any,
) -> Run:
    """Run a script with its arguments, or any command. `options` are those of `ctk run`.

    On a cluster this returns once the job is queued, unless `follow` is set. A local run
    returns when it has ended. A job that fails is no exception: look at `state`.
    `from_run` is a run, or "RUN/TASK", whose files the job starts from.
    `inside` is a held allocation to run in. `interactive` gives the script this terminal.
    """
    held = _held(inside)
    project, flags, cluster = _read_flags(options, held)
    with cluster.host.shell_ahead():
        experiment = read_experiment(command, flags, project, cluster)
        experiment = origins.with_origin(experiment, from_run, cluster)
        placement = _place_run(experiment, cluster, held, interactive)
        chains.check(placement, placement.options.after, has_terminal=interactive)
        image = obtain_image(placement)
        runtime = runtime_on(cluster)
        spec = JobSpec(placement, image, runtime, "terminal" if interactive else "batch")
        started = submit(spec, after=lambda: smoke.run_to_wait_for(spec))
    return follow_if_asked(started, spec)


def dry_run(
    *command: str | Path,
    from_run: RunRef = None,
    inside: RunRef = None,
    interactive: bool = False,
    **options: Any,
) -> str:
    """Return the job script that `run` would submit. Nothing is built or asked of the cluster."""
    held = _held(inside)
    experiment, cluster = read_request(command, options, inside=held, is_dry_run=True)
    experiment = origins.with_origin(experiment, from_run, cluster, is_dry_run=True)
    placement = _place_run(experiment, cluster, held, interactive)
    image, runtime = dry_run_image(placement), runtime_on(cluster, is_dry_run=True)
    spec = JobSpec(placement, image, runtime, "terminal" if interactive else "batch")
    messages.say(f"{DRY_RUN_DIGEST} stands for the image, and {DRY_RUN_LAYER} for the code.")
    if not cluster.facts and not cluster.is_local:
        messages.say(
            f"ctk has not connected to {cluster.name} yet, so it has guessed its folder there "
            "and its Apptainer."
        )
    return script.render(spec, RunFolder.new(cluster.root))


def read_request(
    command: Sequence[str | Path],
    options: Mapping[str, Any],
    *,
    inside: Held | None = None,
    is_dry_run: bool = False,
) -> tuple[Experiment, Cluster]:
    """Turn a command line into what is to run, and where. This probes the cluster if need be."""
    project, flags, cluster = _read_flags(options, inside)
    return read_experiment(command, flags, project, cluster, is_dry_run=is_dry_run), cluster


def _read_flags(
    options: Mapping[str, Any], inside: Held | None
) -> tuple[Project, RunOptions, Cluster]:
    project, flags = Project.find(), combining.parse_flags(options)
    if inside:
        inside.check(flags)
        flags = combining.overlay(inside.inherited_flags, flags)
    cluster = Cluster(inside.cluster) if inside else Cluster.choose(flags.cluster, project)
    return project, flags, cluster


def read_experiment(
    command: Sequence[str | Path],
    flags: RunOptions,
    project: Project,
    cluster: Cluster,
    *,
    is_session: bool = False,
    is_dry_run: bool = False,
) -> Experiment:
    experiment = Experiment.create(
        command,
        flags,
        project,
        cluster.name,
        is_session=is_session,
        is_dry_run=is_dry_run,
        find_packages=lambda options, script: build.packages_beside(
            Request(options.image, project, script=script)
        ),
    )
    if not is_dry_run:
        cluster.ensure_probed()
    experiment = revisions.with_models(experiment, cluster, is_dry_run=is_dry_run)
    return chains.with_sources(experiment, cluster, is_dry_run=is_dry_run)


def place_session(name: str, command: list[str], options: Mapping[str, Any]) -> Placement:
    """Place one process of ctk's own, such as a shell, whatever ctk.toml says about ranks."""
    project, flags = Project.find(), combining.parse_flags(options, Use.SESSION)
    cluster = Cluster.choose(flags.cluster, project)
    flags = combining.overlay(flags, RunOptions(name=name, nodes=1))
    return place(read_experiment(command, flags, project, cluster, is_session=True), cluster)


def follow_if_asked(started: Run, spec: JobSpec) -> Run:
    """With --follow or -i, stay with the run until it ends. A local run has done that already."""
    latest = started
    if spec.kind == "terminal":
        terminal.start_job(record := lookup.find_cached(started), spec.placement)
        record.runner_pid = None  # this process will not start it again
        record.save()
        latest = waiting.wait(started)
    elif spec.placement.options.follow and started.allocation and not started.tasks:
        latest = follow_inside.follow(lookup.find_cached(started), spec.cluster)
    elif spec.placement.options.follow and started.is_active:
        latest = waiting.wait(started, follow=True)
    dropping.finish()
    return latest


def _place_run(
    experiment: Experiment, cluster: Cluster, inside: Held | None, interactive: bool
) -> Placement:
    placement = place(experiment, cluster, inside=inside, is_attended=interactive)
    if interactive:
        terminal.check_script(placement)
    return placement


def _held(run: RunRef) -> Held | None:
    """The allocation as this machine last saw it. The submission finds out if it has ended."""
    if run is None:
        return None
    record = lookup.find_cached(run)
    found = record.run
    if not record.is_allocation:
        raise UsageError(
            f"run {found.id} ({found.name}) is not a held allocation.",
            f"`ctk alloc` makes one. `ctk exec {found.id} -- COMMAND` enters a running job.",
        )
    if record.settled:
        raise CtkError(f"allocation {found.id} has ended.", "`ctk alloc` holds a new one.")
    job = lookup.job_of(record)
    flags, sources = combining.from_record(job.experiment.flags), job.experiment.sources
    return Held(record.run_folder, found.cluster, job.resources, flags, record.library, sources)
