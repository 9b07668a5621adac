"""The ways to start a command's processes, and the choice between them.

lib/launchers.sh has the other half of each launcher: its variables, and what it runs.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.jobs import copies, own_launchers
from ctk.jobs.experiment import Experiment
from ctk.jobs.options import LauncherName, RunOptions
from ctk.jobs.resources import Resources


@dataclass(frozen=True)
class Launcher:
    name: LauncherName
    starts_several: bool = False  # whether it can start several processes on a node
    task_per_process: bool = False  # whether each process is a Slurm task, with its own container
    prints_own_lines: bool = False  # whether the job's log has more than the ranks' output
    may_choose_ranks: bool = False  # whether the command may start another number than --procs
    package: str | None = None  # what it needs in the image

    def tasks_per_node(self, resources: Resources) -> int:
        return resources.procs_per_node if self.task_per_process else 1

    def has_rank_logs(self, resources: Resources, *, has_service: bool = False) -> bool:
        """Whether each rank writes a log of its own. If not, the job's log is its only rank's."""
        return self.prints_own_lines or resources.ranks > 1 or has_service


LAUNCHERS = {
    launcher.name: launcher
    for launcher in (
        Launcher("torchrun", starts_several=True, prints_own_lines=True, package="torch"),
        Launcher("jax", starts_several=True, task_per_process=True, package="jax"),
        Launcher("srun", starts_several=True, task_per_process=True),
        Launcher("mpi", starts_several=True, prints_own_lines=True, may_choose_ranks=True),
        Launcher("own", starts_several=True, prints_own_lines=True, may_choose_ranks=True),
        Launcher("tensorflow"),
        Launcher("plain"),
    )
}


def choose(
    options: RunOptions, resources: Resources, experiment: Experiment
) -> tuple[Launcher, Resources]:
    """Return the launcher, and the resources with as many nodes and processes as it can use."""
    signs = experiment.signs
    if options.launcher == "auto":
        name, reason = _detect(options, resources, experiment)
        launcher = LAUNCHERS[name]
        if name == "plain" and not experiment.service:  # a server's clients are meant to be copies
            resources = copies.limit(resources, experiment, force=options.force)
        if name == "jax" and "jax_by_option" in signs and not options.procs:
            resources = copies.one_jax_process_per_node(resources)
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

    if launcher.name == "own" and not options.force:
        own_launchers.check(experiment.own_launchers, resources.nodes)
    if launcher.name == "tensorflow" and resources.nodes > 1 and not experiment.service:
        copies.warn_without_multi_worker_strategy(resources, signs)
    if "local_rank_as_rank" in signs and launcher.starts_several and resources.nodes > 1:
        messages.warn(
            "the script gives init_process_group its local rank as its rank. That works on one "
            "node; on several, the ranks wait for each other until they time out."
        )
    if launcher.starts_several and resources.procs_per_node > 1:
        _warn_of_hidden_local_rank(launcher, experiment)
    if resources.gpus_per_node > 1:
        _check_gpu_of_task(launcher, resources, options, signs)
    if not launcher.starts_several:
        resources = resources.model_copy(update={"procs_per_node": 1})
    return launcher, resources


def _detect(
    options: RunOptions, resources: Resources, experiment: Experiment
) -> tuple[LauncherName, str]:
    signs, is_alone = experiment.signs, resources.ranks == 1
    reads_torchrun, reads_slurm = "torchrun_variables" in signs, "slurm_variables" in signs
    if own := [each.name for each in experiment.own_launchers if each.name != "mpirun"]:
        return "own", f"the command starts {own[0]} itself"
    if "mpirun" in signs:
        return "mpi", "the command starts mpirun"
    if "shell_script" in signs:
        return _without_signs(options, resources, ())
    if "jax_distributed" in signs and "jax" in signs:
        return "jax", "the script calls jax.distributed.initialize"
    if _uses_mpi(signs) and not is_alone:
        return "mpi", "the script uses MPI"
    if reads_slurm and not reads_torchrun:
        return "srun", "the script reads its rank from Slurm"
    if "torch_spawn" in signs and not reads_torchrun:
        return "plain", "the script starts its own processes"
    if "torch_distributed" in signs and ("needs_rank" in signs or not is_alone):
        return "torchrun", "the script has distributed PyTorch code"
    if "tensorflow" in signs and "torch" not in signs and "jax" not in signs:
        return "tensorflow", "the script imports TensorFlow"
    return _without_signs(options, resources, signs)


def _uses_mpi(signs: Collection[str]) -> bool:
    """Code that can also learn its rank in another way may have no MPI in its image."""
    if "needs_mpi" in signs:
        return True
    if "torchrun_variables" in signs or "slurm_variables" in signs:
        return False
    return "imports_mpi" in signs or ("mpi" in signs and "torch_distributed" not in signs)


def _without_signs(
    options: RunOptions, resources: Resources, signs: Collection[str]
) -> tuple[LauncherName, str]:
    name: LauncherName = "torchrun" if "torch" in signs else "srun"
    if options.procs and options.procs > 1:
        return name, f"--procs is {options.procs}"
    if options.one_gpu_per_task and resources.gpus_per_node > 1:
        return name, "each GPU has a task of its own"
    return "plain", "ctk sees no distributed code in the command"


def _warn_of_hidden_local_rank(launcher: Launcher, experiment: Experiment) -> None:
    """ctk adds the option after the script's name, which it cannot do inside a shell's code."""
    if experiment.own_launchers or launcher.name == "own":  # those start the script by its name
        return
    names = {PurePosixPath(word).name for word in experiment.command}
    for option in experiment.local_rank_options:
        if option.script not in names:
            messages.warn(
                f"{option.script} takes {option.name}, which ctk cannot add inside a shell's code. "
                f"Write {option.name}=$LOCAL_RANK there, unless the script reads that variable."
            )


def _check_gpu_of_task(
    launcher: Launcher, resources: Resources, options: RunOptions, signs: Collection[str]
) -> None:
    if options.one_gpu_per_task and (not launcher.starts_several or resources.procs_per_node == 1):
        raise UsageError(
            f"with --one-gpu-per-task, the one process on a node would use only one of its "
            f"{resources.gpus_per_node} GPUs.",
            "Leave it out, or start a process for each GPU with --launcher srun.",
        )
    takes_first = "first_gpu" in signs and launcher.name == "srun" and resources.procs_per_node > 1
    if takes_first and not options.one_gpu_per_task:
        messages.warn(
            "the script uses cuda:0, which is the same GPU for all tasks of a node. "
            "If it expects Slurm's --gpus-per-task=1, pass --one-gpu-per-task."
        )
