"""Follows a run that has just been queued in a held allocation.

Such a run often ends within seconds, so one call waits for it on the cluster. Looking again and
again, as waiting.py does, would take longer than the run.
"""

from __future__ import annotations

import io
import time
from contextlib import ExitStack, suppress
from typing import cast

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common.errors import Unreachable
from ctk.runs.following import log_reader, waiting
from ctk.runs.following.log_reader import Filter
from ctk.runs.model import Run
from ctk.runs.records import RunRecord
from ctk.runs.state import status

_FOLLOW = script(__file__, "follow_inside")
_SECONDS = 8  # in a longer silence, ctk would test the connection


def follow(record: RunRecord, cluster: Cluster) -> Run:
    """Show the run's output until it ends."""
    shown, started = 0, time.monotonic()
    # After a break in the connection, `watch` tries again.
    with waiting.saying_how_to_go_on(record), suppress(Unreachable), ExitStack() as stack:
        with cluster.host.stream(_FOLLOW, record.run.folder, _SECONDS) as output:
            stack.enter_context(cluster.host.shell_ahead())  # for the question at the end
            while block := cast(io.BufferedReader, output).read1():
                log_reader.show(block)
                shown += len(block)
        if shown and time.monotonic() - started < _SECONDS - 1:  # so the log is whole
            status.refresh([record], cluster)
            if not record.run.is_active:
                return record.run

    def show_the_rest(block: bytes) -> None:
        nonlocal shown
        log_reader.show(block[shown:])
        shown = max(0, shown - len(block))

    return waiting.watch(record, Filter(), show_the_rest)
