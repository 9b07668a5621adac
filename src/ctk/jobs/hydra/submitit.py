"""Turns the settings of Hydra's submitit launcher into ctk's options."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

# The settings that need no arithmetic, each with the words for `ctk run`.
_AS_OPTION = {
    "timeout_min": "--time {}m",
    "mem_gb": "--mem {}G",
    "partition": "--partition {}",
    "account": "--account {}",
    "qos": "--qos {}",
    "array_parallelism": "--max-parallel {}",
    "constraint": "--sbatch=--constraint={}",
    "exclude": "--sbatch=--exclude={}",
}
_COUNTS = ("nodes", "tasks_per_node", "cpus_per_task", "gpus_per_node", "gpus_per_task")
_GRES = re.compile(r"gpu:([\w.-]+:)?(\d+)")
_NEEDLESS = ("_target_", "submitit_folder", "name", "comment", "stderr_to_stdout", "signal_delay_s")
_UNSET = ("", "0", "null", "~", "???")


def as_options(settings: Mapping[str, str]) -> list[str]:
    """Give the words for what the launcher would ask of Slurm for each trial."""
    known = {key: value for key, value in settings.items() if _has_option(key, value)}
    words = [
        word.format(known[key])
        for key, form in _AS_OPTION.items()
        if key in known
        for word in form.split()
    ]

    def product(first: str, *others: str) -> int:
        return int(known.get(first, 0)) * math.prod(int(known.get(key, 1)) for key in others)

    model = ""
    if gres := _GRES.fullmatch(known.get("gres", "")):
        model, known["gpus_per_node"] = gres[1] or "", gres[2]
    gpus = product("gpus_per_node", "nodes") or product("gpus_per_task", "tasks_per_node", "nodes")
    counted = {
        "--gpus": gpus and f"{model}{gpus}",
        "--nodes": product("nodes"),
        "--procs": product("tasks_per_node"),
        "--cpus": product("cpus_per_task", "tasks_per_node"),
    }
    for option, value in counted.items():
        words += [option, str(value)] if value else []
    return words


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
    return value.isdecimal() if key in _COUNTS else key in _AS_OPTION
