"""Everything that a job's script and folder are made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from ctk.clusters.cluster import Cluster
from ctk.common.image import Image
from ctk.jobs.experiment import Experiment
from ctk.jobs.placement import Placement

# A `server` job outlives the ctk that starts it, also on this machine, where a `batch` job does
# not. A `terminal` job is not queued: the caller starts it on the user's terminal.
# An `allocation` runs no command, and only holds its nodes for other runs.
Kind = Literal["batch", "server", "terminal", "allocation"]


@dataclass(frozen=True)
class Runtime:
    """How a job finds Apptainer, and what that Apptainer needs."""

    module: str | None = None
    folder: str | None = None
    own: PurePosixPath | None = None  # where ctk has installed it, on a cluster that has none
    flags: tuple[str, ...] = ()
    unpacks_images: bool = False


@dataclass(frozen=True)
class JobSpec:
    placement: Placement
    image: Image
    runtime: Runtime
    kind: Kind = "batch"
    idle_seconds: int | None = None  # after which an allocation ends
    only_tasks: Sequence[int] | None = None  # a resumed array leaves out its completed tasks
    own_secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # beside the user's

    @property
    def experiment(self) -> Experiment:
        return self.placement.experiment

    @property
    def cluster(self) -> Cluster:
        return self.placement.cluster

    @property
    def tasks(self) -> Sequence[int]:
        """The numbers of the tasks to run. A run that is no array has none."""
        return list(self.experiment.tasks) if self.only_tasks is None else self.only_tasks

    @property
    def image_path(self) -> PurePosixPath:
        """Where the job finds the image. On this machine that is the store."""
        if self.cluster.is_local or self.image.in_place:
            return PurePosixPath(self.image.path)
        return self.cluster.image_path(self.image.digest)
