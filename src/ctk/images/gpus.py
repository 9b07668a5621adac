"""Answers questions from the GPU table, gpus.toml."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from ctk.common import userfiles
from ctk.common.target import Target

DEFAULT_CUDA = "12.6"
# cuDNN 9.11 dropped the GPUs before Turing, which CUDA 12 itself still supports.
CUDNN = "nvidia-cudnn-cu12"
_FIRST_NEW_CUDNN, _OLDEST_GPU_OF_NEW_CUDNN = "9.11", (7, 5)
OLD_CUDNN = f"{CUDNN}<{_FIRST_NEW_CUDNN}"

Capability = tuple[int, ...]
_USUAL_GPUS = ((7, 0), (7, 5), (8, 0), (9, 0))  # compiled for where the target's are not known


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))


def capability(gpu_name: str) -> Capability | None:
    """Look up a compute capability: (8, 0) for 'a100_1g.5gb' or 'NVIDIA A100-SXM4-40GB'."""
    known = {name: cc for cc, names in _table()["capabilities"].items() for name in names}
    words = re.findall(r"[a-z0-9]+", gpu_name.lower())
    for start in range(len(words)):
        for end in range(len(words), start, -1):
            if (name := "".join(words[start:end])) in known:
                return numbers(known[name])
    return None


def capabilities(target: Target) -> dict[str, Capability]:
    listed = {name: found for name in target.gpu_types if (found := capability(name))}
    return listed | {name: numbers(version) for name, version in target.capabilities.items()}


def oldest_driver(cuda: str) -> int | None:
    return int(row["driver"]) if (row := _cuda_row(cuda)) else None


def driver_runs(cuda: str, driver: str | None) -> bool:
    """Say whether the driver runs this CUDA. An unknown driver is assumed to."""
    needed = oldest_driver(cuda)
    return not (needed and driver) or numbers(driver or "") >= (needed or 0,)


def gpu_runs(gpu: Capability, cuda: str, architectures: Sequence[str] = ()) -> bool:
    """Say whether code for these architectures, or else for this CUDA, runs on the GPU.

    Machine code runs on later GPUs of its own generation, and PTX on every later GPU.
    """
    if not architectures:
        row = _cuda_row(cuda)
        return row is None or gpu >= numbers(row["oldest"])
    for architecture in architectures:
        built = divmod(numbers(architecture)[0], 10)
        if gpu >= built and (architecture.startswith("compute") or gpu[0] == built[0]):
            return True
    return False


def too_old_for_new_cudnn(target: Target) -> list[str]:
    return [name for name, gpu in capabilities(target).items() if gpu < _OLDEST_GPU_OF_NEW_CUDNN]


def is_old_cudnn(version: str) -> bool:
    return numbers(version) < numbers(_FIRST_NEW_CUDNN)


def choose_cuda(target: Target) -> str | None:
    """Return the CUDA version to build with for this target, or None if no build runs there."""
    fitting = [row for row in _table()["torch"] if _row_fits(row, target)]
    sure = [row for row in fitting if target.driver or not row.get("needs_known_driver")]
    return str((sure or fitting)[0]["cuda"]) if fitting else None


def covers(cuda: str, target: Target) -> bool:
    """Say whether some build of PyTorch with this version of CUDA fits."""
    return any(row["cuda"] == cuda and _row_fits(row, target) for row in _table()["torch"])


def torch_runs(release: str, cuda: str, target: Target) -> bool:
    """Say whether this build of PyTorch fits.

    One that the table lacks is judged by its CUDA alone.
    """
    row = _build(release, cuda)
    return _row_fits(row, target) if row else cuda_runs(cuda, target)


def torch_builds_that_run(release: str, target: Target) -> list[str]:
    """List the CUDA versions with which this release of PyTorch was built and fits."""
    builds = dict.fromkeys(row["cuda"] for row in _builds(release))
    return [cuda for cuda in builds if torch_runs(release, cuda, target)]


def to_compile_for(target: Target, release: str, cuda: str) -> list[str]:
    """List the compute capabilities for an extension of this build of PyTorch, such as '8.0'."""
    row = _build(release, cuda) or {}
    newest = numbers(row.get("newest", "99.0" if capabilities(target) else "9.0"))
    usual = [gpu for gpu in _USUAL_GPUS if gpu_runs(gpu, cuda)]
    wanted = {min(gpu, newest) for gpu in capabilities(target).values() or usual}
    return [f"{major}.{minor}" for major, minor in sorted(wanted)]


def cuda_runs(cuda: str, target: Target) -> bool:
    """Say whether the target's driver and GPUs support this version of CUDA at all."""
    gpus = capabilities(target).values()
    return driver_runs(cuda, target.driver) and all(gpu_runs(gpu, cuda) for gpu in gpus)


def _builds(release: str) -> list[dict[str, Any]]:
    rows = [*_table()["torch"], *_table()["earlier_torch"]] if release else []
    return [
        row for row in rows if SpecifierSet(row["releases"]).contains(release, prereleases=True)
    ]


def _build(release: str, cuda: str) -> dict[str, Any] | None:
    return next((row for row in _builds(release) if row["cuda"] == cuda), None)


def _row_fits(row: dict[str, Any], target: Target) -> bool:
    oldest, newest = numbers(row["oldest"]), numbers(row["newest"])
    covered = all(gpu >= oldest and gpu[0] <= newest[0] for gpu in capabilities(target).values())
    return covered and driver_runs(row["cuda"], target.driver)


def _cuda_row(cuda: str) -> dict[str, Any] | None:
    row: dict[str, Any] | None = _table()["cuda"].get(cuda.partition(".")[0])
    return row


@cache
def _table() -> dict[str, Any]:
    return userfiles.read_toml(Path(__file__).with_suffix(".toml"))
