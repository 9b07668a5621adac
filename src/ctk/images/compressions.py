"""Chooses a compression that the target's Apptainer can read."""

from __future__ import annotations

from ctk.common.errors import UsageError, suggest
from ctk.common.target import Target
from ctk.images import trial
from ctk.images.sif.packing import COMPRESSIONS


def choose(asked: str, target: Target) -> str:
    if asked != "auto" and asked not in COMPRESSIONS:
        raise UsageError(f"unknown compression '{asked}'.", suggest(asked, ("auto", *COMPRESSIONS)))
    if asked == "auto":
        known = readable(target)
        return next((name for name in COMPRESSIONS if name in known), "gzip")
    if target.compressions and asked not in target.compressions:
        raise UsageError(
            f"the Apptainer on {target.name} cannot read {asked} images.",
            "Leave out --compression, so that ctk picks one that it can.",
        )
    return asked


def readable(target: Target) -> tuple[str, ...]:
    """List the target's compressions. If it was never probed, that is gzip, which all read."""
    if target.compressions:
        return target.compressions
    return trial.here().compressions if target.name == "local" else ("gzip",)
