"""What an image has to run on."""

from __future__ import annotations

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field


def this_architecture() -> str:
    machine = platform.machine().lower()
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine)


def is_linux() -> bool:
    """Only Linux runs containers, and has the bash and the GNU tools that ctk's scripts need."""
    return sys.platform == "linux"


@dataclass(frozen=True)
class Target:
    """What is known about the nodes that will run an image. None means not known."""

    name: str = "local"
    arch: str = field(default_factory=this_architecture)  # as `uname -m` prints it
    compressions: tuple[str, ...] | None = None  # those that its Apptainer was seen to run
    has_gpus: bool | None = None
    gpu_types: tuple[str, ...] = ()  # Slurm's names for the GPUs that a job may be given
    capabilities: Mapping[str, str] = field(default_factory=dict)  # by type, as the driver says
    driver: str | None = None  # the NVIDIA driver's version
    glibc: str | None = None
