"""Judges one stage of check_gpu.py over all ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ctk.maintenance.doctor.check import Check, Checks
from ctk.maintenance.doctor.evidence import Stage

NOT_REACHED = "the job did not get this far"


def unless_done(
    there: Checks, name: str, stages: Sequence[Stage], expected: int, remedy: str
) -> Check | None:
    """Return the check for a stage that failed, or that not all `expected` ranks finished."""
    # When one rank ends for a hang, the others fail because it has gone.
    if hung := [stage for stage in stages if stage.state == "hung"]:
        detail = by_node(hung, lambda stage: f"it hung, and was ended after {stage.seconds:g} s")
        return there.failed(name, detail, remedy)
    if failed := [stage for stage in stages if stage.state == "failed"]:
        return there.failed(name, by_node(failed, lambda stage: stage.error.strip()), remedy)
    done = [stage for stage in stages if stage.state == "done"]
    if len(done) >= expected:
        return None
    if done:
        return there.unknown(name, f"only {len(done)} of {expected} finished it, on {nodes(done)}")
    return there.unknown(name, "the job ended during this" if stages else NOT_REACHED)


def by_node(stages: Iterable[Stage], describe: Callable[[Stage], str]) -> str:
    """One line for each different description, with the nodes that it is true of."""
    groups: dict[str, list[Stage]] = {}
    for stage in stages:
        groups.setdefault(describe(stage), []).append(stage)
    return "\n".join(f"{nodes(group)}: {text}" for text, group in groups.items())


def nodes(stages: Iterable[Stage]) -> str:
    return ", ".join(dict.fromkeys(stage.node for stage in stages))
