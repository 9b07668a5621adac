"""The options that a job asks of Slurm."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from ctk.clusters.site import Site
from ctk.common import units
from ctk.common.errors import UsageError
from ctk.jobs import extra_options
from ctk.jobs.resources import Resources

Options = dict[str, str | None]  # each option with its dashes, and its value if it takes one


def allocation(
    name: str,
    resources: Resources,
    site: Site,
    *,
    tasks_per_node: int = 1,
    mail: str | None = None,
    extra: Sequence[str] = (),
) -> Options:
    """The options that both sbatch and srun take. `extra` has the user's --sbatch options."""
    added = extra_options.parse(site, extra)
    if resources.pack > 1:  # job.sh starts a pack's processes itself
        tasks_per_node = 1
    options: dict[str, object] = {
        "--job-name": name,
        "--account": resources.account,
        "--partition": resources.partition,
        "--qos": resources.qos,
        "--time": units.slurm_time(resources.seconds) if resources.seconds else None,
        "--nodes": resources.nodes,
        "--ntasks-per-node": tasks_per_node,
        "--cpus-per-task": resources.cpus_per_task(tasks_per_node),
    }
    if resources.gpus_per_node and not extra_options.gpu_share(added):  # Slurm refuses both at once
        kind = f"{resources.gpu_type}:" if resources.gpu_type and site.name_gpu_type else ""
        gpus = f"{kind}{resources.gpus_per_node}"
        if site.gpu_option == "gres":
            options["--gres"] = ",".join(filter(None, [f"gpu:{gpus}", added.pop("--gres", None)]))
        else:
            options["--gpus-per-node"] = gpus
    # Slurm takes only one of its memory options.
    megabytes = resources.megabytes_per_node
    if megabytes is not None and not added.keys() & {"--mem", "--mem-per-cpu", "--mem-per-gpu"}:
        share = resources.cpus_per_node if site.mem_option == "mem-per-cpu" else None
        options[f"--{site.mem_option}"] = units.slurm_memory(math.ceil(megabytes / (share or 1)))
    if mail:
        options |= {"--mail-user": mail, "--mail-type": "END,FAIL"}

    result: Options = {key: str(value) for key, value in options.items() if value is not None}
    result |= added
    for key, value in result.items():
        _check_printable(key, value or "")
    return result


def as_words(options: Options) -> list[str]:
    """The options as arguments of sbatch or srun."""
    return [_as_word(name, value) for name, value in options.items()]


def header(options: Options) -> list[str]:
    """The options as a script's #SBATCH lines."""
    quoted = {name: value and _quoted(name, value) for name, value in options.items()}
    return [f"#SBATCH {word}" for word in as_words(quoted)]


def _as_word(name: str, value: str | None) -> str:
    if value is None:
        return name
    return f"{name}={value}" if name.startswith("--") else name + value


def _check_printable(name: str, value: str) -> None:
    if not value.isprintable():
        raise UsageError(f"Slurm's {name} cannot hold a control character, as {value!r} does.")


def _quoted(name: str, value: str) -> str:
    """Quote a value for sbatch, which reads these lines by rules that are not the shell's."""
    _check_printable(name, value)
    if re.fullmatch(r"[\w@%+=:,./$~-]+", value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
