"""`ctk gc`: frees space, but never what a job needs, nor results that were not fetched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ctk.builds.preflight import cache as checks
from ctk.clusters.cluster import Cluster
from ctk.clusters.profile import LOCAL
from ctk.common import messages, paths, stored
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable
from ctk.images import build_folder, garbage, store
from ctk.jobs import snapshot
from ctk.maintenance import cleanup
from ctk.maintenance.cleanup import Garbage, Listing
from ctk.runs import records, sync
from ctk.runs.records import RunRecord, SubmittedJob
from ctk.runs.results import fetch
from ctk.runs.results.ledger import Ledger
from ctk.runs.state import status
from ctk.runs.submitting import chains

_RESUMABLE = ("timeout", "preempted", "out_of_memory")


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
    plan = _Plan(cleaned, everything)
    found = [*plan.in_store, *cleanup.measure(cleaned, plan.in_root)]
    if dry_run or not found or (confirm and not confirm(found)):
        return found
    if confirm:  # the user may have taken hours to answer
        plan = _Plan(cleaned, everything)

    in_store = {item.path for item in plan.in_store}
    for item in found:
        if item.path in in_store:
            garbage.discard(Path(item.path), plan.to_restore)
            item.removed = not Path(item.path).exists()
    in_root = [item for item in found if item.path in plan.in_root]
    cleanup.remove(cleaned, cleaned.root, in_root, plan.runs)
    _close_removed_runs(plan.runs, found)
    if kept := [item.path for item in found if not item.removed]:
        messages.say(f"{len(kept)} of these could not go after all, such as {kept[0]}.")
    return found


def _close_removed_runs(runs: Sequence[RunRecord], found: Sequence[Garbage]) -> None:
    """A run that is gone is no longer the answer to an interrupted command."""
    removed = {item.path for item in found if item.removed}
    for record in runs:
        if record.run.folder in removed and not record.confirmed:
            with stored.unless_disk_is_full():
                record.confirm()


@dataclass(frozen=True)
class _Known:
    record: RunRecord
    job: SubmittedJob


class _Plan:
    """What can go at this moment."""

    def __init__(self, cluster: Cluster, everything: bool) -> None:
        self._cluster, self._everything = cluster, everything
        sync.one_cluster(cluster)
        every_run = list(records.newest_first())
        self.runs = [record for record in every_run if record.run.cluster == cluster.name]
        status.refresh(self.runs, cluster)
        self._jobs = [_Known(each, job) for each in every_run if (job := each.job_if_known())]
        self._digests = self._digests_to_keep()
        # A dropped image is gone from the cluster too, so a rerun needs its layers.
        self.to_restore = {k.job.experiment.image.digest for k in self._jobs if not everything}
        self.in_store = self._store_garbage() if cluster.is_local else []
        self.in_root = self._root_garbage(cleanup.survey(cluster, self.runs))

    def _digests_to_keep(self) -> set[str]:
        """The images of unfinished runs, and of each project's latest so that it can be rerun."""
        kept = [known for known in self._jobs if known.record.run.is_active]
        current = []
        if not self._everything:
            oldest_first = reversed(self._jobs)
            kept += {(k.record.project, k.record.run.cluster): k for k in oldest_first}.values()
            current = store.images()
        return {image.digest for image in (*current, *(k.job.experiment.image for k in kept))}

    def _store_garbage(self) -> list[Garbage]:
        unneeded = garbage.find(self._digests, self.to_restore)
        found = {str(path): (size, why) for path, size, why in unneeded}
        for image in store.images() if self._everything else []:
            if image.digest not in self._digests:
                found[str(image.path)] = (image.size, f"image '{image.name}'")
        for path in paths.cache_dir().glob("uploads/*.json") if self._everything else []:
            found[str(path)] = (path.stat().st_size, "checksums of an uploaded dataset")
        for path in checks.folder().glob("*") if self._everything else []:
            found[str(path)] = (build_folder.disk_usage(path), "results of checks before the queue")
        return [Garbage(path=path, size=size, why=why) for path, (size, why) in found.items()]

    def _root_garbage(self, listing: Listing) -> dict[str, str]:
        """The reason why each path can go."""
        unused = set(map(str, listing.unused))
        runs = {
            record.run.folder: why
            for record in self.runs
            if record.run.folder in unused and (why := self._why_run_can_go(record))
        }
        self._spare_sources(runs, unused)
        going = {PurePosixPath(folder).name for folder in runs}
        resumable = {path for path, ids in listing.referrers.items() if ids - going}
        shared = {
            str(path): why
            for path in listing.unused
            if (why := self._why_shared_can_go(path, path in resumable, listing))
        }
        litter = dict.fromkeys(map(str, listing.litter), "left by an interrupted transfer")
        half_removed = dict.fromkeys(map(str, listing.half_removed), "left by an interrupted gc")
        return runs | shared | litter | half_removed

    def _spare_sources(self, going: dict[str, str], unused: set[str]) -> None:
        """Keep the runs whose files a run that stays would be resumed with.

        cleanup.sh has already left out those that a queued or running job needs.
        """
        folders = {record.run.id: record.run.folder for record in self.runs}
        for record in self.runs:  # newest first, so that a spared run's own sources are spared too
            run = record.run
            if run.state != "completed" and run.folder in unused and run.folder not in going:
                for source in chains.needed_by(record):
                    if going.pop(folders.get(source, ""), None):
                        messages.detail(f"Keeping run {source}: run {run.id} needs its files.")

    def _why_shared_can_go(
        self, path: PurePosixPath, is_used: bool, listing: Listing
    ) -> str | None:
        """`is_used` says that a run which stays would be resumed with it."""
        if self._everything and path == self._cluster.root / "builder":
            return "layers that make the next build quick"
        match path.parent.name:
            case "tools" if self._everything:
                return "programs that ctk installs again when it needs them"
            case "hub" if self._everything:
                return "model that --model downloads again"
            case "images" if f"sha256:{path.stem}" not in self._digests:
                return "image that no job needs"
            case "code" if not is_used and path.name.partition(".")[0] not in self._layers_to_keep:
                return "code that no run refers to"
            case "datasets" if self._everything and self._is_upload(path):
                return "uploaded dataset"
            case "datasets" if path.suffix and not is_used:
                is_newest = path.name in listing.newest_versions
                return None if is_newest else "earlier version of an uploaded dataset"
        return None

    def _why_run_can_go(self, record: RunRecord) -> str | None:
        if not record.settled or any(part.state in _RESUMABLE for _, part in record.run.parts):
            return None
        if self._everything and _never_started(record):
            why = "run that never started"
        elif Ledger(record, None).folders:  # so that a run which nobody fetched costs no call
            why = "run whose results were all fetched"
        else:
            return None
        try:
            if not fetch.unfetched(record, self._cluster):
                return why
        except Unreachable:
            raise
        except CtkError as error:
            messages.warn(error.cause)
        messages.detail(f"Keeping run {record.run.id}: not all of its results have a copy here.")
        return None

    @cached_property
    def _layers_to_keep(self) -> set[str]:
        """This machine's copies are what `ctk rerun` sends, so they stay as long as the records."""
        if not self._cluster.is_local:
            return set()
        layers = snapshot.latest_layers(only_in_use=self._everything)
        for known in self._jobs:
            if not (self._everything and _never_started(known.record)):
                layers.update(known.job.experiment.code_layers)
        return layers

    def _is_upload(self, path: PurePosixPath) -> bool:
        """Format 1 named an upload by one hash, as other tools do, so only a record can tell."""
        if path.suffix or self._cluster.was_uploaded(path):
            return True
        return any(each.upload_folder == path for k in self._jobs for each in k.job.datasets)


def _never_started(record: RunRecord) -> bool:
    return record.settled and record.run.attempts == 0
