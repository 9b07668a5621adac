"""The commands about images, which need to know the cluster that an image is for."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from ctk.builds import remote as remote_build
from ctk.builds import targets
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored
from ctk.common.errors import UsageError
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.images import apptainer, fit
from ctk.images import build as builder
from ctk.images.request import Request

if TYPE_CHECKING:
    from typing_extensions import Unpack


class BuildChoices(TypedDict, total=False):
    name: str | None
    compression: str
    locked: bool
    update: bool
    build_args: Mapping[str, str]
    stage: str | None
    context: Path | None


def build(
    source: str | Path | None = None,
    *,
    cluster: str | None = None,
    output: str | Path | None = None,
    remote: bool = False,
    **choices: Unpack[BuildChoices],
) -> Image:
    """Build an image for a cluster, unless the store has it. `output` also gets a copy."""
    place, request = _request(source, cluster, choices, connect=True)
    image = obtain(request, place, remote=remote)
    if output or image.uri:
        image = remote_build.bring_here(image, place)
    if output:
        copy = Path(output).absolute()
        copy = copy / f"{image.name}.sif" if copy.is_dir() else copy
        with stored.replacing(copy) as partial:
            shutil.copyfile(image.path, partial)
        return image.model_copy(update={"path": copy})
    return image


def definition(source: str | None, *, cluster: str | None, **choices: Unpack[BuildChoices]) -> str:
    return builder.definition(_request(source, cluster, choices, connect=False)[1])


def ship(
    image: str | Path | None = None, *, cluster: str | None = None, force: bool = False
) -> shipping.Shipment:
    """Put an image on a cluster, building it first if need be."""
    place, request = _request(image, cluster, {}, connect=True)
    if place.is_local:
        raise UsageError("there is no cluster to ship to.", "Name one with --cluster.")
    built = obtain(request, place)
    if not force:
        fit.check(built, request.target)
    return send(built, place)


def send(image: Image, cluster: Cluster) -> shipping.Shipment:
    def file() -> Path:
        return remote_build.bring_here(image, cluster).path if image.uri else image.path

    return shipping.ship(cluster, file, image.digest, uri=image.uri)


def obtain(request: Request, cluster: Cluster, *, remote: bool = False) -> Image:
    """The image for a request, in a compression that the cluster reads."""
    if remote and cluster.is_local:
        raise UsageError("--remote builds on a cluster.", "Name one with --cluster.")
    can_build_here = cluster.is_local or not remote_build.is_needed(request.target)
    targets.try_runtime(cluster, can_pack=can_build_here)
    if cluster.facts and cluster.facts.compressions:
        target = dataclasses.replace(request.target, compressions=tuple(cluster.facts.compressions))
        request = dataclasses.replace(request, target=target)
    if not cluster.is_local and (image := remote_build.find(request, cluster)):
        return image
    if remote or not can_build_here:
        return remote_build.build(request, cluster)
    try:
        return builder.build(request)
    except apptainer.CannotStart as error:
        if cluster.is_local:
            raise
        messages.detail(str(error))
    messages.say(
        f"This machine cannot start containers, so {cluster.name} builds the image. "
        "`ctk doctor` says how to allow them here, which is faster."
    )
    return remote_build.build(request, cluster)


def push(image: str | Path, uri: str, *, compression: str = "gzip") -> Image:
    """Publish an image to an `oras://` address. The result's `uri` is pinned by digest."""
    from ctk.images.registry import artefacts

    artefacts.destination(uri)
    place, request = _request(image, None, {"compression": compression}, connect=True)
    return artefacts.push(remote_build.bring_here(obtain(request, place), place), uri)


def pull(uri: str) -> Image:
    """Fetch an image from an `oras://` address into the store."""
    from ctk.images.imported import pulling

    return pulling.pull(uri)


def _request(
    source: str | Path | None, cluster: str | None, choices: BuildChoices, *, connect: bool
) -> tuple[Cluster, Request]:
    project = Project.find()
    place = Cluster.choose(cluster, project)
    if connect:
        place.learn()
    target = targets.for_project(place, project)
    return place, Request(str(source) if source else None, project, target, **choices)
