"""`ctk logs`."""

from __future__ import annotations

import io
from typing import BinaryIO

from ctk.clusters.cluster import Cluster
from ctk.common.api import public
from ctk.common.errors import UsageError
from ctk.runs import lookup
from ctk.runs.following import waiting
from ctk.runs.following.log_reader import Filter, Reader
from ctk.runs.records import RunRef
from ctk.runs.state import status


@public()
def logs(
    run: RunRef = None,
    *,
    rank: int | None = None,
    task: int | None = None,
    attempt: int | None = None,
    tail: int | None = None,
    follow: bool = False,
    file: BinaryIO | None = None,
) -> str:
    """Return a run's output so far or, with `follow`, until the run ends.

    With `tail`, it starts that many lines before the present end, of each task's log.
    With a binary `file`, the output is written there as it comes, and the result is empty.
    """
    if tail is not None and (not isinstance(tail, int) or tail < 0):
        raise UsageError(f"tail takes a number of lines, 0 or more, not {tail!r}.")
    record, wanted = lookup.find(run), Filter(rank, task, attempt, tail)
    collected = io.BytesIO()
    output = file or collected

    def write(piece: bytes) -> None:
        output.write(piece)
        output.flush()

    if follow:
        waiting.watch(record, wanted, write)
    else:
        cluster = Cluster(record.run.cluster)
        if rank is not None or attempt is not None:
            status.refresh([record], cluster)  # to know which attempts there are
        else:
            status.look_after_secrets(record)
        reader = Reader(record, cluster, wanted, write)
        reader.read()
        reader.flush()
    return collected.getvalue().decode(errors="replace")
