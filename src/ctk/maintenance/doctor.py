"""`ctk doctor`: checks this machine and a cluster by really running things."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import PurePosixPath

from ctk.builds import runtime, targets
from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.common import messages, paths, process, stored
from ctk.common.api import public
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.images import apptainer, build_folder, trial
from ctk.images.recipes.step_runner import StepRunner
from ctk.jobs import resources
from ctk.jobs.combining import combine
from ctk.jobs.options import RunOptions
from ctk.jobs.placement import place
from ctk.jobs.spec import JobSpec
from ctk.runs import control, logs
from ctk.runs.launch import place_session
from ctk.runs.submit import submit

_CHECK_CLUSTER = script(__file__, "check_cluster", login=True)
_CHECK_GPU = _CHECK_CLUSTER.path.with_name("check_gpu.py")
_ENOUGH_BYTES = 10_000_000_000
_GPU_REMEDY = 'Leave cuda = "auto" in ctk.toml and build again; then tell the help desk.'


class Check(stored.Record):
    where: str
    name: str
    ok: bool
    detail: str
    remedy: str | None = None
    required: bool = True  # else a failure only takes a feature away


@public()
def doctor(cluster: str | None = None, *, gpu: bool = False) -> list[Check]:
    """Check this machine and the cluster. `gpu` also runs a short job on a GPU there."""
    checked = Cluster.choose(cluster, Project.find())
    checks = list(_this_machine(builds_must_work=checked.is_local))
    try:
        if not checked.is_local:
            checks.extend(_cluster(checked))
        if gpu:
            checks.extend(_gpu_job(checked))
    except CtkError as error:
        remedy = error.next_step or "Fix that, and run `ctk doctor` again."
        checks.append(_check(checked.name, "access", False, error.cause, remedy))
    return checks


def _check(
    where: str, name: str, ok: bool, detail: str, remedy: str, *, required: bool = True
) -> Check:
    advice = None if ok else remedy
    return Check(where=where, name=name, ok=ok, detail=detail, remedy=advice, required=required)


def _this_machine(*, builds_must_work: bool) -> Iterator[Check]:
    def check(name: str, ok: bool, detail: str, remedy: str, *, required: bool = False) -> Check:
        return _check("local", name, ok, detail, remedy, required=required)

    try:
        program, abilities = apptainer.ensure().executable, trial.here(again=True)
        with build_folder.private() as scratch:
            StepRunner(scratch, messages.detail).check_that_root_starts()
        yield check("containers", True, f"{program} ran one", "", required=builds_must_work)
        if abilities.mounts_hang:
            remedy = (
                "Images are unpacked at each start. Take it off PATH, and ctk installs its own."
            )
            yield check("mounting", False, f"{program} {trial.HANGING_MOUNTS}", remedy)
    except CtkError as error:
        yield check("containers", False, error.cause, error.next_step, required=builds_must_work)
    if sys.platform == "linux":
        try:
            os.close(os.open("/dev/fuse", os.O_RDWR))
            yield check("FUSE", True, "/dev/fuse opens", "")
        except OSError as error:
            remedy = "Images are unpacked at each start. Ask for access to /dev/fuse to avoid that."
            yield check("FUSE", False, f"/dev/fuse: {error.strerror}", remedy)

    paths.cache_dir().mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(paths.cache_dir()).free
    detail = f"{messages.size(free)} free in {paths.cache_dir()}"
    remedy = "A CUDA image needs more. Run `ctk gc`, or set CTK_HOME to a larger disk."
    yield check("disk", free >= _ENOUGH_BYTES, detail, remedy)

    engines = [name for name in ("docker", "podman", "buildah") if _answers(name, "info")]
    remedy = "Only Dockerfiles need one. ctk then fetches Buildah, or says what to install."
    yield check("engines", bool(engines), ", ".join(engines) or "none answers", remedy)
    has_ssh = _answers("ssh", "-V")
    yield check("ssh", has_ssh, shutil.which("ssh") or "not on PATH", "Install OpenSSH's client.")


def _answers(program: str, *arguments: str) -> bool:
    try:
        return process.run([program, *arguments], check=False, timeout=20).ok
    except CtkError:
        return False


def _cluster(cluster: Cluster) -> Iterator[Check]:
    def check(
        name: str, ok: bool, detail: str, remedy: str = "", *, required: bool = True
    ) -> Check:
        return _check(cluster.name, name, ok, detail, remedy, required=required)

    cluster.ensure_probed(again=True)
    facts = cluster.facts
    assert facts
    partitions = ", ".join(sorted({group.partition for group in facts.node_groups}))
    yield check(
        "Slurm", bool(partitions), f"{facts.slurm}, partitions {partitions}", "Ask the help desk."
    )
    runtime_name = facts.runtime + (f" (module {facts.module})" if facts.module else "")
    can_pack = apptainer.find() is not None
    runtime.try_once(cluster, can_pack=can_pack)
    if can_pack:
        detail = facts.refusal or f"{runtime_name} runs {', '.join(facts.compressions or [])}"
        remedy = "Some sites allow containers only in jobs: see whether `ctk doctor --gpu` passes."
        yield check("containers", not facts.refusal, detail, remedy)
    if facts.mounts_hang:
        remedy = "Each job unpacks its image first. Ask the help desk for an older libfuse."
        yield check("mounting", False, f"it {trial.HANGING_MOUNTS}", remedy, required=False)
    elif facts.unpacks_images:
        remedy = "Each job unpacks its image first. Ask the help desk for squashfuse."
        yield check("mounting", False, "images cannot be mounted", remedy, required=False)

    reply = read_reply(cluster.host.call(_CHECK_CLUSTER, facts.root))
    free = int(reply.get("free", ["0"])[0])
    detail = reply.get("unwritable", [f"{messages.size(free)} free in {facts.root}"])[0]
    remedy = f"Run `ctk gc --cluster {cluster.name}`, or add the cluster with another --root."
    yield check("storage", free >= _ENOUGH_BYTES, detail, remedy, required=free == 0)
    if PurePosixPath(facts.root).is_relative_to(facts.home):
        remedy = f"Home quotas are small: ctk cluster add {cluster.name} --root SCRATCH/ctk"
        yield check("quota", False, f"{facts.root} is in your home", remedy, required=False)
    if inherited := reply.get("inherited"):
        remedy = "Jobs ignore most of them. Use --bind, --env and --sbatch instead."
        yield check("environment", False, f"sets {', '.join(inherited)}", remedy, required=False)


def _gpu_job(cluster: Cluster) -> Iterator[Check]:
    with redirect_stdout(sys.stderr):  # a local run shows its output
        run = control.wait(submit(_gpu_job_spec(cluster)))
    attempt = run.history[-1] if run.history else None
    driver = attempt.driver if attempt else None
    detail = f"{driver} with {', '.join(attempt.gpus)}" if attempt and driver else "none was found"
    remedy = "The node has no working NVIDIA driver: tell the help desk."
    yield _check(cluster.name, "driver", driver is not None, detail, remedy)
    for name, verdict, detail in re.findall(r"doctor:([\w-]+):(\w+):(.*)", logs.logs(run)):
        yield _check(cluster.name, name, verdict == "ok", detail, _GPU_REMEDY)
    detail = f"run {run.id}: {run.reason or run.state}"
    yield _check(cluster.name, "GPU job", run.state == "completed", detail, run.next_step or "")


def _gpu_job_spec(cluster: Cluster) -> JobSpec:
    """The project's image, or else PyTorch's, on the kind of GPU that its runs would get."""
    project = Project.find()
    options = combine(RunOptions(), project, cluster.name)
    kind = resources.parse_gpus(options.gpus).type
    flags = {
        "cluster": cluster.name,
        "image": options.image or (None if project.config.image else "pytorch"),
        "time": cluster.profile.min_time or "10m",
        "gpus": (f"{kind}:" if kind else "") + str(_gpu_count(cluster, kind)),
        "force": True,  # an image that does not fit is just what this should show
    }
    command = ["python", "-c", _CHECK_GPU.read_text("utf-8")]
    placement = place_session("doctor", command, flags)
    image = obtain_image(placement)
    if "torch" in image.packages:
        by_gpu = RunOptions(launcher="torchrun", procs=placement.resources.gpus_per_node)
        placement = place(placement.experiment.with_flags(by_gpu), placement.cluster)
    return JobSpec(placement, image, runtime_on(placement.cluster))


def _gpu_count(cluster: Cluster, kind: str | None) -> int:
    """Two GPUs, for a real all-reduce, or the nearest number that one node allows."""
    if cluster.is_local:
        return min(2, len(targets.for_job(cluster, resources.Resources()).gpu_types)) or 1
    for count in (2, 1, 4, 8):
        with suppress(UsageError):
            gpus = f"{kind}:{count}" if kind else str(count)
            resources.resolve(RunOptions(gpus=gpus, nodes=1), cluster)
            return count
    return 1
