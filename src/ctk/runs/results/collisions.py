"""Notices a folder in which a run's results would be mixed up with other files of ctk's."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.jobs.folder import RunFolder
from ctk.runs import records
from ctk.runs.records import RunRecord
from ctk.runs.results.ledger import Ledger
from ctk.runs.results.listing import Listing, within_task

_LOG_HEADER = re.compile(rb"^ctk: === attempt \d+ of run (\w+)", re.MULTILINE)
_HEADER_IS_WITHIN_BYTES = 10_000


def check_folder(folder: Path, record: RunRecord, listing: Listing, ledger: Ledger) -> None:
    run_id = record.run.id
    # This also finds the run's folder where the cluster's disk is mounted under another path.
    for path in (folder, *folder.parents):
        if path.name == run_id and (path / RunFolder.SCRIPT).exists():
            raise UsageError(
                f"{folder} is in the folder of run {run_id}, and would be deleted with it.",
                "Choose another folder with -o.",
            )
    names = [*listing.files, *listing.links]
    taken = [
        name
        for name in names
        if os.path.lexists(folder / name) and not ledger.origin_of(folder, name)
    ]
    other = taken and (_by_log(folder, taken, run_id) or _by_ledger(folder, taken, run_id))
    if not other:
        return
    clash = f"{folder} holds the results of run {other}, and run {run_id} has files of those names."
    remedy = f"Give each run a folder of its own, such as -o {folder / run_id}."
    # Runs whose results have different names may share a folder, though their logs clash.
    results = {name for name in names if not _is_log(name)}
    if results and results <= set(taken):
        raise UsageError(f"{clash} Nothing was fetched.", remedy)
    messages.warn(f"{clash} {remedy}")


def _is_log(name: str) -> bool:
    return within_task(name) == RunFolder.LOG


def _by_log(folder: Path, names: list[str], run_id: str) -> str | None:
    """Find the other run even if another machine fetched it, or the folder was moved since."""
    for name in names:
        if _is_log(name) and (folder / name).is_file():
            with suppress(OSError), (folder / name).open("rb") as log:
                header = _LOG_HEADER.search(log.read(_HEADER_IS_WITHIN_BYTES))
                if header and header[1].decode() != run_id:
                    return header[1].decode()
    return None


def _by_ledger(folder: Path, names: list[str], run_id: str) -> str | None:
    for entry in records.entries():
        may_know = entry.run_id != run_id and Ledger.mentions(entry.folder, folder)
        if may_know and (other := entry.load()):
            ledger = Ledger(other, project=None)
            if any(ledger.origin_of(folder, name) for name in names):
                return other.run.id
    return None
