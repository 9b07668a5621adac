"""What ctk does on the cluster once it has seen that a run is over."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass

from ctk.clusters import transfer
from ctk.clusters.cluster import Cluster
from ctk.runs import cluster_record
from ctk.runs.folder_scripts import folder_script
from ctk.runs.records import MINUTES_TO_GET_A_JOB, Commands, RunRecord

_CLOSE = folder_script(__file__, "close_runs")


@dataclass(frozen=True)
class Ending:
    record: RunRecord
    commands: Commands
    has_had_job: bool


def close(endings: Sequence[Ending], cluster: Cluster) -> None:
    """Remove the runs' secrets. Leave each final outcome there too, since Slurm will forget it."""
    arguments: list[object] = []
    archives = io.BytesIO()
    for ending in endings:
        record, start = ending.record, archives.tell()
        if record.settled:
            job = None if record.token else record.job_if_known()  # format 1 left none there
            transfer.tar_of(cluster_record.files_for(record, ending.commands, job))(archives)
        # A submission that has no job yet may be about to get one, and then needs its secrets.
        minutes = 0 if ending.has_had_job else MINUTES_TO_GET_A_JOB
        arguments += [record.run.folder, record.submission, minutes, archives.tell() - start]
    if endings:
        cluster.host.call(_CLOSE, *arguments, feed=lambda pipe: pipe.write(archives.getbuffer()))
