"""Reads the options that a user or a site adds to a job with --sbatch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ctk.clusters.site import Site
from ctk.common.errors import UsageError

# The job script relies on the values that ctk gives these, so --sbatch may not change them.
# Each key is what to use instead.
_OWN_OPTIONS = {
    "--nodes": "--nodes -N",
    "--procs": "--ntasks -n --ntasks-per-node --tasks-per-node --ntasks-per-gpu",
    "--cpus": "--cpus-per-task -c --cpus-per-gpu",
    "--gpus": "--gpus -G --gpus-per-node --gpus-per-task",
    "--time": "--time -t",
    "--array": "--array -a",
    "--signal": "--signal",
    "--requeue": "--requeue --no-requeue",
    "ctk logs": "--output -o --error -e --open-mode",
    "ctk wait": "--wait -W",
    "ctk run": "--chdir -D --wrap --test-only",
    "--cluster": "--clusters -M",
}
_GRES = re.compile(
    r"(?:gres[:/])?(?P<name>[^:]*)(?::(?P<type>[^:]*?))??(?::(?P<count>\d+[kmgKMG]?))?"
)


@dataclass(frozen=True)
class GpuShare:
    """A --gres of `shard` or `mps`, which gives each node a part of one GPU."""

    request: str
    type: str | None


def parse(site: Site, extra: Sequence[str]) -> dict[str, str | None]:
    """Each option with its dashes, and its value if it takes one. The user's replace the site's."""
    return dict(_parse_one(text) for text in (*site.sbatch, *extra))


def gpu_share(options: Mapping[str, str | None]) -> GpuShare | None:
    for gres in _gres_in(options.get("--gres")):
        if gres["name"] in ("shard", "mps") and gres["count"] != "0":
            return GpuShare(gres[0], gres["type"] or None)
    return None


def _parse_one(text: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(--[a-z][a-z-]*)(?:[= ] *(.*))?|(-[A-Za-z]) *(.+)?", text.strip(), re.S)
    if not match:
        raise UsageError(f"--sbatch takes one option, such as --constraint=a100, not {text!r}.")
    name, value = match[1] or match[3], match[2] or match[4]
    for instead, names in _OWN_OPTIONS.items():
        if name in names.split():
            raise UsageError(f"--sbatch cannot set {name}: ctk does.", f"Use `{instead}`.")
    if name == "--gres" and any(gres["name"] == "gpu" for gres in _gres_in(value)):
        raise UsageError("--sbatch cannot ask for GPUs: ctk does.", "Use `--gpus`.")
    return name, value


def _gres_in(value: str | None) -> list[re.Match[str]]:
    return [match for entry in (value or "").split(",") if (match := _GRES.fullmatch(entry))]
