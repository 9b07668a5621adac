"""Gets the image for a request: from a store, by building it here, or by building it there."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from ctk.builds import remote, runtime
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.common.image import Image
from ctk.images import apptainer, build, sources, store
from ctk.images.recipes.plan import BuildPlan
from ctk.images.request import Request
from ctk.jobs import combining
from ctk.jobs.options import RunOptions


def obtain(
    request: Request,
    cluster: Cluster,
    *,
    build_there: bool = False,
    run_options: RunOptions | None = None,
) -> Image:
    """Return the image in a compression that the cluster reads, building it if need be.

    A build's job takes its account and the like from `run_options`, or else from ctk.toml.
    """
    if cluster.is_local:
        if build_there:
            raise UsageError("--remote builds on a cluster.", "Name one with --cluster.")
        return _in_place(request, cluster, run_options) or build.build(request)

    can_build_here = not remote.is_needed(request.target)
    runtime.try_once(cluster, can_pack=can_build_here)
    if image := _in_place(request, cluster, run_options):
        return image
    if cluster.facts and cluster.facts.compressions:
        target = dataclasses.replace(request.target, compressions=tuple(cluster.facts.compressions))
        request = dataclasses.replace(request, target=target)
    if image := remote.find(request, cluster):
        return image
    if can_build_here and not build_there and not _is_too_heavy_for_login_node(request, cluster):
        try:
            return build.build(request)
        except apptainer.CannotStart as error:
            messages.detail(str(error))
            messages.say(
                f"This machine cannot start containers, so {cluster.name} builds the image. "
                "`ctk doctor` says how to allow them here, which is faster."
            )
    run_options = run_options or combining.combine(RunOptions(), request.project, cluster.name)
    return remote.build(request, cluster, run_options)


def _in_place(request: Request, cluster: Cluster, run_options: RunOptions | None) -> Image | None:
    if (path := sources.path_on_cluster(request)) is None:
        return None
    from ctk.builds import in_place  # here, to keep `ctk run` quick to start

    return in_place.find(path, cluster, force=bool(run_options and run_options.force))


def is_login_node(cluster: Cluster) -> bool:
    return not (cluster.is_local or cluster.host.is_remote or "SLURM_JOB_ID" in os.environ)


def _is_too_heavy_for_login_node(request: Request, cluster: Cluster) -> bool:
    """Say whether this is a login node, and the build one that a job can take over."""
    if not is_login_node(cluster) or cluster.profile.build_on_login:
        return False
    source = sources.classify(request)
    if not build.has_work(source):
        return False
    needs_network = source.kind == "definition" or (
        source.recipe and BuildPlan.make(source.recipe, source.request).steps_seem_to_download
    )
    if needs_network and not cluster.profile.internet:
        messages.say_once(
            f"The steps of {source.name} may need the internet, so this login node builds it. If "
            "compute nodes have internet, set internet = true in the profile, and a job will."
        )
        return False
    return True


def send(image: Image, cluster: Cluster) -> shipping.Shipment:
    """Put the image on the cluster. One from a registry is downloaded only if it must be sent."""
    if image.in_place:
        return shipping.Shipment(digest=image.digest, remote_path=str(image.path), bytes_sent=0)

    def file() -> Path:
        if image.uri:
            return remote.bring_here(image, cluster).path
        restored = None if image.path.exists() else store.find(image.digest)
        return (restored or image).path

    return shipping.ship(cluster, file, image.digest, uri=image.uri)
