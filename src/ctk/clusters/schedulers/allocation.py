"""Runs that a held allocation queues and starts. Slurm knows them only as steps of its job."""

from __future__ import annotations

from collections.abc import Sequence

from ctk.clusters.host import script
from ctk.clusters.schedulers.base import JobFolder
from ctk.clusters.schedulers.slurm import SlurmScheduler
from ctk.common import shell
from ctk.common.errors import CtkError

_CANCEL = script(__file__, "cancel_inside")
_TERMINAL = script(__file__, "start_inside_on_terminal")


class AllocationScheduler(SlurmScheduler):
    function_files = ("slurm", "allocation")

    def terminal_script(self, folder: JobFolder, options: Sequence[str], setup: str) -> str:
        return f"eval {shell.quote(setup)}\nset -- {shell.quote(folder.path)}\n{_TERMINAL.text()}"

    def cancel(self, folder: JobFolder, job_id: str | None) -> None:
        self.call(_CANCEL, folder.path, job_id or "")

    def cancel_tasks(
        self, folder: JobFolder, job_id: str | None, tasks: Sequence[int], jobs: Sequence[int]
    ) -> None:
        if self.call(_CANCEL, folder.path, job_id or "", *tasks).strip() == "old":
            raise CtkError(
                "this run's allocation was started by an earlier ctk, and cannot stop one task.",
                f"`ctk cancel {folder.path.name}` cancels all of them.",
            )
