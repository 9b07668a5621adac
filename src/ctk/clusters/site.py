"""What a site's documentation says about its cluster. Built-in sites are the files in sites/."""

from __future__ import annotations

import unicodedata
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from ctk.common import messages, stored, userfiles
from ctk.common.errors import UsageError, suggest
from ctk.common.fields import Duration, Memory, Text

_BUILT_IN = Path(__file__).with_name("sites")
_MAX_DEPTH = 10


class Gpu(userfiles.Settings):
    """One kind of GPU node."""

    type: str = Field(description="Slurm's name for the GPU.")
    aliases: list[str] = Field([], description="Other names that `--gpus` takes for it.")
    per_node: PositiveInt = Field(description="GPUs in a node.")
    cpus: PositiveInt | None = Field(None, description="Advised cores for each GPU.")
    mem: Memory | None = Field(None, description="Advised memory for each GPU.")
    counts: list[int] = Field(
        [], description="If given, the only numbers of GPUs allowed on a node."
    )
    max_total: PositiveInt | None = Field(None, description="The most GPUs in one job.")
    partition: str | None = Field(None, description="The partition to use for these GPUs.")


class Limits(userfiles.Settings):
    """What one job may ask of a partition."""

    max_time: Duration | None = None
    max_gpus: PositiveInt | None = None
    max_cpus: PositiveInt | None = None
    max_mem: Memory | None = None
    cpu_partition: str | None = None  # where the site moves a job without GPUs; its limits apply


class Site(userfiles.Settings):
    """The defaults describe a cluster about which nothing is known."""

    format: int = Field(stored.FORMAT, description="The version of this file's format.")
    title: str = Field("", description="The site's name, for people.")
    sources: list[str] = Field([], description="Where these facts come from.")
    notes: list[str] = Field([], description="Shown when the cluster is added.")

    host: str | None = Field(None, description="SSH host or alias. Absent: this machine's Slurm.")
    port: int | None = Field(None, description="SSH port.")
    root: str | None = Field(None, description="ctk's folder there. May use `~` and `$VARIABLES`.")
    setup: str = Field("", description="Shell code to run before Slurm and Apptainer are used.")
    module: str | None = Field(None, description="The module that provides Apptainer.")
    install_runtime: bool = Field(True, description="Use ctk's own Apptainer if the site has none.")
    folders: list[str] = Field([], description="Shared folders that every job sees, if they exist.")
    node_scratch: str | None = Field(None, description="Node-local disk, without `$SLURM_TMPDIR`.")
    node_scratch_is_ram: bool = Field(False, description="Whether that disk uses the job's memory.")
    unpack_images: bool = Field(False, description="Unpack images on each node; do not mount.")
    internet: bool | None = Field(None, description="Whether compute nodes reach the internet.")
    require_driver: bool = Field(False, description="Fail a GPU job on a node with no driver.")
    driver: str | None = Field(None, description="The NVIDIA driver, until a job has seen it.")
    arch: str = Field("x86_64", description="The CPU architecture, until it has been probed.")
    build_on_login: bool = Field(False, description="Whether a whole build may use the login node.")
    build_partition: str | None = Field(None, description="The partition for the jobs that build.")

    gpus: list[Gpu] = Field([], description="The kinds of GPU node; the first is the default.")
    gpu_option: Literal["gres", "gpus-per-node"] = Field(
        "gres", description="The sbatch option for GPUs: `gres` or `gpus-per-node`."
    )
    require_gpu: bool = Field(False, description="Whether every job must ask for a GPU.")
    name_gpu_type: bool = Field(True, description="Whether requests name the GPU's type.")
    whole_nodes_if_many: bool = Field(False, description="Multi-node jobs take all of the GPUs.")
    mem_option: Literal["mem", "mem-per-cpu", "none"] = Field(
        "mem", description="The sbatch option for memory: `mem`, `mem-per-cpu` or `none`."
    )
    mem_per_cpu: Memory | None = Field(None, description="Default memory of a job without GPUs.")

    account: Text | None = Field(None, description="Default account.")
    partition: Text | None = Field(None, description="Default partition.")
    qos: Text | None = Field(None, description="Default quality of service.")
    time: Duration | None = Field(None, description="Default time limit.")
    sbatch: list[str] = Field([], description="Options added to every job.")
    require_account: bool = Field(False, description="Whether jobs must name an account.")
    account_pattern: str | None = Field(None, description="A glob that GPU jobs' accounts match.")
    min_time: Duration | None = Field(None, description="The shortest time limit allowed.")
    max_time: Duration | None = Field(None, description="The longest time limit allowed.")
    max_nodes: PositiveInt | None = Field(None, description="The most nodes in one job.")
    partitions: dict[str, Limits] = Field({}, description="Limits of single partitions.")


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("[a-z]*.toml"))


def resolve(site: str) -> str:
    """What a profile stores for a site: a current built-in name, or a file's absolute path."""
    if site.lower().endswith(".toml"):
        return str(userfiles.locate(site, Path.cwd()))
    name = unicodedata.normalize("NFKD", site).encode("ascii", "ignore").decode().lower()
    if successor := userfiles.read_toml(_BUILT_IN / "_retired.toml").get(name):
        messages.warn(f"{site} has been retired; using its successor, {successor}.")
        return str(successor)
    return name


def read(site: str, *, relative_to: Path = _BUILT_IN, depth: int = 0) -> dict[str, Any]:
    """A site's keys, over those of the site that it `extends`."""
    if site.lower().endswith(".toml"):
        path = relative_to / site
    elif site in built_in_names():
        path = _BUILT_IN / f"{site}.toml"
    else:
        raise UsageError(f"unknown site '{site}'.", suggest(site, built_in_names()))
    if depth > _MAX_DEPTH:
        raise UsageError(f"{path}: `extends` is circular, or more than {_MAX_DEPTH} files deep.")
    table = userfiles.read_toml(path)
    stored.check_format(table.get("format", stored.FORMAT), path)
    parent = table.pop("extends", None)
    userfiles.validate(Site, table, where=str(path))
    inherited = read(str(parent), relative_to=path.parent, depth=depth + 1) if parent else {}
    return inherited | table
