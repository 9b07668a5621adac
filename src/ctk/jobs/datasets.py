"""Datasets and other paths that a job sees."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ctk.clusters import manifest
from ctk.clusters.cluster import Cluster
from ctk.common import messages, paths, stored
from ctk.common.errors import UsageError, suggest
from ctk.common.project import Project
from ctk.jobs.locations import UPLOAD_PREFIX, Bind, Location, OnCluster, ToUpload, parse_location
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
    name: str
    path: str  # on the cluster; it may start with `~` or a $VARIABLE
    staged: bool
    uploaded_from: Path | None = None

    @property
    def variable(self) -> str:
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
    """Say where each dataset is, by its name. ctk.toml has those that the options only name."""
    return {
        name: location or _configured_location(name, project, cluster)
        for name, location in _requested(options).items()
    }


def resolve(
    options: RunOptions, project: Project, cluster: Cluster, kept: Sequence[Dataset] = ()
) -> list[Dataset]:
    """Find each dataset's path on the cluster. Those in `kept` stay as an earlier job had them."""
    kept_by_name = {dataset.name: dataset for dataset in kept}
    datasets = []
    for name, given in _requested(options).items():
        if name in kept_by_name:
            datasets.append(kept_by_name[name])
        else:
            location = given or _configured_location(name, project, cluster.name)
            datasets.append(_dataset(name, location, name in options.stage, cluster))
    names_by_variable: dict[str, str] = {}
    for dataset in datasets:
        other = names_by_variable.setdefault(dataset.variable, dataset.name)
        if other != dataset.name:
            raise UsageError(
                f"datasets '{other}' and '{dataset.name}' would both be ${dataset.variable}.",
                "Give each dataset a name of its own.",
            )
    return datasets


def resolve_bind(bind: Bind, cluster: Cluster) -> Mount:
    source = _path_on(cluster, bind.source, advice="Give its absolute path there.")
    destination = bind.destination or source
    if os.path.normpath(destination) in _RESERVED:
        raise UsageError(f"--bind {source}: {destination} is ctk's own.", "Choose another place.")
    return Mount(source, destination, bind.mode or "rw")


def _requested(options: RunOptions) -> dict[str, Location | None]:
    if both := options.data.keys() & options.stage.keys():
        raise UsageError(
            f"dataset '{both.pop()}' is given to both --data and --stage.", "Choose one of them."
        )
    requested = options.data | options.stage
    for name in requested:
        _check_name(name)
    return requested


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


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise UsageError(
            f"'{name}' cannot name a dataset.",
            "Write NAME=PATH, with letters, digits, '.', '-' and '_' in NAME.",
        )


def _configured_location(name: str, project: Project, cluster: str) -> Location:
    configured = project.config.datasets
    if name not in configured:
        advice = f"Write {name}=PATH, or add it there. {suggest(name, configured)}"
        raise UsageError(f"dataset '{name}' is not in ctk.toml's [datasets].", advice.strip())
    entry = configured[name]
    text = entry if isinstance(entry, str) else entry.get(cluster, entry.get("default"))
    if not text:
        raise UsageError(
            f"dataset '{name}' has no path for {cluster}.",
            f'Add {cluster} = "PATH" to [datasets.{name}] in {project.config_path}.',
        )
    return parse_location(text).anchored(project.root)


def _path_on(cluster: Cluster, location: Location, *, advice: str) -> str:
    if cluster.host.is_remote and not isinstance(location, OnCluster):
        cause = f"{location.path} is a path on this machine, not on {cluster.name}."
        raise UsageError(cause, advice)
    return str(location.path)
