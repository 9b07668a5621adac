"""Brings a run's results home: only what is new, and never over the user's own files."""

from __future__ import annotations

import os
from pathlib import Path

from ctk.clusters.cluster import Cluster
from ctk.common import locks, messages, shell, stored, userfiles
from ctk.common.api import public
from ctk.common.errors import CtkError
from ctk.jobs.folder import RunFolder
from ctk.runs import lookup, projects
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.results import collisions, label, links
from ctk.runs.results.choice import Choice, Globs, Tasks
from ctk.runs.results.destination import OWN_FILE, Destination, printable
from ctk.runs.results.download import Download
from ctk.runs.results.ledger import RESULTS_FOLDER, Ledger
from ctk.runs.results.listing import Link, Listing, list_results, within_task
from ctk.runs.results.plan import plan
from ctk.runs.results.source import Source
from ctk.runs.state import status

__all__ = ["RESULTS_FOLDER", "Fetched", "all_results", "fetch", "ledger_of", "unfetched"]

_WANDB_ARTIFACTS = "outputs/wandb/data/artifacts"


class Fetched(stored.Record):
    id: str
    path: Path
    files: list[str]  # those fetched this time
    bytes_received: int
    skipped: list[str]


@public()
def fetch(
    run: RunRef = None,
    *,
    output: str | Path | None = None,
    include: Globs = None,
    exclude: Globs = None,
    task: Tasks = None,
) -> Fetched:
    """Copy a run's outputs, what it wrote in /workspace, and its log. The job may be running.

    `include` and `exclude` are each a glob, as in a .gitignore, or a list of them. `task` is a
    number, several, or text like "3,8-15".
    """
    record = lookup.find(run)
    choice = Choice.of(record, include, exclude, task)
    status.look_after_secrets(record)
    cluster = Cluster(record.run.cluster)
    with locks.exclusive(record.folder / "fetch.lock", waiting_for="another fetch of this run"):
        whole = all_results(record, cluster)
        listing = choice.part_of(whole)
        destination = _open_destination(record, whole, listing, output)
        label.write(destination.path, record)
        for name, reason in listing.unreadable.items():
            destination.skip(name, f"it cannot be read on {cluster.name} ({reason})")

        source = Source(cluster.host, record.run.folder)
        download = Download(listing, source, destination)
        download.run(plan(listing, source, destination))
        _make_empty_folders(listing, destination)
        for name, link in listing.links.items():
            _make_link(name, link, record.run_folder, destination)
        destination.remove_partials()
    _mention_offline_wandb_runs(destination.path, record.run)
    return Fetched(
        id=record.run.id,
        path=destination.path,
        files=destination.written,
        bytes_received=download.bytes_received,
        skipped=destination.skipped,
    )


def unfetched(record: RunRecord, cluster: Cluster) -> list[str]:
    """Name the results that have no true copy here. With none, deleting the run loses nothing."""
    listing, ledger = list_results(record, cluster), ledger_of(record)
    names = [name for name, file in listing.files.items() if not ledger.has_copy(name, file.stamp)]
    for name, link in listing.links.items():
        is_known = ledger.has_copy(name, link.stamp) or ledger.was_reported(name, link.target)
        if not is_known or links.leads_to_other_file_of_run(name, link, record.run_folder):
            names.append(name)
    return sorted([*names, *listing.unreadable])


def ledger_of(record: RunRecord) -> Ledger:
    try:
        project = projects.folder_of(record).resolve()
    except (CtkError, OSError):  # the copies are then looked for only where they were made
        project = None
    return Ledger(record, project)


def all_results(record: RunRecord, cluster: Cluster) -> Listing:
    listing = list_results(record, cluster)
    if listing.is_gone:
        raise CtkError(
            f"{record.run.folder} is gone from {cluster.name}.",
            "It was purged, or `ctk gc` removed it once it was fetched.",
        )
    return listing


def _open_destination(
    record: RunRecord, whole: Listing, wanted: Listing, output: str | Path | None
) -> Destination:
    folder = userfiles.locate(output, Path.cwd()) if output else _default_folder(record)
    folder, ledger = Path(os.path.realpath(folder)), ledger_of(record)
    collisions.check_folder(folder, record, wanted, ledger)
    folder.mkdir(parents=True, exist_ok=True)
    ledger.add_folder(folder)
    names, left = [*whole.files, *whole.links], whole.files.keys() - wanted.files.keys()
    return Destination(folder, record.run.id, ledger, names, left)


def _default_folder(record: RunRecord) -> Path:
    results = projects.folder_of(record) / RESULTS_FOLDER
    if not results.exists():
        results.mkdir(parents=True, exist_ok=True)
        (results / ".gitignore").write_text("*\n")
    return results / record.run.id


def _make_empty_folders(listing: Listing, destination: Destination) -> None:
    """Make those in /outputs. The empty folders of a workspace are left over from the code."""
    for name in listing.empty_folders:
        if within_task(name).startswith("outputs/"):
            with destination.skipping_on_error(name):
                if not destination.make_folder(name):
                    destination.skip(name, OWN_FILE)


def _make_link(name: str, link: Link, run: RunFolder, destination: Destination) -> None:
    target = links.local_target(name, link, run)
    if target and destination.would_hold(name, target):
        with destination.skipping_on_error(name):
            destination.link(name, target, link.stamp)
    else:
        destination.skip(name, f"it is a link out of the results, to {printable(link.target)}")
        destination.ledger.add_reported_link(name, link.target)


def _mention_offline_wandb_runs(folder: Path, run: Run) -> None:
    for index, _ in run.parts:
        task = folder / RunFolder.task(index)
        # A run names its artifacts by the paths that they had in the job, which this link restores.
        link = ["ln", "-sfn", task / "outputs", RunFolder.outputs_link(run.id, index)]
        first = f"{shell.join(link)} && " if (task / _WANDB_ARTIFACTS).is_dir() else ""
        for place in ("outputs", "workspace"):
            for offline_run in sorted(task.glob(f"{place}/wandb/offline-run-*")):
                messages.say(f"To upload the W&B run: {first}wandb sync {shell.quote(offline_run)}")
