"""Gets the image for a request: from a store, by building it here, or by building it there."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from ctk.builds import remote, runtime
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.common.image import Image
from ctk.images import apptainer, build
from ctk.images.request import Request


def obtain(request: Request, cluster: Cluster, *, build_there: bool = False) -> Image:
    """Return the image in a compression that the cluster reads, building it if need be."""
    if cluster.is_local:
        if build_there:
            raise UsageError("--remote builds on a cluster.", "Name one with --cluster.")
        return build.build(request)

    can_build_here = not remote.is_needed(request.target)
    runtime.try_once(cluster, can_pack=can_build_here)
    if cluster.facts and cluster.facts.compressions:
        target = dataclasses.replace(request.target, compressions=tuple(cluster.facts.compressions))
        request = dataclasses.replace(request, target=target)
    if image := remote.find(request, cluster):
        return image
    if can_build_here and not build_there:
        try:
            return build.build(request)
        except apptainer.CannotStart as error:
            messages.detail(str(error))
            messages.say(
                f"This machine cannot start containers, so {cluster.name} builds the image. "
                "`ctk doctor` says how to allow them here, which is faster."
            )
    return remote.build(request, cluster)


def send(image: Image, cluster: Cluster) -> shipping.Shipment:
    """Put the image on the cluster. One from a registry is downloaded only if it must be sent."""

    def file() -> Path:
        return remote.bring_here(image, cluster).path if image.uri else image.path

    return shipping.ship(cluster, file, image.digest, uri=image.uri)
