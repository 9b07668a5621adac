"""Builds packages beside the image's others, as `pip install --no-build-isolation` does.

flash-attn, detectron2 and most CUDA extensions import torch in their setup.py. What they compile
works only with that torch, and only on the GPUs that it was compiled for.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import psutil

from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.images import gpus
from ctk.images.recipes import lock, torch_family
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.python import build_failures, cuda_toolkit, uv
from ctk.images.recipes.python.toolchain import COMPILERS
from ctk.images.recipes.python.uv import Uv
from ctk.images.sif import squashtools

# What such builds expect to find. One that the image has already stays as it is.
_TOOLS = (
    *("wheel", "packaging", "psutil", "cython", "pybind11", "setuptools-scm"),
    *("hatchling", "editables", "scikit-build-core"),
)
_ONLY_SPEED = ("MAX_JOBS", "NVCC_THREADS")
_LAST_TORCH_FOR_OLD_SETUPTOOLS = (2, 3)  # it imports a part of pkg_resources that went in 70
_BYTES_FOR_A_COMPILER = 5_000_000_000  # what nvcc takes for one of flash-attn's files


@dataclass(frozen=True)
class LastBuilds:
    runner: Uv
    pip: Sequence[lock.PipPin]
    conda: Sequence[lock.CondaPin]

    def keyed(self) -> Uv:
        """Return a runner that finds such builds in the cache. Only a few packages affect them."""
        plan = self.runner.state.plan
        torch = [[pin.version, pin.hashes, pin.url] for pin in self.pip if pin.name == "torch"]
        conda_torch = [pin.sha256 for pin in self.conda if pin.name == "pytorch"]
        pins: list[lock.PipPin | lock.CondaPin] = [*self.pip, *self.conda]
        numpy = [pin.version.partition(".")[0] for pin in pins if pin.name == "numpy"]
        base = self.runner.python.layer.key if plan.has_own_base else plan.base
        headers = [name for name in plan.apt_names() if name.endswith("-dev")]
        headers = [name for name in headers if name not in COMPILERS]
        settings = {name: it for name, it in self._settings().items() if name not in _ONLY_SPEED}
        inputs = [torch, conda_torch, numpy, base, headers, self._architectures(), settings]
        return replace(self.runner, built_beside=inputs)

    def ready(self, packages: Sequence[Layer]) -> Uv:
        """Return a runner that builds beside these layers."""
        toolchain = replace(self.runner.toolchain, on_top=[*packages, *self._nvcc()])
        runner = replace(self.runner, toolchain=toolchain)
        folder = runner.state.layers.new_folder()
        arguments = ["install", "--quiet", "--break-system-packages", *self._tools()]
        runner.in_container(arguments, what="installing the build tools", folder=folder)
        variables = {"MAX_JOBS": str(_compilers_at_once())}
        if architectures := self._architectures():
            site = runner.python.site_packages
            variables |= cuda_toolkit.variables(toolchain.tree(), site, architectures)
        return replace(self.keyed(), toolchain=toolchain, variables=variables | self._settings())

    def download(self) -> None:
        """Put in the caches what `ready` needs, so that it works with no network."""
        self.runner.toolchain.layers()
        self._nvcc()
        target = self.runner.state.layers.new_folder()
        arguments = ["install", "--quiet", f"--target={target}", *self._tools()]
        self.runner.on_host(arguments, what="downloading the build tools", cache=uv.shared_cache())

    def explained(self, error: CtkError) -> CtkError:
        return CtkError(error.cause, self._advice(error.cause) or error.next_step)

    def _advice(self, cause: str) -> str:
        if module := build_failures.missing_module(cause):
            return f"Its build needs {module}: add that package to the project's dependencies."
        if ("CUDA_HOME" not in cause and "nvcc" not in cause) or self._can_fetch_nvcc():
            return ""
        if cuda := self._cuda():
            return (
                f"It needs nvcc for CUDA {cuda}, which conda-forge lacks. Use a PyTorch for CUDA "
                f"{cuda_toolkit.OLDEST} or later, or set `base` to one of NVIDIA's devel images."
            )
        return (
            "It needs CUDA, and this image is for CPUs. Ask for GPUs with --gpus, or set "
            '[image] cuda = "12.6" in ctk.toml.'
        )

    def _torch_release(self) -> str:
        pins: list[lock.PipPin | lock.CondaPin] = [*self.conda, *self.pip]
        found = [pin.version for pin in pins if pin.name in ("torch", "pytorch")]
        return found[-1].partition("+")[0] if found else ""

    def _cuda(self) -> str | None:
        """Return the CUDA version that the image's torch was built with."""
        plan = self.runner.state.plan
        conda = {pin.name: pin for pin in self.conda}
        if torch_family.torch_in(self.pip):
            cuda = torch_family.cuda_of(self.pip, plan.request.target.arch)
        elif "pytorch" in conda:
            is_for_gpus = "cuda" in conda["pytorch"].build and "cuda-version" in conda
            cuda = conda["cuda-version"].version if is_for_gpus else "none"
        else:  # the torch of the base or of a URL, which ctk cannot judge
            cuda = (
                plan.cuda if "torch" in self.runner.python.present or self._torch_release() else ""
            )
        return cuda if cuda not in ("", "none") else None

    def _architectures(self) -> list[str]:
        plan, cuda = self.runner.state.plan, self._cuda()
        return gpus.to_compile_for(plan.request.target, self._torch_release(), cuda) if cuda else []

    def _can_fetch_nvcc(self) -> bool:
        return gpus.numbers(self._cuda() or "0")[0] >= cuda_toolkit.OLDEST

    def _base_has_nvcc(self) -> bool:
        base = self.runner.toolchain.system.result()[0]
        return "/bin/nvcc\n" in squashtools.list_paths(base.file, offset=0)

    def _nvcc(self) -> list[Layer]:
        state, python, cuda = self.runner.state, self.runner.python, self._cuda()
        if not cuda or self._base_has_nvcc():
            return []
        if not self._can_fetch_nvcc():
            messages.warn(f"conda-forge has no nvcc for CUDA {cuda}, so ctk compiles no kernels.")
            return []
        has_headers = any(pin.name.startswith("nvidia-cublas") for pin in self.pip)
        return [cuda_toolkit.layer(state, cuda, python.glibc, with_libraries=not has_headers)]

    def _tools(self) -> list[str]:
        release = gpus.numbers(self._torch_release())[:2]
        is_old = bool(release) and release <= _LAST_TORCH_FOR_OLD_SETUPTOOLS
        return ["setuptools>=64,<70" if is_old else "setuptools>=64,<81", *_TOOLS]

    def _settings(self) -> dict[str, str]:
        """The recipe's `env` steers these builds, as in TORCH_CUDA_ARCH_LIST or MAX_JOBS."""
        env = self.runner.state.plan.env
        return {name: value for name, value in env.items() if "PATH" not in name}


def _compilers_at_once() -> int:
    memory = psutil.virtual_memory().available
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        memory = min(memory, megabytes * 2**20)
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_FOR_A_COMPILER))
