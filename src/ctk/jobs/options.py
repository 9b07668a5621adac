"""The options of `ctk run`, and how flags, the environment and ctk.toml combine."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from ctk.common import userfiles
from ctk.common.fields import Duration, Memory, Text
from ctk.common.pairs import parse_pairs
from ctk.common.project import Project

Launcher = Literal["torchrun", "tensorflow", "jax", "srun", "plain"]
UPLOAD_PREFIX = "local:"
BATCH_ONLY = (
    *("nodes", "procs", "launcher", "name", "mail", "requeue", "warn", "signal", "sweep"),
    *("sweep_file", "array", "max_parallel", "after", "smoke", "require_clean", "follow"),
)
_FROM_ENVIRONMENT = ("account", "partition", "qos")


def _as_list(value: object) -> object:
    items = [value] if isinstance(value, str | Path) else value
    if isinstance(items, list | tuple):
        return [str(item) if isinstance(item, Path) else item for item in items]
    return items


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


def _as_datasets(value: object) -> object:
    """A name with no path is one of ctk.toml's [datasets]."""
    if isinstance(words := _as_list(value), list):
        return {name: path for name, _, path in (str(word).partition("=") for word in words)}
    return value


def _as_pairs(value: object) -> object:
    if isinstance(words := _as_list(value), list):
        return parse_pairs(map(str, words), option="it")
    return value


def _as_sweep_values(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if isinstance(value, list) and any(isinstance(item, float | bool) for item in value):
        raise ValueError('write the values as strings, such as "1e-4", so that they stay as typed')
    return value


Words = Annotated[list[str], BeforeValidator(_as_list)]
PathText = Annotated[str, BeforeValidator(_as_text)]
Datasets = Annotated[dict[str, PathText], BeforeValidator(_as_datasets)]
SweepValues = Annotated[list[Text], BeforeValidator(_as_sweep_values), Field(min_length=1)]


class RunOptions(userfiles.Settings):
    cluster: str | None = None
    image: PathText | None = None
    gpus: Text | None = None
    nodes: PositiveInt | None = None
    procs: PositiveInt | None = None
    cpus: PositiveInt | None = None
    mem: Memory | None = None
    time: Duration | None = None
    account: Text | None = None
    partition: Text | None = None
    qos: Text | None = None
    name: str | None = None
    mail: str | None = None
    sbatch: Words = []
    launcher: Literal["auto", Launcher] = "auto"
    data: Datasets = {}
    stage: Datasets = {}
    bind: Words = []
    keep: Words = []
    env: Annotated[dict[str, Text], BeforeValidator(_as_pairs)] = {}
    env_file: Words = []
    secret: Words = []
    requeue: NonNegativeInt | None = None
    warn: Duration | None = None
    signal: Text | None = None
    sweep: Annotated[dict[str, SweepValues], BeforeValidator(_as_pairs)] = {}
    sweep_file: PathText | None = None
    array: Text | None = None
    max_parallel: PositiveInt | None = None
    after: Text | None = None
    smoke: str | None = None
    require_clean: bool = False
    force: bool = False
    follow: bool = False


def from_flags(flags: Mapping[str, Any], *, cwd: Path) -> RunOptions:
    given = {name: value for name, value in flags.items() if value is not None}
    return _layer(given, where="options", base=cwd)


def combine(flags: RunOptions, project: Project, cluster: str) -> RunOptions:
    """Flags over the environment, over ctk.toml's table for this cluster, over its [run]."""
    config, path = project.config, project.config_path
    environment = {
        name: value for name in _FROM_ENVIRONMENT if (value := os.getenv(f"CTK_{name.upper()}"))
    }
    per_cluster = {
        name: _layer(table, where=f"{path} [clusters.{name}]", base=project.root)
        for name, table in config.clusters.items()
    }
    return overlay(
        _layer(config.run, where=f"{path} [run]", base=project.root),
        per_cluster.get(cluster, RunOptions()),
        RunOptions(**environment),
        flags,
    )


def overlay(*layers: RunOptions) -> RunOptions:
    """Later layers win. Lists and tables add to those of earlier ones."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key in ("data", "stage"):  # a dataset is either bound or staged
            for name in (*layer.data, *layer.stage):
                merged.get(key, {}).pop(name, None)
        for key, value in layer.model_dump(exclude_unset=True).items():
            if isinstance(value, dict):
                value = merged.get(key, {}) | value
            elif isinstance(value, list):
                value = list(dict.fromkeys([*merged.get(key, []), *value]))
            merged[key] = value
    return RunOptions(**merged)


def _layer(table: Mapping[str, Any], *, where: str, base: Path) -> RunOptions:
    """Check a table, and anchor its paths of local files at the folder where they were written."""
    options = userfiles.validate(RunOptions, table, where=where)
    if options.env_file:
        options.env_file = [str(base / Path(path).expanduser()) for path in options.env_file]
    if options.sweep_file:
        options.sweep_file = str(base / Path(options.sweep_file).expanduser())
    if options.image and os.path.isfile(base / options.image):  # noqa: PTH113  # a URI is no path
        options.image = str(base / options.image)
    for datasets in (options.data, options.stage):
        for name, path in datasets.items():
            datasets[name] = anchor(path, base)
    if options.bind:
        options.bind = [anchor(bind, base) for bind in options.bind]
    return options


def anchor(path: str, base: Path) -> str:
    """Make a relative path absolute, behind a `./` that says it is one of this machine's."""
    if path.startswith(UPLOAD_PREFIX):
        return UPLOAD_PREFIX + str(base / Path(path.removeprefix(UPLOAD_PREFIX)).expanduser())
    return path if not path or path.startswith(("/", "~", "$")) else f".{base}/{path}"
