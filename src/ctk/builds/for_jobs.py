"""The image and the Apptainer for a placed experiment."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from ctk.builds import runtime, syntax, targets
from ctk.builds.head_start import head_start
from ctk.builds.obtain import obtain
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, Unreachable, UsageError
from ctk.common.image import Image
from ctk.images import apptainer, fit, sources, store, trial
from ctk.images.request import Request
from ctk.jobs.placement import Placement
from ctk.jobs.spec import Runtime

DRY_RUN_DIGEST = "DIGEST"


def obtain_image(placement: Placement, *, extra_pip: tuple[str, ...] = ()) -> Image:
    """Get the experiment's image for the placement's GPUs, and check that the job can run in it."""
    experiment, script = placement.experiment, placement.experiment.python_script
    target = targets.for_job(placement.cluster, placement.resources)
    request = Request(
        placement.options.image,
        experiment.project,
        target,
        script=script,
        service_script=experiment.service_script,
        extra_pip=extra_pip,
        asked_by="run",
    )
    with head_start(placement.cluster):
        image = obtain(request, placement.cluster, run_options=placement.options)
        for each in (script, experiment.service_script):
            if each and not placement.options.force:
                syntax.check(each, image)
        check_image(image, placement)
        if not (placement.options.force or experiment.is_session):
            from ctk.builds.preflight import check  # here, to keep other commands quick to start

            check.check(placement, image)
    return image


def obtain_again(image: Image, placement: Placement) -> Image:
    """Take an earlier run's image from the store, repacked if this cluster cannot read it."""
    if image.in_place and _is_still_in_place(image, placement.cluster):
        return image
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


def _is_still_in_place(image: Image, cluster: Cluster) -> bool:
    """If it is not, this machine's store must have the same image."""
    from ctk.builds import in_place  # here, to keep `ctk run` quick to start

    try:
        in_place.check_unchanged(image, cluster)
    except Unreachable:
        raise
    except CtkError as error:
        if not store.find(image.digest):
            raise
        messages.warn(f"{error.cause} This machine has the same image, so the job gets that one.")
        return False
    return True


def dry_run_image(placement: Placement | None = None) -> Image:
    """What stands for the image where none is built."""
    request = placement and Request(placement.options.image, placement.experiment.project)
    if request and (there := sources.path_on_cluster(request)):
        return Image(name="", digest=DRY_RUN_DIGEST, path=Path(there), size=0, in_place=True)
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
