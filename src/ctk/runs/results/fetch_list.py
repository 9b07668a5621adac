"""`ctk fetch --list`."""

from __future__ import annotations

import re
from datetime import datetime, timezone

from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored
from ctk.common.api import public
from ctk.runs import lookup
from ctk.runs.records import RunRef
from ctk.runs.results.choice import Choice, Globs, Tasks
from ctk.runs.results.destination import printable
from ctk.runs.results.fetch import all_results, ledger_of
from ctk.runs.results.listing import SECOND_NS, Stamp


class Result(stored.Record):
    """A file or a link among a run's results."""

    name: str
    size: int
    modified_at: datetime
    target: str | None  # of a link
    fetched: bool  # whether this machine has an unchanged copy


@public()
def list_results(
    run: RunRef = None, *, include: Globs = None, exclude: Globs = None, task: Tasks = None
) -> list[Result]:
    """The results that `fetch` would take with the same options. Nothing is copied."""
    record = lookup.find(run)
    choice, cluster = Choice.of(record, include, exclude, task), Cluster(record.run.cluster)
    listing, ledger = choice.part_of(all_results(record, cluster)), ledger_of(record)
    for name, reason in listing.unreadable.items():
        messages.warn(f"{printable(name)} cannot be read on {cluster.name} ({reason}).")

    def result(name: str, stamp: Stamp, target: str | None = None) -> Result:
        return Result(
            name=name,
            size=stamp.size,
            modified_at=datetime.fromtimestamp(stamp.mtime_ns // SECOND_NS, timezone.utc),
            target=target,
            fetched=ledger.has_copy(name, stamp),
        )

    found = [result(name, file.stamp) for name, file in listing.files.items()]
    found += [result(name, link.stamp, link.target) for name, link in listing.links.items()]
    return sorted(found, key=lambda each: _natural_order(each.name))


def _natural_order(name: str) -> str:
    """Put epoch2 before epoch10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)
