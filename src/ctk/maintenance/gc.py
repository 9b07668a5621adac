"""`ctk gc`: frees space, but never what a job needs, nor results that were not fetched."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.clusters.profile import LOCAL
from ctk.common import messages, stored
from ctk.common.api import public
from ctk.images import garbage, store
from ctk.runs import fetch, records
from ctk.runs.records import RunRecord
from ctk.runs.state import status

_CLEANUP = script(__file__, "cleanup")
_RESUMABLE = ("timeout", "preempted", "out_of_memory")


class Garbage(stored.Record):
    path: str
    size: int
    why: str
    removed: bool = False


@public(all="everything")
def gc(
    cluster: str | None = None,
    *,
    everything: bool = False,
    dry_run: bool = False,
    confirm: Callable[[list[Garbage]], bool] | None = None,
) -> list[Garbage]:
    """Free space on this machine, or on `cluster`. `confirm` is shown the list first.

    Current images and uploaded datasets go too with `everything`, unless a job needs them.
    """
    cleaned = Cluster(cluster or LOCAL)
    cleaned.ensure_probed()
    runs = list(records.newest_first())
    status.refresh([record for record in runs if record.run.cluster == cleaned.name], cleaned)
    keep = _digests_to_keep(runs, everything)
    in_store = _store_garbage(keep, everything) if cleaned.is_local else []
    in_root = list(_root_garbage(cleaned, runs, keep, everything))
    found = [*in_store, *in_root]
    if dry_run or not found or (confirm and not confirm(found)):
        return found

    for item in in_store:
        garbage.discard(Path(item.path))
        item.removed = not Path(item.path).exists()
    removed = _call(cleaned, "remove", *(item.path for item in in_root)).get("removed", [])
    for item in in_root:
        item.removed = item.path in removed
        cleaned.note_upload(PurePosixPath(item.path), present=False)
    return found


def _digests_to_keep(runs: list[RunRecord], everything: bool) -> set[str]:
    """The images of unfinished runs and, so that it can be repeated, of each project's latest."""
    latest = {(record.project, record.run.cluster): record for record in reversed(runs)}
    kept = [r for r in runs if r.run.is_active] + ([] if everything else list(latest.values()))
    digests = set() if everything else {image.digest for image in store.images()}
    for record in kept:
        with suppress(stored.Unreadable, FileNotFoundError):
            digests.add(record.job().experiment.image.digest)
    return digests


def _store_garbage(keep: set[str], everything: bool) -> list[Garbage]:
    found = {str(path): (size, why) for path, size, why in garbage.find(keep)}
    for image in store.images() if everything else []:
        if image.digest not in keep:
            found[str(image.path)] = (image.size, f"image '{image.name}'")
    return [Garbage(path=path, size=size, why=why) for path, (size, why) in found.items()]


def _root_garbage(
    cluster: Cluster, runs: list[RunRecord], keep: set[str], everything: bool
) -> Iterator[Garbage]:
    reply = _call(cluster, "list")
    by_folder = {r.run.folder: r for r in runs if r.run.cluster == cluster.name}
    uploads = _uploads(list(by_folder.values())) if everything else set()
    for kind in ("litter", "unused"):
        for size, _, path in (line.partition(" ") for line in reply.get(kind, [])):
            folder, name = PurePosixPath(path).parent.name, PurePosixPath(path).stem
            if kind == "litter":
                why = "left by an interrupted transfer"
            elif folder == "images" and f"sha256:{name}" not in keep:
                why = "image that no job needs"
            elif folder == "code" and not cluster.is_local:  # this machine has the only copies
                why = "code that no run refers to"
            elif folder == "datasets" and everything and _was_uploaded(path, uploads, cluster):
                why = "uploaded dataset"
            elif path in by_folder and _all_results_fetched(by_folder[path], cluster):
                why = "run whose results were all fetched"
            else:
                continue
            yield Garbage(path=path, size=int(size), why=why)


def _uploads(runs: list[RunRecord]) -> set[PurePosixPath]:
    """The datasets that these runs sent from this machine, by their paths on the cluster."""
    found: set[PurePosixPath] = set()
    for record in runs:
        with suppress(stored.Unreadable, FileNotFoundError):
            uploaded = (dataset for dataset in record.job().datasets if dataset.uploaded_from)
            found.update(PurePosixPath(dataset.path) for dataset in uploaded)
    return found


def _was_uploaded(path: str, uploads: set[PurePosixPath], cluster: Cluster) -> bool:
    """Whether ctk made this folder. Other tools name datasets by a hash too."""
    folder = PurePosixPath(path)
    return cluster.was_uploaded(folder) or any(copy.is_relative_to(folder) for copy in uploads)


def _all_results_fetched(record: RunRecord, cluster: Cluster) -> bool:
    if not record.settled or record.run.state in _RESUMABLE:
        return False
    if not fetch.unfetched(record, cluster):
        return True
    messages.detail(f"Keeping run {record.run.id}: not all of its results have a copy here.")
    return False


def _call(cluster: Cluster, action: str, *paths: str) -> dict[str, list[str]]:
    return read_reply(cluster.scheduler.call(_CLEANUP, action, cluster.root, *paths))
