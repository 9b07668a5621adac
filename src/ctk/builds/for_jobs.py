"""The image and the Apptainer for a placed experiment."""

from __future__ import annotations

import dataclasses

from ctk.builds import runtime, syntax, targets
from ctk.builds.head_start import head_start
from ctk.builds.obtain import obtain
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.images import apptainer, fit, store, trial
from ctk.images.request import Request
from ctk.jobs.placement import Placement
from ctk.jobs.spec import Runtime

DRY_RUN_DIGEST = "DIGEST"


def obtain_image(placement: Placement, *, extra_pip: tuple[str, ...] = ()) -> Image:
    """Get the experiment's image for the placement's GPUs, and check that the job can run in it."""
    experiment, script = placement.experiment, placement.experiment.python_script
    target = targets.for_job(placement.cluster, placement.resources)
    source = placement.options.image
    request = Request(
        source, experiment.project, target, script=script, extra_pip=extra_pip, asked_by="run"
    )
    with head_start(placement.cluster):
        image = obtain(request, placement.cluster, run_options=placement.options)
        if script and not placement.options.force:
            syntax.check(script, image)
        check_image(image, placement)
        if not (placement.options.force or experiment.is_session):
            from ctk.builds.preflight import check  # here, to keep other commands quick to start

            check.check(placement, image)
    return image


def obtain_again(image: Image, placement: Placement) -> Image:
    """Take an earlier run's image from the store, repacked if this cluster cannot read it."""
    target = targets.for_job(placement.cluster, placement.resources)
    request = Request(image.digest, placement.experiment.project, target, asked_by="rerun")
    try:
        found = obtain(request, placement.cluster)
    except UsageError:
        if store.find(image.digest):
            raise
        raise CtkError(
            f"this run's image, {image.digest[:19]}, is not on this machine.",
            "If another machine started the run, repeat it there. Otherwise start a new run.",
        ) from None
    return found.model_copy(update={"name": image.name})


def dry_run_image() -> Image:
    """What stands for the image where none is built."""
    path = store.folder() / f"{DRY_RUN_DIGEST}.sif"
    return Image(name="", digest=DRY_RUN_DIGEST, path=path, size=0)


def check_image(image: Image, placement: Placement) -> None:
    """Refuse an image that does not fit the nodes or the launcher, unless --force was given."""
    if placement.options.force:
        return
    resources, launcher = placement.resources, placement.launcher
    target = targets.for_job(placement.cluster, resources)
    if not resources.gpus_per_node:
        target = dataclasses.replace(target, has_gpus=False, gpu_types=(), driver=None)
    fit.check(image, target)
    if launcher.package and image.packages and launcher.package not in image.packages:
        raise CtkError(
            f"image '{image.name}' has no {launcher.package}, "
            f"which the {launcher.name} launcher needs.",
            "Add it to the image, choose another --launcher, or pass --force.",
        )
    if image.cuda and resources.nodes > 1 and not image.has_verbs:
        messages.warn(f"image '{image.name}' has no libibverbs, so NCCL cannot use InfiniBand.")


def runtime_on(cluster: Cluster, *, is_dry_run: bool = False) -> Runtime:
    """Say how a job finds Apptainer there. On this machine, a real run installs and tries it."""
    if not cluster.is_local:
        facts = cluster.facts
        module = (facts or cluster.profile).module
        if facts and facts.runtime_lack:
            runtime.check_namespaces(cluster)
        return Runtime(
            module=module,
            own=facts.own_runtime if facts and facts.runtime_lack else None,
            unpacks_images=bool(facts and facts.unpacks_images),
        )
    abilities = trial.known() if is_dry_run else trial.here()
    program = apptainer.expected()
    return Runtime(
        folder=str(program.executable.parent),
        flags=tuple(program.exec_flags),
        unpacks_images=bool(abilities and abilities.mounts_hang),
    )
