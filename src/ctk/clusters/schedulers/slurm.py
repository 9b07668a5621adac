"""Jobs that Slurm queues and starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ctk.clusters import slurm
from ctk.clusters.host import script
from ctk.clusters.schedulers.base import JobFolder, Scheduler, Write
from ctk.common import shell
from ctk.common.errors import CtkError

_CANCEL = script(__file__, "cancel_slurm_job", login=True)
_CANCEL_TASKS = script(__file__, "cancel_slurm_tasks", login=True)
_TERMINAL = script(__file__, "start_on_terminal")


class SlurmScheduler(Scheduler):
    name = "slurm"
    function_files: ClassVar[tuple[str, ...]] = ("slurm",)
    is_local = False
    listen_address = "0.0.0.0"

    @property
    def where(self) -> str:
        return self.host.name

    def start(self, folder: JobFolder, tasks: Sequence[int], show: Write | None) -> bool:
        return False

    def terminal_script(self, folder: JobFolder, options: Sequence[str], setup: str) -> str:
        arguments = shell.join([*options, "bash", folder.script])
        return f"eval {shell.quote(setup)}\nset -- {arguments}\n{_TERMINAL.text()}"

    def terminal_command(self, folder: JobFolder) -> list[str]:
        return self.host.command(["bash", "-l", str(folder.terminal_script)], terminal=True)

    def cancel(self, folder: JobFolder, job_id: str | None) -> None:
        self.host.call(_CANCEL, folder.cancelled, _known(folder, job_id))

    def cancel_tasks(
        self, folder: JobFolder, job_id: str | None, tasks: Sequence[int], jobs: Sequence[int]
    ) -> None:
        names = f"{_known(folder, job_id)}_[{slurm.format_array(jobs)}]"
        self.host.call(_CANCEL_TASKS, folder.path, names if jobs else "", *tasks)

    def state_outside_queue(
        self, folder: JobFolder, notes: dict[str, str], runner_pid: int | None
    ) -> None:
        return None

    def address_of(self, node: str) -> str:
        return node


def _known(folder: JobFolder, job_id: str | None) -> str:
    if not job_id:
        raise CtkError(f"run {folder.path.name} is just being submitted.", "Try again in a moment.")
    return job_id
