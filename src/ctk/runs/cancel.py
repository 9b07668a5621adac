"""`ctk cancel`."""

from __future__ import annotations

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.api import public
from ctk.runs.control import watch
from ctk.runs.log_reader import Filter
from ctk.runs.model import Run
from ctk.runs.records import RunRef
from ctk.runs.state import status

_SECONDS_TO_CANCEL = 120


@public()
def cancel(run: RunRef = None) -> Run:
    """Cancel a run, and wait until it has ended. Its outputs stay."""
    record = status.current(run)
    if not record.run.is_active:
        messages.say(f"Run {record.run.id} had already ended.")
        return record.run
    Cluster(record.run.cluster).scheduler.cancel(record.run_folder, record.run.job_id)
    with messages.step(f"Cancelling run {record.run.id}"):
        return watch(record, Filter(), None, _SECONDS_TO_CANCEL)
