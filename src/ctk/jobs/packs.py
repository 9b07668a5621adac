"""--pack: several tasks of a sweep share one allocation. lib/pack.sh runs them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.jobs.experiment import Experiment
from ctk.jobs.options import RunOptions
from ctk.jobs.resources import Resources

_MOST_TASKS = 1000  # a task's job id and its ports have room for no more
# JAX and TensorFlow would each take most of a GPU's memory as they start.
_FOR_A_SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def size(options: RunOptions, experiment: Experiment, cluster: Cluster) -> int:
    """How many tasks share an allocation. A `pack` in ctk.toml counts only for sweeps."""
    wanted = options.pack or 1
    if wanted == 1 or not (experiment.tasks or "pack" in experiment.flags):
        return 1
    if not experiment.tasks:
        raise UsageError(
            "--pack puts several tasks of a sweep into one allocation, and this run is no sweep.",
            "Add --sweep, --sweep-file or --array, or leave out --pack.",
        )
    if cluster.is_local:
        messages.warn("on this machine tasks run one after another, so --pack is left out.")
        return 1
    if wanted > _MOST_TASKS:
        raise UsageError(f"a pack has at most {_MOST_TASKS:,} tasks.", "Use a smaller --pack.")
    if options.max_parallel and options.max_parallel < wanted:
        raise UsageError(
            f"--pack {wanted} runs {wanted} tasks at once, and --max-parallel allows only "
            f"{options.max_parallel}.",
            f"--max-parallel counts tasks: for {options.max_parallel} allocations at once, use "
            f"--max-parallel {options.max_parallel * wanted}.",
        )
    return wanted


def check_own_choice(resources: Resources) -> None:
    """For code that names its GPUs by itself, which knows nothing of the other tasks."""
    if resources.share.gpus_per_node < resources.gpus_per_node:
        raise UsageError(
            "the code or --env sets CUDA_VISIBLE_DEVICES, so all tasks of a pack could take the "
            "same GPU.",
            "Remove that setting, or pack the tasks on one GPU with --gpus 1, or pass --force.",
        )


def variables(resources: Resources) -> dict[str, str]:
    return _FOR_A_SHARED_GPU if 0 < resources.gpus_per_node < resources.pack else {}


def numbers(tasks: Sequence[int], size: int) -> dict[int, int | None]:
    """Each task's pack, which is its job's number in Slurm's array. Unpacked tasks have none."""
    return {task: place // size if size > 1 else None for place, task in enumerate(sorted(tasks))}


def array(tasks: Sequence[int], size: int) -> Sequence[int]:
    """The numbers of the jobs in Slurm's array."""
    return range(math.ceil(len(tasks) / size)) if size > 1 else tasks
