"""Runs the job of `ctk doctor --gpu`, by the same steps as `ctk run`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from ctk.builds.for_jobs import runtime_on
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.jobs import combining
from ctk.jobs.experiment import Experiment
from ctk.jobs.options import RunOptions
from ctk.jobs.placement import Placement, place
from ctk.jobs.spec import JobSpec
from ctk.maintenance.doctor import evidence, experiment, findings, sizes
from ctk.maintenance.doctor import image as images
from ctk.maintenance.doctor.check import Check, Checks
from ctk.runs import lookup
from ctk.runs.cancel import cancel
from ctk.runs.following.log_reader import Filter
from ctk.runs.following.waiting import Watcher
from ctk.runs.model import Run
from ctk.runs.state import status
from ctk.runs.submitting import interrupted
from ctk.runs.submitting.submit import submit
from ctk.runs.submitting.submit_call import RefusedBySlurm

# By default Slurm accepts a job that is over such a limit, and leaves it pending for ever.
_OVER_A_LIMIT = re.compile(
    r"\((Partition(Time|Node)Limit|PartitionConfig|BadConstraints|(QOS|Assoc)Max\w*PerJob\w*)"
)
# These pass when the user's other jobs end, but never if this job alone is over the limit.
_MAY_BE_OVER_A_LIMIT = re.compile(r"\(QOSMax(GRES|Node|Cpu|Memory)PerUser")
_REFUSAL_REMEDY = "Check the account, partition and GPU type in ctk.toml and the cluster's profile."


def check(cluster: Cluster, project: Project) -> Iterator[Check]:
    there, options = Checks(cluster.name), experiment.options_for(project, cluster)
    chosen, created = sizes.choose(options, cluster), experiment.create(options)
    first = _place(created, chosen.options[0], cluster, image=None)
    image = images.obtain(project, first)
    yield images.describe(image, first)

    to_try, reasons = (
        chosen.options,
        [f"One node, because {chosen.why_one_node}."] if chosen.why_one_node else [],
    )
    if to_try[0].nodes == 2 and "torch" not in image.packages and to_try[1:]:
        to_try, reasons = (
            to_try[1:],
            ["One node, because only an image with PyTorch is tried on two."],
        )
    for size in to_try:
        spec = JobSpec(_place(created, size, cluster, image), image, runtime_on(cluster))
        is_last = size is to_try[-1]
        try:
            run = _wait(_unreported_run(spec) or _submit(spec), cluster, is_last=is_last)
            break
        except RefusedBySlurm as error:
            if is_last:
                yield _request(spec.placement, [], there)
                raise RefusedBySlurm(error.cause, _REFUSAL_REMEDY) from None
            said = " ".join(error.cause.split("\n")[1:]).strip()
            reasons.append(f"Slurm refused {spec.placement.resources}: {said}")
            messages.say(f"{reasons[-1]}\nTrying a smaller job.")

    yield _request(spec.placement, reasons, there)
    found = evidence.gather(run, spec, _results_folder(run))
    _results_folder(run).mkdir(parents=True, exist_ok=True)  # so the next doctor starts a new job
    yield from findings.check(found)


def _place(
    created: Experiment, size: RunOptions, cluster: Cluster, image: Image | None
) -> Placement:
    """PyTorch has a process for each GPU. JAX and TensorFlow drive a node's GPUs from one."""
    has_torch = image is not None and "torch" in image.packages
    flags = combining.overlay(size, RunOptions(launcher="torchrun" if has_torch else "plain"))
    return place(created.with_flags(flags), cluster)


def _submit(spec: JobSpec) -> Run:
    with redirect_stdout(sys.stderr):  # a local run shows its output
        return submit(spec, only_same_contents=True)


def _unreported_run(spec: JobSpec) -> Run | None:
    """Find the same job of an interrupted doctor, which may have waited for hours."""
    record = next(interrupted.recent_runs(spec), None)
    if not record or not record.run.job_id or _results_folder(record.run).exists():
        return None
    job = record.job_if_known()
    is_same = job and interrupted.is_same_request(job, spec)
    if not job or not is_same or not interrupted.has_same_contents(job, spec):
        return None
    if (run := status.status(record.run)).state == "cancelled":
        return None
    messages.say(f"An earlier `ctk doctor` queued run {run.id}. It is {run.state}.")
    return run


def _wait(run: Run, cluster: Cluster, *, is_last: bool) -> Run:
    """Wait for the run to end. One that cannot start is cancelled, and counts as refused."""
    if not run.is_active:
        return run
    messages.say("Waiting for the job. After Ctrl-C, the same command goes on waiting for it.")
    record = lookup.find(run)
    for current in Watcher(record, cluster, Filter(), None).looks():
        reason = current.reason or "" if current.state == "pending" else ""
        if _OVER_A_LIMIT.search(reason) or (not is_last and _MAY_BE_OVER_A_LIMIT.search(reason)):
            cancel(current)
            raise RefusedBySlurm(f"Slurm on {cluster.name} does not start this job:\n  {reason}")
    return record.run


def _request(placement: Placement, reasons: list[str], there: Checks) -> Check:
    wanted = placement.resources
    names = {"account": wanted.account, "partition": wanted.partition, "QOS": wanted.qos}
    detail = ", ".join([str(wanted), *(f"{key} {name}" for key, name in names.items() if name)])
    if not reasons:
        return there.passed("request", detail)
    remedy = "This job shows nothing about the network between nodes."
    return there.warning("request", "\n".join([detail, *reasons]), remedy)


def _results_folder(run: Run) -> Path:
    return experiment.folder() / "results" / run.id
