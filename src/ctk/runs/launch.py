"""`ctk run`. Each line of `run` makes one finished value, and the last one submits it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctk.builds.for_jobs import DRY_RUN_DIGEST, dry_run_image, obtain_image, runtime_on
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.project import Project
from ctk.images import build
from ctk.images.request import Request
from ctk.jobs import combining, script
from ctk.jobs.experiment import DRY_RUN_LAYER, Experiment
from ctk.jobs.folder import RunFolder
from ctk.jobs.options import RunOptions, Use
from ctk.jobs.placement import Placement, place
from ctk.jobs.spec import JobSpec
from ctk.runs import control, smoke
from ctk.runs.model import Run
from ctk.runs.submit import submit


def run(*command: str | Path, **options: Any) -> Run:
    """Run a script with its arguments, or any command. `options` are those of `ctk run`.

    On a cluster this returns once the job is queued, unless `follow` is set. A local run
    returns when it has ended. A job that fails is no exception: look at `state`.
    """
    experiment, cluster = read_request(command, options)
    placement = place(experiment, cluster)
    image = obtain_image(placement)
    spec = JobSpec(placement, image, runtime_on(cluster))
    started = submit(spec, after=lambda: smoke.run_to_wait_for(spec))
    return follow_if_asked(started, spec)


def dry_run(*command: str | Path, **options: Any) -> str:
    """Return the job script that `run` would submit. Nothing is built or asked of the cluster."""
    experiment, cluster = read_request(command, options, is_dry_run=True)
    placement = place(experiment, cluster)
    spec = JobSpec(placement, dry_run_image(), runtime_on(cluster, is_dry_run=True))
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
    is_session: bool = False,
    is_dry_run: bool = False,
) -> tuple[Experiment, Cluster]:
    """Turn a command line into what is to run, and where. This probes the cluster if need be."""
    project = Project.find()
    flags = combining.parse_flags(options, Use.SESSION if is_session else Use.RUN)
    cluster = Cluster.choose(flags.cluster, project)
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
    return experiment, cluster


def place_session(name: str, command: list[str], options: Mapping[str, Any]) -> Placement:
    """Place one process of ctk's own, such as a shell, whatever ctk.toml says about ranks."""
    experiment, cluster = read_request(command, options, is_session=True)
    return place(experiment.with_flags(RunOptions(name=name)), cluster)


def follow_if_asked(started: Run, spec: JobSpec) -> Run:
    """With --follow, show the run's output until it ends. A local run has done that already."""
    if spec.placement.options.follow and started.is_active:
        return control.wait(started, follow=True)
    return started
