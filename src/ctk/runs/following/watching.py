"""`ctk status --watch`."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

from ctk.clusters.cluster import Cluster
from ctk.common.errors import Unreachable
from ctk.runs import lookup
from ctk.runs.following.log_reader import Filter
from ctk.runs.following.waiting import Watcher
from ctk.runs.model import Run
from ctk.runs.records import RunRef
from ctk.runs.state import evidence, live

_FEWEST_SECONDS_BETWEEN_READINGS = 2


def watch(run: RunRef = None) -> Iterator[Run]:
    """Yield the run's state every few seconds. The last one is how it ended."""
    record = lookup.find(run)
    if not record.settled:
        cluster, read_at = Cluster(record.run.cluster), -math.inf
        for current in Watcher(record, cluster, Filter(), None).looks():
            is_due = time.monotonic() - read_at >= _FEWEST_SECONDS_BETWEEN_READINGS
            if is_due and any(part.live for _, part in current.parts):
                try:
                    live.renew(current, evidence.gather_samples(cluster, current))
                except Unreachable:
                    continue  # the watcher finds that too, and reports it and tries again
                read_at = time.monotonic()
            yield current.model_copy(deep=True)
    yield record.run
