"""Resumes a run that left no record, by queueing its job script again."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ctk.clusters import shipping, slurm
from ctk.clusters.cluster import Cluster
from ctk.common.errors import CtkError
from ctk.jobs.folder import RunFolder
from ctk.runs import cluster_record
from ctk.runs.model import Run
from ctk.runs.records import RunRecord
from ctk.runs.state import status
from ctk.runs.submitting import interrupted, submit, submit_call
from ctk.runs.submitting.submit_call import Precondition, Reply

# How job scripts of each format show that they need secrets.
_NEEDS_SECRETS = re.compile(r"^ *local secrets=|^secrets=\([^)]", re.MULTILINE)


def resume(ended: RunRecord, tasks: Sequence[int], *, has_new_options: bool) -> Run:
    cluster, folder = Cluster(ended.run.cluster), ended.run_folder
    script = _read(cluster, folder.script)
    is_packed = any(task.pack is not None for task in ended.run.tasks)
    if has_new_options or is_packed or cluster.is_local or _NEEDS_SECRETS.search(script):
        raise CtkError(
            f"run {ended.run.id} has no record of how it was submitted, so it can only be queued "
            "again as it was: on Slurm, without options, packs or secrets.",
            "Resume it from the machine that started it.",
        )
    if tasks:
        script = re.sub(r"(?m)(?<=^#SBATCH --array=)[^%\n]+", slurm.format_array(tasks), script)
    record = submit.next_submission(ended, tasks)
    if submit.queue(_Script(cluster, record, script), record, ended, tasks, "its own job script"):
        return record.run
    status.refresh([record], cluster)
    return interrupted.answer(record, None)


class _Script:
    def __init__(self, cluster: Cluster, record: RunRecord, script: str) -> None:
        self._cluster, self._record, self._script = cluster, record, script
        self.may_be_queued = False

    def send(self) -> Reply:
        record = self._record
        needs = _read(self._cluster, record.run_folder.path / RunFolder.NEEDS).splitlines()
        paths = [Precondition("path", path, "the job") for path in dict.fromkeys(needs)]
        files = {RunFolder.SCRIPT: os.fsencode(self._script), **cluster_record.files_for(record)}
        record.save()
        self.may_be_queued = True
        return submit_call.call(self._cluster.scheduler, record, "queue", files, paths)


def _read(cluster: Cluster, path: object) -> str:
    with shipping.reading(cluster, path) as file:
        return os.fsdecode(file.read())
