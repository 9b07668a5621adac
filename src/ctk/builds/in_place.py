"""`cluster:PATH`: a SIF that jobs use where it is. Its digest says whether it is still the same."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ctk.builds.cluster_sif import EXAMINE, ClusterSif
from ctk.builds.preflight import container
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply
from ctk.common import messages, stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.common.target import this_architecture
from ctk.images import apptainer, build_folder, names
from ctk.images.embedded import Embedded
from ctk.images.imported import entrypoint, sif_file
from ctk.images.sif import header, inspection

_SECONDS_TO_UNPACK = 600
_TRIED_COMPRESSIONS = ("zstd", "lz4")  # of which ctk knows whether a cluster reads them
# By the words of examine_image.sh: the cause, and the next step.
_PROBLEMS = {
    "unset": ("the image cannot be found on {cluster}: {subject}", "Give its absolute path there."),
    "missing": (
        "the image {subject} does not exist on {cluster}.",
        "Check the path. Put a $VARIABLE in single quotes, so that the cluster expands it.",
    ),
    "closed": (
        "you have no permission to enter {subject} on {cluster}, which holds the image.",
        "Ask its owner for access, or for a copy in a folder that you share.",
    ),
    "unreadable": (
        "you have no permission to read the image {subject} on {cluster}.",
        "Ask its owner to run `chmod a+r` on it.",
    ),
    "folder": (
        "{subject} on {cluster} is not a file.",
        "Name a SIF file. `apptainer build FILE.sif FOLDER` makes one from a sandbox.",
    ),
}


def find(path: str, cluster: Cluster, *, force: bool = False) -> Image:
    """Describe the image that is at this path now. With `force` it may be for another CPU."""
    sif, digest = _locate(path, cluster)
    image = _described_before(digest, cluster) if digest else None
    if image:
        _check_runtime(sif, image.arch, image.compression, force=force)
    else:
        contents = sif.header()  # first, since hashing can take minutes
        _check_runtime(sif, contents.arch, contents.compression, force=force)
        digest = digest or _hash(sif)
        image = _described_before(digest, cluster) or _describe(sif, digest, contents)
    name = names.usable(sif.path.stem, "sif")
    return image.model_copy(update={"name": name, "path": Path(sif.path), "in_place": True})


def check_unchanged(image: Image, cluster: Cluster) -> None:
    """Refuse an earlier run's image unless its file is still there, with the same bytes."""
    advice = f"Put that file back, or start a new run. This run needs {image.digest}."
    try:
        sif, digest = _locate(str(image.path), cluster)
    except UsageError as error:
        raise CtkError(error.cause, advice) from None
    if sif.size != image.size or (digest or _hash(sif)) != image.digest:
        raise CtkError(
            f"the image {image.path} on {cluster.name} has changed since the run was submitted.",
            advice,
        )


def _locate(path: str, cluster: Cluster) -> tuple[ClusterSif, str]:
    """Follow the path's links. The digest is empty if the file has to be hashed."""
    script = replace(
        EXAMINE, login=path.startswith("$")
    )  # sites set $SCRATCH only in a login shell
    reply = read_reply(cluster.host.call(script, "locate", cluster.root, path))
    if "problem" in reply:
        problem, _, subject = reply["problem"][0].partition(" ")
        cause, next_step = _PROBLEMS[problem]
        raise UsageError(cause.format(subject=subject, cluster=cluster.name), next_step)
    sif = ClusterSif(cluster, PurePosixPath(reply["path"][0]), int(reply["size"][0]))
    return sif, reply["digest"][0]


def _check_runtime(sif: ClusterSif, arch: str, compression: str, *, force: bool) -> None:
    if force:
        return
    name, facts = sif.cluster.name, sif.cluster.facts
    if arch != (of_cluster := facts.arch if facts else this_architecture()):
        raise CtkError(
            f"the image {sif.path} is for {arch} CPUs, and {name} has {of_cluster}.",
            f"Use one for {of_cluster}. If the job's nodes have {arch}, pass --force.",
        )
    readable = facts.compressions if facts and not facts.refusal else None
    if readable and compression in _TRIED_COMPRESSIONS and compression not in readable:
        raise CtkError(
            f"the image {sif.path} is packed with {compression}, "
            f"which the Apptainer on {name} cannot read.",
            "Ask its owner for one that is packed with gzip, or pass --force.",
        )


def _hash(sif: ClusterSif) -> str:
    digest = ""
    title = f"Hashing {sif.path.name} on {sif.cluster.name}"
    with messages.transfer(title, sif.size) as advance, sif.stream("digest") as lines:
        left = sif.size
        for key, value in (os.fsdecode(line).split() for line in lines):
            count = int(value) if key == "read" else left
            advance(count)
            left -= count
            digest = value if key == "digest" else digest
    if not digest:
        raise _still_changing(sif)
    return digest


def _still_changing(sif: ClusterSif) -> CtkError:
    return CtkError(
        f"the image {sif.path} changed on {sif.cluster.name} while ctk read it.",
        "If it is still being written, try again later.",
    )


def _describe(sif: ClusterSif, digest: str, contents: header.Contents) -> Image:
    cluster, is_complete = sif.cluster, True
    if cluster.is_local:
        with build_folder.private() as scratch:  # the trial of the entrypoint writes beside it
            (link := scratch / sif.path.name).symlink_to(sif.path)
            image = sif_file.describe(link, digest)
    else:
        files = sif.files(contents.offset)
        with messages.step(f"Looking into {sif.path.name}"):
            image = inspection.describe(files, contents, digest=digest, size=sif.size)
        if not sif_file.knows_start(image):
            start = sif_file.start_of(files.text(entrypoint.RUNSCRIPT), contents)
            wrapper = _wrapper(start, sif)
            is_complete = wrapper is not None
            image = image.model_copy(update={**start.model_dump(), "wrapper": wrapper or []})
    if (_locate(str(sif.path), cluster)[1] or _hash(sif)) != digest:
        raise _still_changing(sif)
    if is_complete:
        with stored.unless_disk_is_full():
            stored.save(_description_path(digest, cluster), image)
    return image


def _wrapper(start: Embedded, sif: ClusterSif) -> list[str] | None:
    """Try the entrypoint on the login node. Return None if no container starts there."""
    if not start.entrypoint:
        return []
    facts = sif.cluster.facts
    seconds = entrypoint.SECONDS_FOR_TRIAL
    seconds += _SECONDS_TO_UNPACK if facts and facts.unpacks_images else 0

    def run(command: list[str]) -> str:
        flags = apptainer.CONTAINED_FLAGS
        return container.exec_on_login_node(sif.cluster, sif.path, flags, command, seconds)

    with messages.step("Trying the image's entrypoint"):
        output = run(entrypoint.trial_command(start))
        can_start = entrypoint.has_replied(output) or entrypoint.has_replied(run(entrypoint.TRIAL))
    if can_start:
        return entrypoint.parse_trial(start, output).wrapper
    messages.warn(
        f"the image does not start on the login node of {sif.cluster.name}, so ctk cannot try its "
        "entrypoint, and skips it. If the job needs it, put it before the command."
    )
    return None


def _described_before(digest: str, cluster: Cluster) -> Image | None:
    with suppress(FileNotFoundError, stored.Unreadable):  # it is then looked into again
        return stored.load(Image, _description_path(digest, cluster))
    return None


def _description_path(digest: str, cluster: Cluster) -> Path:
    return cluster.state_dir / "in_place" / f"{digest.removeprefix('sha256:')}.json"
