"""What ctk knows about one image."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import Field

from ctk.common import stored
from ctk.common.target import this_architecture


class Image(stored.Record):
    """A SIF and its contents. This is what `--json` prints and what run records embed."""

    name: str
    digest: str  # "sha256:HEX", of the whole file
    path: Path
    size: int
    compression: str = "gzip"
    arch: str = Field(default_factory=this_architecture)  # as `uname -m` prints it
    glibc: str | None = None
    python: str | None = None
    cuda: str | None = None
    gpu_architectures: list[str] = Field(default_factory=list)  # "sm_80"; "compute_90" is PTX
    packages: dict[str, str] = Field(default_factory=dict)  # Python's, by normalized name
    has_verbs: bool = False  # the libraries that NCCL needs for InfiniBand
    driver_shadows: list[str] = Field(default_factory=list)  # folders that hide the host's libcuda
    recipe: dict[str, Any] | None = None
    entrypoint: list[str] = Field(default_factory=list)
    cmd: list[str] = Field(default_factory=list)
    workdir: str | None = None
    wrapper: list[str] = Field(default_factory=list)  # an entrypoint that passes commands through
    uri: str | None = None  # the registry that it came from, pinned by digest
    in_place: bool = False  # from cluster:PATH. Its `path` is on the cluster, and is not ctk's
