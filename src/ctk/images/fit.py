"""Refuses an image that cannot run on its target, before it is shipped and queued."""

from __future__ import annotations

from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.common.target import Target
from ctk.images import gpus


def check(image: Image, target: Target) -> None:
    """Raise an error if the image cannot run on the target.

    `target.has_gpus` and `gpu_types` describe the GPUs that this job asks for.
    """
    if image.arch != target.arch:
        raise CtkError(
            f"image '{image.name}' is for {image.arch} CPUs, and {target.name} has {target.arch}.",
            "Build it there with `ctk build --remote`, or pass --force.",
        )
    if target.has_gpus is False:
        return
    if image.cuda:
        _check_cuda(image, image.cuda, target)
        _check_cudnn(image, target)
    if target.has_gpus:
        _warn_about_libraries(image, target)


def _check_cuda(image: Image, cuda: str, target: Target) -> None:
    if not gpus.driver_runs(cuda, target.driver):
        raise CtkError(
            f"image '{image.name}' needs NVIDIA driver {gpus.oldest_driver(cuda)} or newer "
            f"(CUDA {cuda}), and {target.name} has {target.driver}.",
            _fix(image, target),
        )
    for name, capability in gpus.capabilities(target).items():
        if not gpus.gpu_runs(capability, cuda, image.gpu_architectures):
            built_for = " ".join(image.gpu_architectures) or f"CUDA {cuda}"
            raise CtkError(
                f"image '{image.name}' is built for {built_for}, which cannot run on the {name} "
                f"GPUs of {target.name} (compute capability {capability[0]}.{capability[1]}).",
                _fix(image, target),
            )


def _check_cudnn(image: Image, target: Target) -> None:
    version, old_gpus = image.packages.get(gpus.CUDNN), gpus.too_old_for_new_cudnn(target)
    if version and old_gpus and not gpus.is_old_cudnn(version):
        raise CtkError(
            f"image '{image.name}' has cuDNN {version}, which has no code for the {old_gpus[0]} "
            f"GPUs of {target.name}.",
            f"Build it with {gpus.OLD_CUDNN}, ask for another type of GPU, or pass --force.",
        )


def _fix(image: Image, target: Target) -> str:
    cuda = gpus.choose_cuda(target)
    if cuda is None or cuda == image.cuda:
        return "Ask for another type of GPU with --gpus TYPE:N, or pass --force."
    if image.recipe is None:
        return f"Use an image built with CUDA {cuda}, or pass --force."
    return f'Set cuda = "{cuda}" in ctk.toml, or pass --force.'


def _warn_about_libraries(image: Image, target: Target) -> None:
    if "+cpu" in image.packages.get("torch", ""):
        messages.warn(f"image '{image.name}' has the CPU build of PyTorch, which uses no GPU.")
    glibc = image.glibc if image.recipe is None else None  # a recipe's image prefers its own OpenGL
    if glibc and target.glibc and gpus.numbers(glibc) < gpus.numbers(target.glibc):
        messages.warn(
            f"image '{image.name}' has glibc {image.glibc} and {target.name} has {target.glibc}, "
            "so the host's OpenGL and EGL libraries may not load in it. CUDA is not affected. "
            "For rendering, use a newer base."
        )
    for folder in image.driver_shadows:
        messages.warn(
            f"image '{image.name}' has {folder} on LD_LIBRARY_PATH. Its libcuda hides the host's "
            "driver, which can end in CUDA error 803. Take it off the path."
        )
