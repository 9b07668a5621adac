"""Turns the settings of Hydra's submitit launcher into ctk's options."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

# The settings that are an option of ctk's: its name, and the form of its value.
_SAME_OPTION = {
    "timeout_min": ("time", "{}m"),
    "mem_gb": ("mem", "{}G"),
    "partition": ("partition", "{}"),
    "account": ("account", "{}"),
    "qos": ("qos", "{}"),
    "array_parallelism": ("max_parallel", "{}"),
}
_FOR_SBATCH = ("constraint", "exclude")
_COUNTS = ("nodes", "tasks_per_node", "cpus_per_task", "gpus_per_node", "gpus_per_task")
_GRES = re.compile(r"gpu:([\w.-]+:)?(\d+)")
_NEEDLESS = ("_target_", "submitit_folder", "name", "comment", "stderr_to_stdout", "signal_delay_s")
_UNSET = ("", "0", "null", "~", "???")


def as_options(settings: Mapping[str, str]) -> dict[str, object]:
    """What the launcher would ask of Slurm for each trial."""
    known = {key: value for key, value in settings.items() if _has_option(key, value)}
    options: dict[str, object] = {
        name: form.format(known[key]) for key, (name, form) in _SAME_OPTION.items() if key in known
    }

    def product(first: str, *others: str) -> int:
        return int(known.get(first, 0)) * math.prod(int(known.get(key, 1)) for key in others)

    model = ""
    if gres := _GRES.fullmatch(known.get("gres", "")):
        model, known["gpus_per_node"] = gres[1] or "", gres[2]
    gpus = product("gpus_per_node", "nodes") or product("gpus_per_task", "tasks_per_node", "nodes")
    others = {
        "gpus": gpus and f"{model}{gpus}",
        "nodes": product("nodes"),
        "procs": product("tasks_per_node"),
        "cpus": product("cpus_per_task", "tasks_per_node"),
        "sbatch": [f"--{key}={known[key]}" for key in _FOR_SBATCH if key in known],
    }
    return options | {name: value for name, value in others.items() if value}


def left_out(settings: Mapping[str, str]) -> list[str]:
    """Name the settings that matter to the job, and that `as_options` does not give."""
    return [
        key
        for key, value in settings.items()
        if key not in _NEEDLESS and value not in _UNSET and not _has_option(key, value)
    ]


def _has_option(key: str, value: str) -> bool:
    if value in _UNSET or "${" in value:
        return False
    if key == "gres":
        return bool(_GRES.fullmatch(value))
    return value.isdecimal() if key in _COUNTS else key in (*_SAME_OPTION, *_FOR_SBATCH)
