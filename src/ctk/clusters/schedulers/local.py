"""Jobs on this machine, which ctk starts itself."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ctk.clusters.schedulers.base import JobFolder, Scheduler, Write
from ctk.clusters.slurm import State
from ctk.common import messages, process, shell

_POLL_SECONDS = 0.05
_SECONDS_TO_STOP = 30


class LocalScheduler(Scheduler):
    name = "local"
    function_files = ("local",)
    is_local = True
    listen_address = "127.0.0.1"

    @property
    def where(self) -> str:
        return "this machine"

    def start(self, folder: JobFolder, tasks: Sequence[int], show: Write | None) -> bool:
        """Run the job, or an array's tasks one after another."""
        if show is None:
            _start_in_background(folder)
            return False
        messages.say(f"Starting run {folder.path.name} on this machine.")
        each_task: Sequence[int | None] = tasks or [None]
        try:
            for task in each_task:
                if not Path(folder.cancelled).exists() and not _marker(folder, task).exists():
                    _run_in_foreground(folder, task, show)
        except KeyboardInterrupt:
            Path(folder.cancelled).touch()
            raise
        return True

    def terminal_script(self, folder: JobFolder, options: Sequence[str], setup: str) -> str:
        return f"exec bash {shell.quote(folder.script)}\n"

    def terminal_command(self, folder: JobFolder) -> list[str]:
        return ["bash", str(folder.terminal_script)]

    def cancel(self, folder: JobFolder, job_id: str | None) -> None:
        Path(folder.cancelled).write_text("yes\n")
        for pattern in folder.note_patterns:
            _terminate(folder, Path(folder.path).glob(pattern))

    def cancel_tasks(
        self, folder: JobFolder, job_id: str | None, tasks: Sequence[int], jobs: Sequence[int]
    ) -> None:
        markers = [_marker(folder, task) for task in tasks]
        for marker in markers:  # all of them first, or the next task could start
            marker.write_text("yes\n")
        for marker in markers:
            _terminate(folder, marker.parent.glob(folder.note_patterns[0]))

    def state_outside_queue(
        self, folder: JobFolder, notes: dict[str, str], runner_pid: int | None
    ) -> State | None:
        if _runs_script(notes.get("pid"), folder):
            return "running"
        will_be_started = not notes and runner_pid and Path(f"/proc/{runner_pid}").exists()
        return "pending" if will_be_started else None

    def address_of(self, node: str) -> str:
        return self.listen_address


def _marker(folder: JobFolder, task: int | None) -> Path:
    """The file that says that this task was cancelled."""
    return Path(folder.log(task)).with_name(folder.cancelled.name)


def _terminate(folder: JobFolder, attempts_notes: Iterable[Path]) -> None:
    for notes in attempts_notes:
        pid = notes.read_text().partition("\n")[0].removeprefix("pid ")
        if _runs_script(pid, folder):
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)


def _run_in_foreground(folder: JobFolder, task: int | None, show: Write) -> None:
    path = Path(folder.log(task))
    command = ["bash", str(folder.script)]
    with path.open("ab") as log, path.open("rb") as unread:
        unread.seek(0, os.SEEK_END)
        with process.start(
            command, env=_environment(task), stdout=log, stderr=process.STDOUT, detached=True
        ) as job:
            try:
                while job.poll() is None:
                    show(unread.read())
                    time.sleep(_POLL_SECONDS)
            except KeyboardInterrupt:
                _stop(job)
                raise
            finally:
                show(unread.read())


def _stop(job: subprocess.Popen[bytes]) -> None:
    messages.say("Stopping the run ...")
    job.terminate()
    try:
        job.wait(_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        messages.warn("the run did not stop in time.")


def _start_in_background(folder: JobFolder) -> None:
    """Start the job so that it outlives this process."""
    command = ["bash", "-c", 'bash "$0" >>"$1" 2>&1 &', str(folder.script), str(folder.log(None))]
    with process.start(command, env=_environment(None), detached=True) as starter:
        starter.wait()


def _environment(task: int | None) -> dict[str, str]:
    # Inside an allocation, Slurm's variables describe that job, not this run.
    variables = {
        name: value
        for name, value in os.environ.items()
        if name == "SLURM_TMPDIR" or not name.startswith("SLURM")
    }
    return variables if task is None else variables | {"SLURM_ARRAY_TASK_ID": str(task)}


def _runs_script(pid: str | None, folder: JobFolder) -> bool:
    """Whether the job's script still has this process id, which the system reuses."""
    try:
        return os.fsencode(folder.script) in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False
