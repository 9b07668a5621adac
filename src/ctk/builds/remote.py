"""Images that reach a cluster without this machine building them.

The cluster builds for a laptop that has no Linux, another CPU, or no Apptainer. An image in a
registry needs no build at all. The `path` of either is on the cluster.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path, PurePath

from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import locks, messages, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.files import BLOCK_BYTES
from ctk.common.image import Image
from ctk.common.target import Target, this_architecture
from ctk.images import apptainer, build_folder, compressions, digests, names, sources, store
from ctk.images import build as local
from ctk.images.recipes import lock
from ctk.images.recipes.plan import BuildPlan
from ctk.images.request import Request
from ctk.jobs.options import RunOptions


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
    try:
        source = sources.classify(request)
    except UsageError:  # the source may still be the name or the digest of what the cluster built
        if image := _called(request.source, cluster):
            return image if shipping.is_there(cluster, image.digest) else None
        raise
    return _built_before(source, cluster, _key(source))


def build(request: Request, cluster: Cluster, run_options: RunOptions) -> Image:
    """Build on the cluster, for a run with these options."""
    source = sources.classify(request)
    if source.kind == "stored":
        return local.build(request)
    local.check_options(request)
    if source.recipe and request.update:
        lock.remove_if_damaged(BuildPlan.make(source.recipe, source.request).lock_path)
    key, waiting_for = _key(source), "another ctk to build it"
    with locks.exclusive(cluster.state_dir / "locks" / key, waiting_for=waiting_for):
        # That other build may have written the lock, which changes the key.
        if not request.update and (image := _built_before(source, cluster, _key(source))):
            return image
        return _build(source, cluster, run_options)


def _build(source: sources.Source, cluster: Cluster, run_options: RunOptions) -> Image:
    from ctk.builds.job import BuildJob

    plan = BuildPlan.make(source.recipe, source.request) if source.recipe else None
    job = BuildJob(source, plan, cluster, _key(source), run_options)
    outcome = job.run()
    assert outcome.image
    path = cluster.image_path(outcome.image.digest)
    image = outcome.image.model_copy(update={"name": source.name, "path": Path(path)})
    is_unchanged = _key(source) == job.key  # else a file was edited meanwhile
    if plan:
        _keep_pins(plan, job.folder.urls_here(outcome.lock or ""))
    if is_unchanged:
        stored.save(_records(cluster) / f"{_key(source)}.json", image)
    cluster.note_upload(path, present=True)
    return image


def _keep_pins(plan: BuildPlan, lock_text: str) -> None:
    """Write what the cluster resolved into this machine's lock, as a build here would."""
    if lock_text and not plan.request.locked:
        theirs = stored.from_bytes(lock.Lock, lock_text.encode(), plan.lock_path)
        if variant := theirs.find(plan.request.target.arch, plan.cuda):
            lock.update(plan.lock_path, variant)
    plan.save_cuda_choice()


def _called(name_or_digest: str | None, cluster: Cluster) -> Image | None:
    """Find the latest image of this name or digest that the cluster has built."""
    for path in sorted(_records(cluster).glob("*.json"), key=os.path.getmtime, reverse=True):
        image = store.load(Image, path)
        if image and name_or_digest in (image.name, image.digest):
            return image
    return None


def bring_here(image: Image, cluster: Cluster) -> Image:
    """The same image in this machine's store."""
    found = store.find(image.digest)
    if found is None:
        from ctk.images.imported import pulling

        found = pulling.fetch(image.uri) if image.uri else _download_to_store(image, cluster)
        store.tag(found, image.name, None)
    return image.model_copy(update={"path": found.path})


def _published(uri: str, request: Request, cluster: Cluster) -> Image | None:
    """Describe an image that ctk pushed, from its manifest alone. Nothing is downloaded."""
    from ctk.images.registry import artefacts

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
        recorded_name = image.name
        if shipping.is_there(cluster, image.digest):  # if purged, it cannot be shipped again
            path = Path(cluster.image_path(image.digest))
            image = image.model_copy(update={"name": source.name, "path": path})
            if source.name != recorded_name:
                stored.save(_records(cluster) / f"{key}.json", image)
            return image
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


def download(image: Image, cluster: Cluster, there: PurePath, here: Path) -> str:
    """Copy the image's file from the cluster, and return the digest of what came."""
    with (
        messages.transfer(f"Fetching {image.name} from {cluster.name}", image.size) as advance,
        shipping.reading(cluster, there) as stream,
    ):
        return digests.write(here, iter(lambda: stream.read(BLOCK_BYTES), b""), advance)


def _download_to_store(image: Image, cluster: Cluster) -> Image:
    with build_folder.private(needed_bytes=image.size) as folder:
        there = cluster.image_path(image.digest)
        if download(image, cluster, there, folder / "image.sif") != image.digest:
            raise CtkError(f"{image.name} was changed on {cluster.name}.", "Pass --update.")
        return store.add(folder / "image.sif", image)


def _records(cluster: Cluster) -> Path:
    return cluster.state_dir / "built"
