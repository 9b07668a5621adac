"""Keeps a job from running separate copies of one training without saying so."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import PurePath

from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.jobs.experiment import Experiment
from ctk.jobs.resources import Resources

_IF_MEANT = "If you want separate copies, pass --launcher plain."


def limit(resources: Resources, experiment: Experiment, *, force: bool) -> Resources:
    """Return what a command can use that ctk, by its own choice, starts once on each node."""
    signs, nodes = experiment.signs, resources.nodes
    has_several_gpus, makes_copies = (
        resources.gpus_per_node > 1,
        nodes > 1 and "node_rank" not in signs,
    )
    if "shell_script" in signs:
        _warn_of_shell_script(resources, signs, makes_copies=makes_copies)
    elif "torch_spawn" in signs:
        if makes_copies and "maybe_node_rank" in signs:
            messages.warn(
                "the script starts its own processes. Unless it takes $RANK for its node's rank, "
                f"each of the {nodes} nodes trains a copy of its own."
            )
        elif makes_copies and not force:
            raise UsageError(
                "the script starts its own processes and reads no node's rank, so each of the "
                f"{nodes} nodes would train a copy of its own.",
                f"Use one node, or let the script read $NODE_RANK and $MASTER_ADDR. {_IF_MEANT}",
            )
    elif "torch" in signs or "jax" in signs:
        # One JAX process uses all of a node's GPUs by itself.
        if nodes > 1 or (has_several_gpus and "jax" not in signs):
            fewer = f", on one node instead of {nodes}" if nodes > 1 else ""
            messages.warn(
                f"the script shows no sign of distributed code, so it runs once{fewer}. "
                "If it is written for one process for each GPU, pass --launcher torchrun."
            )
        return resources.model_copy(update={"nodes": 1})
    elif makes_copies:
        _warn_of_copies(nodes)
    elif (
        has_several_gpus and not signs and PurePath(experiment.command[0]).name.startswith("python")
    ):
        messages.warn(
            "ctk sees no distributed code, so one process on each node gets all of its GPUs. "
            "For one process for each GPU, pass --launcher torchrun."
        )
    return resources


def one_jax_process_per_node(resources: Resources) -> Resources:
    """That process uses all of its node's GPUs, whether or not it calls initialize()."""
    if resources.nodes > 1:
        messages.warn(
            "the script calls jax.distributed.initialize only under a condition. Unless that "
            f"holds, each of the {resources.nodes} nodes trains a copy of its own."
        )
    return resources.model_copy(update={"procs_per_node": 1})


def warn_without_multi_worker_strategy(resources: Resources, signs: Collection[str]) -> None:
    if signs and "multi_worker" not in signs:
        uses = "uses only MirroredStrategy" if "mirrored" in signs else "uses no strategy"
        messages.warn(
            f"the script {uses}, so each of the {resources.nodes} nodes would train a model of "
            "its own. Use tf.distribute.MultiWorkerMirroredStrategy, or one node."
        )


def _warn_of_shell_script(
    resources: Resources, signs: Collection[str], *, makes_copies: bool
) -> None:
    starts_its_own = "torch_spawn" in signs or "lightning" in signs
    if makes_copies:
        _warn_of_copies(resources.nodes)
    elif resources.ranks > 1 and "torch_distributed" in signs and not starts_its_own:
        messages.warn(
            "the shell script runs once on each node, so its Python script gets no process for "
            "each GPU. Start that with `torchrun` in place of `python`."
        )


def _warn_of_copies(nodes: int) -> None:
    messages.warn(
        f"each of the {nodes} nodes runs a separate copy of the command. If it starts torchrun "
        f"or the like where ctk cannot see it, pass --launcher own. {_IF_MEANT}"
    )
