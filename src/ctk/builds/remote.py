"""Images that reach a cluster without this machine building them.

The cluster builds for a laptop that has no Linux, another CPU, or no Apptainer. An image in a
registry needs no build at all. The `path` of either is on the cluster.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import locks, messages, stored
from ctk.common.errors import CtkError
from ctk.common.files import BLOCK_BYTES
from ctk.common.image import Image
from ctk.common.target import Target, this_architecture
from ctk.images import apptainer, build_folder, compressions, digests, gpus, names, sources, store
from ctk.images import build as local
from ctk.images.imported import pulling
from ctk.images.recipes.plan import BuildPlan
from ctk.images.registry import artefacts
from ctk.images.request import Request


def is_needed(target: Target) -> bool:
    if sys.platform != "linux" or target.arch != this_architecture():
        return True
    return os.environ.get("CTK_AUTO_INSTALL") == "0" and not apptainer.find()


def find(request: Request, cluster: Cluster) -> Image | None:
    """The image, if ctk pushed it to a registry or the cluster has built it before."""
    named = request.source or (request.project.config.image or {}).get("source")
    if str(named).startswith("oras://") and (image := _published(str(named), request, cluster)):
        return image
    if request.update or not _records(cluster).exists():
        return None
    source = sources.classify(request)
    image = _built_before(source, cluster, _key(source))
    if image or not (source.recipe and request.target.driver):
        return image
    # The first run is built before any job has seen the driver. That image stays if it runs.
    earlier = replace(source.request, target=replace(request.target, driver=None), locked=False)
    image = _built_before(source, cluster, _key(replace(source, request=earlier)))
    return image if image and gpus.driver_runs(image.cuda or "", request.target.driver) else None


def build(request: Request, cluster: Cluster) -> Image:
    from ctk.builds.job import BuildJob

    source = sources.classify(request)
    if source.kind == "stored":
        return local.build(request)
    key = _key(source)
    with locks.exclusive(cluster.state_dir / "locks" / key, waiting_for="another ctk to build it"):
        if not request.update and (image := _built_before(source, cluster, key)):
            return image
        image = BuildJob(source, cluster, key).run()
        if _key(source) == key:  # else a file was edited meanwhile
            stored.save(_records(cluster) / f"{key}.json", image)
    cluster.note_upload(PurePosixPath(image.path), present=True)
    return image


def bring_here(image: Image, cluster: Cluster) -> Image:
    """The same image in this machine's store."""
    found = store.find(image.digest)
    if found is None:
        found = pulling.fetch(image.uri) if image.uri else _download(image, cluster)
        store.tag(found, image.name, None)
    return image.model_copy(update={"path": found.path})


def _published(uri: str, request: Request, cluster: Cluster) -> Image | None:
    """Describe an image that ctk pushed, from its manifest alone. Nothing is downloaded."""
    image = artefacts.look_up(uri).image
    if image is None or request.compression not in ("auto", image.compression):
        return None
    if image.compression not in compressions.readable(request.target):
        return None
    name = request.name or names.for_uri(uri)
    return image.model_copy(update={"name": name, "path": Path(cluster.image_path(image.digest))})


def _built_before(source: sources.Source, cluster: Cluster, key: str) -> Image | None:
    with suppress(FileNotFoundError, stored.Unreadable):  # a lost record only costs a build
        image = stored.load(Image, _records(cluster) / f"{key}.json")
        if shipping.is_there(cluster, image.digest):  # if purged, it cannot be shipped again
            path = Path(cluster.image_path(image.digest))
            return image.model_copy(update={"name": source.name, "path": path})
    return None


def _key(source: sources.Source) -> str:
    """Like `inputs_key`, but a docker:// tag is not looked up, since every `ctk run` needs it."""
    request = source.request
    if source.recipe:
        plan = BuildPlan.make(source.recipe, request)
        plan.check_lock()
        return digests.of_data(plan.key(with_lock=plan.lock_is_in_project), request.compression)
    if (request.source or "").startswith("docker://"):
        return digests.of_data(request.source, request.target.arch, request.compression)
    return local.inputs_key(request)


def _download(image: Image, cluster: Cluster) -> Image:
    title = f"Fetching {image.name} from {cluster.name}"
    with build_folder.private(needed_bytes=image.size) as folder:
        with (
            messages.transfer(title, image.size) as advance,
            shipping.reading(cluster, cluster.image_path(image.digest)) as stream,
        ):
            pieces = iter(lambda: stream.read(BLOCK_BYTES), b"")
            digest = digests.write(folder / "image.sif", pieces, advance)
        if digest != image.digest:
            raise CtkError(f"{image.name} was changed on {cluster.name}.", "Pass --update.")
        return store.add(folder / "image.sif", image)


def _records(cluster: Cluster) -> Path:
    return cluster.state_dir / "built"
