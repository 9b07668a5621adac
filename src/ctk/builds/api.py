"""The commands about images that need to know which cluster an image is for."""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ctk.builds import remote as remote_builds
from ctk.builds import targets
from ctk.builds.obtain import is_login_node, obtain, send
from ctk.clusters import own_images
from ctk.clusters.cluster import Cluster
from ctk.clusters.shipping import Shipment
from ctk.common import messages, stored, userfiles
from ctk.common.api import public
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.common.pairs import parse_pairs
from ctk.common.project import Project
from ctk.images import build as local_builds
from ctk.images import built_ins, fit, names, sources, store
from ctk.images.request import Request
from ctk.jobs import combining
from ctk.jobs.options import RunOptions

if TYPE_CHECKING:
    from ctk.images.catalog import InspectedImage

BuildArgs = Mapping[str, str] | Sequence[str]  # a table, or NAME=VALUE words


@public(target="stage", build_arg="build_args")
def build(
    source: str | Path | None = None,
    *,
    cluster: str | None = None,
    output: str | Path | None = None,
    remote: bool = False,
    name: str | None = None,
    compression: str = "auto",
    locked: bool = False,
    update: bool = False,
    build_args: BuildArgs = (),
    stage: str | None = None,
    context: str | Path | None = None,
) -> Image:
    """Build an image for a cluster, unless the store has it. `output` also gets a copy."""
    destination, request = _request(source, cluster)
    request = _with_dockerfile_options(request, build_args, stage, context)
    request = dataclasses.replace(
        request, name=name, compression=compression, locked=locked, update=update
    )
    request = _with_image_of_runs(request, destination, _names_given(request, output))
    image = obtain(request, destination, build_there=remote)
    if image.in_place:
        return _copy_from(destination, image, Path(output).absolute()) if output else image
    store.keep(image.digest)
    if not image.uri and image.path == Path(destination.image_path(image.digest)):  # built there
        own_images.keep(destination, image.digest)
    # On a login node, the image is in the store wherever it was built.
    if output or image.uri or (is_login_node(destination) and not remote):
        image = remote_builds.bring_here(image, destination)
    return _copy(image, Path(output).absolute()) if output else image


@public(target="stage", build_arg="build_args")
def definition(
    source: str | Path | None = None,
    *,
    cluster: str | None = None,
    locked: bool = False,
    update: bool = False,
    build_args: BuildArgs = (),
    stage: str | None = None,
    context: str | Path | None = None,
) -> str:
    """Return a definition file for plain `apptainer build`, as `ctk build --dry-run` prints it."""
    destination, request = _request(source, cluster, connect=False)
    request = _with_dockerfile_options(request, build_args, stage, context)
    request = dataclasses.replace(request, locked=locked, update=update)
    return local_builds.definition(_with_image_of_runs(request, destination, _names_given(request)))


@public()
def ship(
    image: str | Path | None = None, *, cluster: str | None = None, force: bool = False
) -> Shipment:
    """Put an image on a cluster, building it first if need be."""
    destination, request = _request(image, cluster)
    if destination.is_local:
        raise UsageError("there is no cluster to ship to.", "Name one with --cluster.")
    built = obtain(_with_image_of_runs(request, destination), destination)
    if not force:
        fit.check(built, request.target)
    if built.in_place:
        return send(built, destination)  # which sends nothing
    store.keep(built.digest)
    shipment = send(built, destination)
    own_images.keep(destination, built.digest)
    return shipment


@public()
def push(image: str | Path, uri: str, *, compression: str = "gzip") -> Image:
    """Publish an image to an `oras://` address. The result's `uri` is pinned by digest."""
    from ctk.images.registry import artefacts

    artefacts.destination(uri)  # refuses a wrong address before a long build
    if str(image).startswith(sources.CLUSTER_PREFIX):
        raise UsageError(
            f"{image} is not on this machine, so it cannot be pushed from here.",
            f"Copy it with `ctk build {sources.CLUSTER_PREFIX}PATH -o FILE.sif`, and push that.",
        )
    cluster, request = _request(image, None)
    built = obtain(dataclasses.replace(request, compression=compression), cluster)
    return artefacts.push(remote_builds.bring_here(built, cluster), uri)


@public()
def inspect(image: str | Path) -> InspectedImage:
    """Describe a stored image, or any SIF file, with its labels, help and runscript.

    cluster:PATH is looked for on the project's cluster, and is described without those three.
    """
    from ctk.images import catalog  # here, to keep other commands quick to start

    if not str(image).startswith(sources.CLUSTER_PREFIX):
        return catalog.inspect(image)
    cluster, request = _request(image, None)
    found = obtain(request, cluster, run_options=RunOptions(force=True))
    return catalog.InspectedImage(**dict(found))


@public()
def pull(uri: str) -> Image:
    """Fetch an image from an `oras://` address into the store."""
    from ctk.images.imported import pulling

    return pulling.pull(uri)


def _request(
    source: str | Path | None, cluster_name: str | None, *, connect: bool = True
) -> tuple[Cluster, Request]:
    project = Project.find()
    cluster = Cluster.choose(cluster_name, project)
    if connect:
        cluster.ensure_probed()
    target = targets.for_project(cluster, project)
    return cluster, Request(str(source) if source else None, project, target)


def _with_image_of_runs(
    request: Request, cluster: Cluster, made_now: Iterable[str] = ()
) -> Request:
    """With no source, ask for the image that `ctk run` would use on this cluster.

    If that is one of `made_now`, runs use what this build of the project's own image gives.
    """
    project = request.project
    if request.source:
        return request
    image = combining.combine(RunOptions(), project, cluster.name).image
    if not image or {image, os.path.normpath(project.root / image)}.intersection(made_now):
        return request
    if project.config.image is not None and image != str(project.config_path):
        if request.locked and not image.endswith(".toml"):
            return request  # only the [image] table has a lock to check
        messages.say(
            f"Using {image}, as `ctk run` does on {cluster.name}. For the [image] table instead, "
            f"give {os.path.relpath(project.config_path)} as the source."
        )
    return dataclasses.replace(request, source=image)


def _names_given(request: Request, output: str | Path | None = None) -> Iterator[str]:
    """Yield the name and the path under which a build would leave the project's own image."""
    project, name = request.project, request.name
    if not name and project.config.image is not None:
        name = sources.classify(request).name
    name = name or names.usable(project.root.name, "project")
    if name not in built_ins.names():  # for a run, the built-in recipe would win
        yield name
    if output:
        yield str(userfiles.real_path(_copy_path(Path(output), name)))


def _with_dockerfile_options(
    request: Request, build_args: BuildArgs, stage: str | None, context: str | Path | None
) -> Request:
    if not isinstance(build_args, Mapping):
        words = [build_args] if isinstance(build_args, str) else build_args
        build_args = parse_pairs(words, option="--build-arg")
    folder = Path(context) if context else None
    return dataclasses.replace(request, build_args=build_args, stage=stage, context=folder)


def _copy_path(output: Path, name: str) -> Path:
    return output / f"{name}.sif" if output.is_dir() else output


def _copy_from(cluster: Cluster, image: Image, output: Path) -> Image:
    """Download an image that is used in place. It does not enter the store."""
    path = _copy_path(output, image.name)
    with stored.replacing(path) as partial:
        if remote_builds.download(image, cluster, image.path, partial) != image.digest:
            raise CtkError(f"{image.path} changed on {cluster.name} meanwhile.", "Try again.")
    return image.model_copy(update={"path": path, "in_place": False})


def _copy(image: Image, output: Path) -> Image:
    path = _copy_path(output, image.name)
    with stored.replacing(path) as partial:
        shutil.copyfile(image.path, partial)
    return image.model_copy(update={"path": path})
