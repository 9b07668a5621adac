"""Runs that start at once on the login node. Slurm knows nothing of them."""

from __future__ import annotations

from ctk.clusters.schedulers.slurm import SlurmScheduler

_JOB_PREFIX = "login-"
_SECONDS_UNTIL_DEAD = 120  # jobs/lib/login.sh gives a sign of life every 20 seconds


class LoginScheduler(SlurmScheduler):
    """A site may have several login nodes, so all that ctk knows of a run is in its folder."""

    name = "login"
    function_files = ("slurm", "login")


def has_started(job_id: str | None) -> bool:
    """Whether this scheduler started the job."""
    return bool(job_id and job_id.startswith(_JOB_PREFIX))


def is_running(notes: dict[str, str], now: int) -> bool:
    alive = notes.get("alive", "")
    return "exit_code" not in notes and alive.isdigit() and now - int(alive) < _SECONDS_UNTIL_DEAD
