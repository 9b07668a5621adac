"""What compiling a CUDA extension takes: nvcc, the headers, and the GPUs to compile for."""

from __future__ import annotations

from pathlib import Path

from ctk.images.recipes import layers
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.state import BuildState

PREFIX = "/opt/ctk-cuda"
OLDEST = 12  # conda-forge has no nvcc for an earlier CUDA

_COMPILER = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cccl", "cuda-driver-dev"]
# PyTorch's headers include these. Beside a torch from an index, NVIDIA's wheels have them.
_LIBRARIES = ["libcublas-dev", "libcurand-dev", "libcusolver-dev", "libcusparse-dev"]


def layer(state: BuildState, cuda: str, glibc: str, *, with_libraries: bool) -> Layer:
    specs = [f"cuda-version={cuda}", *_COMPILER, *(_LIBRARIES if with_libraries else [])]

    def fill(tree: Path) -> None:
        from ctk.images import conda

        records = conda.solve(specs, arch=state.layers.arch, glibc=glibc)
        conda.install(records, tree / PREFIX[1:], final_prefix=Path(PREFIX))
        layers.fix_times(tree)

    return state.layers.get("nvcc", specs, fill)


def variables(tree: Path, site_packages: str, architectures: list[str]) -> dict[str, str]:
    """Return the variables with which builds find nvcc in `tree`, and use it without a GPU."""
    # In NVIDIA's images /usr/local/cuda is an absolute link, which leads nowhere from outside.
    homes = (PREFIX[1:], "usr/local/cuda-*.*", "usr/local/cuda", "opt/conda")
    nvcc = next((file for home in homes for file in tree.glob(f"{home}/bin/nvcc")), None)
    if not nvcc:
        return {}
    home = f"/{nvcc.parents[1].relative_to(tree)}"

    def folders(kind: str) -> str:
        patterns = (f"{home[1:]}/targets/*/{kind}", f"{site_packages[1:]}/nvidia/*/{kind}")
        found = (path for pattern in patterns for path in sorted(tree.glob(pattern)))
        return ":".join(f"/{path.relative_to(tree)}" for path in found)

    numbers = [name.replace(".", "") for name in architectures]
    generations = dict.fromkeys(f"{number[:-1]}0" for number in numbers)
    return {
        "CUDA_HOME": home,
        "APPEND_PATH": f"{home}/bin",
        "CPATH": ":".join(filter(None, [folders("include/cccl"), folders("include")])),
        "LIBRARY_PATH": ":".join(filter(None, [folders("lib"), folders("lib/stubs")])),
        "FORCE_CUDA": "1",  # most setup.py files leave their kernels out if they see no GPU
        "TORCH_CUDA_ARCH_LIST": ";".join(architectures) + "+PTX",
        "FLASH_ATTN_CUDA_ARCHS": ";".join(generations),
        "CUDAARCHS": ";".join(numbers),  # for CMake
    }
