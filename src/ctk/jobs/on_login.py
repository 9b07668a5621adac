"""What --on-login changes about a run. A login node is shared, and Slurm has no say there."""

from __future__ import annotations

from ctk.common.errors import UsageError
from ctk.jobs.options import OPTIONS, Group, RunOptions, flag_of

_GROUPS = (Group.RESOURCES, Group.LONG_JOBS)
_OTHERS = ("sweep", "sweep_file", "array", "max_parallel", "pack", "smoke", "mail", "stage")
_OF_A_BUILD = ("account", "partition", "qos", "sbatch")  # a job may have to build the image first
_OF_A_JOB = [
    name
    for name, option in OPTIONS.items()
    if (option.group in _GROUPS or name in _OTHERS) and name not in _OF_A_BUILD
]
# Login nodes have many cores, but limit each user's threads.
VARIABLES = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


def check(flags: RunOptions) -> None:
    """Refuse the flags that have no meaning on a login node."""
    for name in _OF_A_JOB:
        if name in flags.model_fields_set:
            raise refusal(flag_of(name))


def refusal(flag: str) -> UsageError:
    return UsageError(
        f"{flag} is for a job on compute nodes, so it cannot go with --on-login.",
        "Leave out one of them.",
    )


def overrule(options: RunOptions, flags: RunOptions) -> RunOptions:
    """Take out what ctk.toml says about jobs. The command is one process, and ctk stays with it."""
    if not flags.on_login:
        raise UsageError(
            "on_login in ctk.toml would move every run to the login node, also the training.",
            "Remove it, and pass --on-login to the command that needs it.",
        )
    defaults = RunOptions()
    taken_out = {name: getattr(defaults, name) for name in _OF_A_JOB}
    return options.model_copy(update=taken_out | {"launcher": "plain", "follow": True})
