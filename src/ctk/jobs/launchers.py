"""The ways to start a command's processes, and the choice between them.

lib/launchers.sh has the other half of each launcher: its variables, and what it runs.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath

from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.jobs.options import LauncherName, RunOptions
from ctk.jobs.resources import Resources

_NO_DISTRIBUTED_CODE = "ctk sees no distributed code in the command"


@dataclass(frozen=True)
class Launcher:
    name: LauncherName
    starts_several: bool = False  # whether it can start several processes on a node
    task_per_process: bool = False  # whether each process is a Slurm task, with its own container
    prints_own_lines: bool = False  # whether the job's log has more than the ranks' output
    package: str | None = None  # what it needs in the image

    def tasks_per_node(self, resources: Resources) -> int:
        return resources.procs_per_node if self.task_per_process else 1

    def has_rank_logs(self, resources: Resources) -> bool:
        """Whether each rank writes a log of its own. If not, the job's log is its only rank's."""
        return self.prints_own_lines or resources.ranks > 1


LAUNCHERS = {
    launcher.name: launcher
    for launcher in (
        Launcher("torchrun", starts_several=True, prints_own_lines=True, package="torch"),
        Launcher("jax", starts_several=True, task_per_process=True, package="jax"),
        Launcher("srun", starts_several=True, task_per_process=True),
        Launcher("tensorflow"),
        Launcher("plain"),
    )
}


def choose(
    options: RunOptions, resources: Resources, command: list[str], signs: Collection[str]
) -> tuple[Launcher, Resources]:
    """Return the launcher, and the resources with as many nodes and processes as it can use."""
    if options.launcher == "auto":
        name, reason = _detect(options, signs)
        launcher = LAUNCHERS[name]
        if reason == _NO_DISTRIBUTED_CODE:
            resources = _for_one_copy(resources, command, signs)
        if name != "plain" or resources.ranks > 1:
            messages.say(f"Launcher: {name}, because {reason}.")
    else:
        launcher = LAUNCHERS[options.launcher]
        if not launcher.starts_several and (options.procs or 1) > 1:
            raise UsageError(
                f"the {launcher.name} launcher starts one process on each node, "
                f"not {options.procs}.",
                "Leave out --procs, or use --launcher srun.",
            )

    if launcher.name == "tensorflow" and resources.nodes > 1:
        _warn_without_multi_worker_strategy(resources, signs)
    if not launcher.starts_several:
        resources = resources.model_copy(update={"procs_per_node": 1})
    return launcher, resources


def _detect(options: RunOptions, signs: Collection[str]) -> tuple[LauncherName, str]:
    if "jax_distributed" in signs and "jax" in signs:
        return "jax", "the script calls jax.distributed.initialize"
    if "slurm_variables" in signs and "torchrun_variables" not in signs:
        return "srun", "the script reads its rank from Slurm"
    if "torch_spawn" in signs and "torchrun_variables" not in signs:
        return "plain", "the script starts its own processes"
    if "torch_distributed" in signs:
        return "torchrun", "the script has distributed PyTorch code"
    if "tensorflow" in signs and "torch" not in signs and "jax" not in signs:
        return "tensorflow", "the script imports TensorFlow"
    if options.procs and options.procs > 1:
        return "torchrun" if "torch" in signs else "srun", f"--procs is {options.procs}"
    return "plain", _NO_DISTRIBUTED_CODE


def _for_one_copy(resources: Resources, command: list[str], signs: Collection[str]) -> Resources:
    """Keep a training script with no distributed code to one node, and warn of unused GPUs."""
    has_several_gpus = resources.gpus_per_node > 1
    if "torch" in signs or "jax" in signs:
        # One JAX process uses all of a node's GPUs by itself.
        if resources.nodes > 1 or (has_several_gpus and "jax" not in signs):
            fewer = f", on one node instead of {resources.nodes}" if resources.nodes > 1 else ""
            messages.warn(
                f"the script shows no sign of distributed code, so it runs once{fewer}. "
                "If it is written for one process for each GPU, pass --launcher torchrun."
            )
        return resources.model_copy(update={"nodes": 1})
    if has_several_gpus and not signs and PurePath(command[0]).name.startswith("python"):
        messages.warn(
            "ctk sees no distributed code, so one process on each node gets all of its GPUs. "
            "For one process for each GPU, pass --launcher torchrun."
        )
    return resources


def _warn_without_multi_worker_strategy(resources: Resources, signs: Collection[str]) -> None:
    if signs and "multi_worker" not in signs:
        uses = "uses only MirroredStrategy" if "mirrored" in signs else "uses no strategy"
        messages.warn(
            f"the script {uses}, so each of the {resources.nodes} nodes would train a model of "
            "its own. Use tf.distribute.MultiWorkerMirroredStrategy, or one node."
        )
