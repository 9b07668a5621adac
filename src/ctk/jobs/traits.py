"""The settings `traits` and `local_rank_options` of a job. lib/README.md explains them."""

from __future__ import annotations

from ctk.jobs.placement import Placement
from ctk.jobs.spec import JobSpec


def local_rank_options(placement: Placement) -> list[str]:
    """A single process gets one only if it must, since it turns many a script's DDP on."""
    launcher = placement.launcher
    has_ranks = launcher.may_choose_ranks or (
        launcher.starts_several and placement.resources.ranks > 1
    )
    return [
        f"{option.script}={option.name}"
        for option in placement.experiment.local_rank_options
        if has_ranks or (option.is_required and launcher.starts_several)
    ]


def of_code(placement: Placement) -> list[str]:
    """What the job's functions need to know about the user's code."""
    signs, stop = placement.experiment.signs, placement.stop
    traits: list[str] = [sign for sign in ("lightning", "mpi4py", "mpirun", "uv") if sign in signs]
    if "shell_script" in signs and placement.launcher.may_choose_ranks:
        traits.append("shell_script")
        if stop and f"traps_{stop.signal}" in signs:
            traits.append("traps_signal")
    is_only_launch = len(placement.experiment.own_launchers) <= 1
    if placement.launcher.name == "own" and is_only_launch and not placement.options.force:
        traits.append("one_world")
    if stop and stop.is_signal_optional:
        traits.append("optional_signal")
    is_distributed = "torch_distributed" in signs or "jax_distributed" in signs
    if is_distributed and placement.resources.ranks > 1 and placement.launcher.starts_several:
        traits.append("ranks_connect")
    return traits


def of_kind(spec: JobSpec) -> list[str]:
    """What they need to know about the kind of job."""
    traits = {
        "allocation": spec.kind == "allocation",
        "inside": spec.placement.inside,
        "packed": spec.placement.resources.pack > 1,
        "service": spec.experiment.service,
        "interactive": spec.kind == "terminal" and not spec.experiment.is_session,
    }
    return [name for name, applies in traits.items() if applies]
