"""Packages that import torch to build. A tiny wheel stands in for torch; the rest is real."""

import pytest
from support import tiny_torch
from support.tiny_torch import H100, SETUP, V100
from support.wheels import sdist, wheel

DECLARES_TORCH = "[build-system]\nrequires = ['setuptools', 'torch']"


@pytest.fixture
def built_with(builder):
    """What the newest image's ctk-fused was built with, and a mark of that very build."""
    builder.offer(
        *(wheel(name, "1") for name in ("ctk-a", "ctk-b")),
        wheel("nvidia-cublas", "99"),
        *(tiny_torch.torch(f"{release}+cpu") for release in ("98", "99")),
        tiny_torch.torch("99+cu126", "12.6", "sm_70 sm_90", requires=["nvidia-cublas==99"]),
    )
    return lambda image: builder.inside(image, "python -c 'import ctk_fused'").split()


def test_it_is_built_beside_the_images_torch_and_only_once(builder, built_with):
    builder.offer(sdist("ctk-fused", "1", {"setup.py": SETUP}))

    first = builder.build(extends="pytorch", pip=["torch==99+cpu", "ctk-fused"])
    second = builder.build(extends="pytorch", pip=["torch==99+cpu", "ctk-fused", "ctk-b"])

    assert built_with(first)[:2] == ["99+cpu", "None"]
    assert built_with(second) == built_with(first)
    assert {"ctk-a", "ctk-b"} <= set(second["packages"])
    assert "psutil" not in second["packages"]


@pytest.mark.full
def test_one_that_declares_torch_gets_the_images_and_follows_it(builder, built_with):
    builder.offer(sdist("ctk-fused", "1", {"setup.py": SETUP, "pyproject.toml": DECLARES_TORCH}))
    for release in ("98+cpu", "99+cpu"):
        assert built_with(builder.build(pip=[f"torch=={release}", "ctk-fused"]))[0] == release


@pytest.mark.full
def test_an_own_package_is_compiled_for_each_targets_gpus(builder, laptop, built_with):
    laptop.write("kernels/setup.py", SETUP)
    builder.recipe(pip=["torch==99+cu126", "./kernels"], cuda="12.6")

    for target, gpus in ((V100, "7.0+PTX"), (H100, "9.0+PTX")):
        assert tiny_torch.build_for(laptop, target).stdout.startswith("99+cu126")
        image = laptop.json("inspect", laptop.project.name)
        generated = builder.inside(image, "cat /opt/env/ctk-built/kernels/ctk_fused.py")
        assert gpus in generated
        assert not builder.inside(image, "ls /opt | grep cuda || true")
