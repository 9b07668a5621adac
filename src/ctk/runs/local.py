"""Runs a job's script on this machine, without Slurm."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from ctk.common import messages, process
from ctk.runs import logs
from ctk.runs.model import Run
from ctk.runs.records import RunRecord
from ctk.runs.state import status

_POLL_SECONDS = 0.05
_SECONDS_TO_STOP = 30


def execute(record: RunRecord, tasks: Sequence[int | None]) -> Run:
    """Run the job, or an array's tasks one after another, and show the output."""
    folder = Path(record.run.folder)
    messages.say(f"Starting run {record.run.id} on this machine.")
    try:
        for task in tasks or [None]:
            if not (folder / "cancelled").exists():
                _execute_task(folder, task)
    except KeyboardInterrupt:
        (folder / "cancelled").touch()
        raise
    record.runner_pid = None
    record.save()
    return status.status(record.run)


def _execute_task(folder: Path, task: int | None) -> None:
    env = _environment(task)
    path = folder / logs.task_folder(task) / "log.txt"
    with path.open("ab") as log, path.open("rb") as shown:
        shown.seek(0, os.SEEK_END)
        with process.start(
            ["bash", folder / "job.sh"], env=env, stdout=log, stderr=process.STDOUT, detached=True
        ) as job:
            try:
                while job.poll() is None:
                    logs.show(shown.read())
                    time.sleep(_POLL_SECONDS)
            except KeyboardInterrupt:
                messages.say("Stopping the run ...")
                job.terminate()
                try:
                    job.wait(_SECONDS_TO_STOP)
                except subprocess.TimeoutExpired:
                    messages.warn("the run did not stop in time.")
                raise
            finally:
                logs.show(shown.read())


def start_in_background(record: RunRecord) -> None:
    """Start the job so that it outlives this process."""
    starter = ["bash", "-c", 'bash "$0/job.sh" >>"$0/log.txt" 2>&1 &', record.run.folder]
    with process.start(starter, env=_environment(None), detached=True) as started:
        started.wait()


def _environment(task: int | None) -> dict[str, str]:
    # Inside an allocation, Slurm's variables describe that job, not this run.
    env = {k: v for k, v in os.environ.items() if k == "SLURM_TMPDIR" or not k.startswith("SLURM")}
    return env if task is None else env | {"SLURM_ARRAY_TASK_ID": str(task)}
