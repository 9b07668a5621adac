"""Datasets and other paths that a job sees."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ctk.clusters import manifest
from ctk.clusters.cluster import Cluster
from ctk.common import messages, paths, stored
from ctk.common.errors import UsageError, suggest
from ctk.common.project import Project
from ctk.jobs import places
from ctk.jobs.earlier_runs import Source
from ctk.jobs.locations import (
    UPLOAD_PREFIX,
    Bind,
    Location,
    OnCluster,
    RunOutputs,
    ToUpload,
    Writable,
    parse_source,
)
from ctk.jobs.options import RunOptions

_ARCHIVE_TOOLS = {
    (".tar",): "tar",
    (".tar.gz", ".tgz"): "gzip",
    (".tar.xz", ".txz"): "xz",
    (".tar.zst", ".tar.zstd", ".tzst"): "zstd",
    (".tar.bz2", ".tbz2"): "bzip2",
    (".zip",): "unzip",
}
_RESERVED = ("/", "/workspace", "/outputs", "/tmp", "/.ctk")


class Dataset(stored.Record):
    name: str  # a word, or the path that it has in the container
    path: str  # on the cluster; it may start with `~` or a $VARIABLE
    staged: bool
    uploaded_from: Path | None = None
    run: str | None = None  # the id of the run whose outputs it is
    writable: bool = False

    @property
    def place(self) -> str:
        return places.place_of(self.name)

    @property
    def variable(self) -> str | None:
        """Code that has chosen the path needs no variable to find it."""
        if self.name == self.place:
            return None
        return "CTK_DATA_" + re.sub(r"\W", "_", self.name).upper()

    @property
    def upload_folder(self) -> PurePosixPath | None:
        """The folder on the cluster that holds the uploaded version, if this is an upload."""
        if not self.uploaded_from:
            return None
        path = PurePosixPath(self.path)
        is_folder = path.parent.name == "datasets"  # an uploaded file is one level further down
        return path if is_folder else path.parent

    @property
    def archive_tool(self) -> str | None:
        """The program that unpacks it, if it is an archive to be staged."""
        tools = (tool for ends, tool in _ARCHIVE_TOOLS.items() if self.path.lower().endswith(ends))
        return next(tools, None) if self.staged else None


@dataclass(frozen=True)
class Mount:
    """A --bind on one cluster."""

    source: str
    destination: str
    mode: str


def locations(options: RunOptions, project: Project, cluster: str) -> dict[str, Location]:
    """Say where each dataset is, by its name, unless it is another run's outputs."""
    every = _every_source(options, project, cluster)
    return {name: it for name, it in every.items() if not isinstance(it, RunOutputs)}


def runs_named(options: RunOptions, project: Project, cluster: str) -> list[str]:
    """The RUN of each `run:RUN`."""
    every = _every_source(options, project, cluster)
    return [it.run for it in every.values() if isinstance(it, RunOutputs)]


def _every_source(
    options: RunOptions, project: Project, cluster: str
) -> dict[str, Location | RunOutputs]:
    """ctk.toml has the datasets that the options only name."""
    return {
        name: _source(name, given, project, cluster)[0]
        for name, given in _requested(options).items()
    }


def resolve(
    options: RunOptions,
    project: Project,
    cluster: Cluster,
    kept: Sequence[Dataset] = (),
    runs: Mapping[str, Source] = {},
) -> list[Dataset]:
    """Find each dataset's path on the cluster. Those in `kept` stay as an earlier job had them."""
    kept_by_name = {dataset.name: dataset for dataset in kept}
    datasets = []
    for name, given in _requested(options).items():
        if name in kept_by_name:
            datasets.append(kept_by_name[name])
        else:
            places.check_folders(name, project.root)
            location, writable = _source(name, given, project, cluster.name)
            if isinstance(location, RunOutputs):
                run = runs[location.run]
                path = run.path_of(location.part)
                dataset = Dataset(name=name, path=path, staged=name in options.stage, run=run.id)
            else:
                dataset = _dataset(name, location, name in options.stage, cluster)
            datasets.append(_as_writable(dataset) if writable else dataset)
    places.check_overlaps(
        {dataset.name: dataset.writable for dataset in datasets},
        [resolve_bind(bind, cluster).destination for bind in options.bind],
    )
    names_by_variable: dict[str, str] = {}
    for dataset in datasets:
        other = names_by_variable.setdefault(dataset.variable or dataset.name, dataset.name)
        if other != dataset.name:
            raise UsageError(
                f"datasets '{other}' and '{dataset.name}' would both be ${dataset.variable}.",
                "Give each dataset a name of its own.",
            )
    return sorted(datasets, key=lambda each: each.place.count("/"))  # outer ones are mounted first


def resolve_bind(bind: Bind, cluster: Cluster) -> Mount:
    source = _path_on(cluster, bind.source, advice="Give its absolute path there.")
    destination = bind.destination or source
    if os.path.normpath(destination) in _RESERVED:
        raise UsageError(f"--bind {source}: {destination} is ctk's own.", "Choose another place.")
    return Mount(source, destination, bind.mode or "rw")


def _requested(options: RunOptions) -> dict[str, Location | RunOutputs | Writable | None]:
    if both := options.data.keys() & options.stage.keys():
        raise UsageError(
            f"dataset '{both.pop()}' is given to both --data and --stage.", "Choose one of them."
        )
    return options.data | options.stage


def _source(
    name: str, given: Location | RunOutputs | Writable | None, project: Project, cluster: str
) -> tuple[Location | RunOutputs, bool]:
    """Return a dataset's location, and whether the job is to get a writable copy of it."""
    if isinstance(given, Writable):
        return _source(name, given.location, project, cluster)[0], True
    if given:
        return given, False
    return _source(name, _configured_source(name, project, cluster), project, cluster)


def _as_writable(dataset: Dataset) -> Dataset:
    if not dataset.staged:
        raise UsageError(
            f"dataset '{dataset.name}' cannot be :rw, since --data is read-only.",
            "--stage with :rw gives the job a copy to write to. --bind lets it change the source.",
        )
    if dataset.path.lower().endswith((".sqfs", ".sqsh", ".squashfs")):
        cause = f"dataset '{dataset.name}' cannot be :rw, since a squashfs file is mounted."
        raise UsageError(cause, "Stage a tar file or a folder.")
    return dataset.model_copy(update={"writable": True})


def _dataset(name: str, location: Location, staged: bool, cluster: Cluster) -> Dataset:
    if not isinstance(location, ToUpload):
        advice = f"Give its absolute path there, or upload it with {name}={UPLOAD_PREFIX}PATH."
        return Dataset(name=name, path=_path_on(cluster, location, advice=advice), staged=staged)
    source = location.path
    if not source.exists():
        raise UsageError(f"dataset '{name}': {source} does not exist on this machine.")
    if not cluster.host.is_remote:
        return Dataset(name=name, path=str(source), staged=staged)
    folder = cluster.root / "datasets" / f"{_origin(source)}.{_version(name, source)}"
    copy = folder if source.is_dir() else folder / source.name
    return Dataset(name=name, path=str(copy), staged=staged, uploaded_from=source)


def _origin(source: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{paths.machine_id()}:{source}")).hexdigest()[:16]


def _version(name: str, source: Path) -> str:
    listed = manifest.scan(source)
    if listed.left_out:
        first, *others = listed.left_out
        messages.warn(
            f"{listed.folder / first} is neither a file nor a folder, so it is not sent."
            + (f" The same goes for {len(others)} more." if others else "")
        )
    if not listed.has_files or (source.is_file() and not source.stat().st_size):
        raise UsageError(
            f"dataset '{name}': {source} is empty.",
            "Check the path, and that the disk which holds the data is mounted.",
        )
    return listed.version


def _configured_source(
    name: str, project: Project, cluster: str
) -> Location | RunOutputs | Writable:
    configured = {
        places.read_name(key) if "/" in key else key: entry
        for key, entry in project.config.datasets.items()
    }
    if name not in configured and name.startswith("/"):
        raise UsageError(
            f"dataset '{name}' has no source.",
            f"Write NAME=SOURCE or ./PATH=SOURCE, such as ./data={UPLOAD_PREFIX}data.",
        )
    if name not in configured:
        advice = f"Write {name}=PATH, or add it there. {suggest(name, configured)}"
        raise UsageError(f"dataset '{name}' is not in ctk.toml's [datasets].", advice.strip())
    entry = configured[name]
    text = entry if isinstance(entry, str) else entry.get(cluster, entry.get("default"))
    source = parse_source(text or "")
    if not source or source == Writable(None):
        raise UsageError(
            f"dataset '{name}' has no path for {cluster}.",
            f'Add {cluster} = "PATH" to [datasets.{name}] in {project.config_path}.',
        )
    return source.anchored(project.root)


def _path_on(cluster: Cluster, location: Location, *, advice: str) -> str:
    if cluster.host.is_remote and not isinstance(location, OnCluster):
        cause = f"{location.path} is a path on this machine, not on {cluster.name}."
        raise UsageError(cause, advice)
    return str(location.path)
