"""What Slurm's report on a pack means for one of its tasks."""

from __future__ import annotations

from dataclasses import replace

from ctk.clusters.slurm import JobReport
from ctk.runs.model import ACTIVE_STATES


def report_on_task(
    pack: JobReport, notes: dict[str, str], *, was_cancelled: bool
) -> JobReport | None:
    """Return None if only the task's own files can say how it ended.

    `notes` are of its last attempt in this job, and `was_cancelled` is about this task alone.
    """
    is_active, is_between_starts = pack.state in ACTIVE_STATES, "stopped" in notes
    if "final" in notes or (notes.get("exit_code") == "0" and not is_active):
        return None
    if was_cancelled and (not notes or is_between_starts or pack.state != "running"):
        return replace(pack, slurm_state="CANCELLED", reason="None")
    if pack.state == "running" and is_between_starts:
        return replace(pack, slurm_state="PENDING", reason="PackBusy", start=None)
    return None if pack.state == "completed" else pack
