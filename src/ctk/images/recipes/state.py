"""What every step of one build shares."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from ctk.images.recipes import lock
from ctk.images.recipes.indexes import Indexes
from ctk.images.recipes.layers import Layers
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.pool import BuildPool
from ctk.images.recipes.step_runner import StepRunner


@dataclass(frozen=True)
class BuildState:
    plan: BuildPlan
    pool: BuildPool
    layers: Layers
    step_runner: StepRunner
    indexes: Indexes
    updated: str | None  # when --update last ran; the system's layers are as new as that
    previous: lock.Variant | None  # the pins to keep
    only_downloads: bool = False  # Python packages are left for a job to compile and compress
    # The steps of a build share apt's lists and downloads, and apt does not wait for its turn.
    apt_turn: threading.Lock = field(default_factory=threading.Lock)
