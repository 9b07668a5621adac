"""The image of the doctor's job: the project's, or else PyTorch's."""

from __future__ import annotations

from dataclasses import replace

from ctk.builds.for_jobs import check_image, obtain_image
from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.images.requirements import infer
from ctk.jobs import combining
from ctk.jobs.options import RunOptions
from ctk.jobs.placement import Placement
from ctk.maintenance.doctor.check import Check, Checks

_FRAMEWORKS = {"torch": "pytorch", "jax": "jax", "tensorflow": "tensorflow"}  # with their recipes
NO_FRAMEWORK_REMEDY = "Run `ctk doctor --gpu` in an empty folder, where it takes the pytorch image."


def obtain(project: Project, placement: Placement) -> Image:
    """Get the image that the project's runs would get on these GPUs, even if it does not fit."""
    experiment = placement.experiment.changed(
        project_root=project.root, config=project.config.model_dump(exclude_unset=True)
    )
    choice = {"image": source_of(project, placement.cluster.name), "force": True}
    options = placement.options.model_copy(update=choice)
    image = obtain_image(replace(placement, experiment=experiment, options=options))
    if image.packages and not image.packages.keys() & _FRAMEWORKS:
        messages.warn(
            f"image '{image.name}' has no PyTorch, JAX or TensorFlow, so the job cannot try a GPU. "
            + NO_FRAMEWORK_REMEDY
        )
    return image


def describe(image: Image, placement: Placement) -> Check:
    there = Checks(placement.cluster.name)
    parts = [f"{name} {image.packages[name]}" for name in _FRAMEWORKS if name in image.packages]
    parts += [f"CUDA {image.cuda}"] if image.cuda else []
    detail = ", ".join([f"{image.name} ({image.digest[:19]})", *parts])
    try:
        check_image(image, placement)
    except CtkError as error:
        return there.warning("image", f"{detail}\n{error.cause}", error.next_step)
    return there.passed("image", detail)


def source_of(project: Project, cluster: str) -> str | None:
    """None stands for the image that ctk.toml describes, or that the project's files imply."""
    named = combining.combine(RunOptions(), project, cluster).image
    if named or project.config.image is not None:
        return named
    # Without a list of packages, each script has an image of its own.
    if infer.is_from_dockerfile(project) or infer.lists_packages_of(project, _FRAMEWORKS.values()):
        return None
    messages.say("This folder has no image with a GPU framework, so the job uses 'pytorch'.")
    return "pytorch"
