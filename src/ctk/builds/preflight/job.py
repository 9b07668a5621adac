"""What the check needs to know about a job."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ctk.builds.preflight import effects
from ctk.clusters.cluster import Cluster
from ctk.common.image import Image
from ctk.jobs import snapshot
from ctk.jobs.command import WORKSPACE
from ctk.jobs.datasets import Dataset
from ctk.jobs.experiment import Experiment
from ctk.jobs.placement import Placement

# These variables decide where programs, modules and libraries are found.
SEARCH_VARIABLE = re.compile(r"PATH|PYTHON\w+|LD_\w+|CONDA_\w+|VIRTUAL_ENV")


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    image: Image
    cluster: Cluster
    files: Mapping[str, tuple[int, int, str]]  # the snapshot: size, last change and hash, by name
    variables: dict[str, str]  # those that the probe gets too
    hidden_variables: list[str]  # names of the others that may matter to an import
    binds: list[str]  # the places in the container of each --bind and each dataset
    datasets: list[Dataset]
    has_gpus: bool
    image_option: str | None  # the value of --image

    @classmethod
    def of(cls, placement: Placement, image: Image) -> Job:
        experiment, options = placement.experiment, placement.options
        given = experiment.variables(options)
        names = [n for n in (*given, *options.secret) if not effects.is_plain_variable(n)]
        # A new value of a variable that the probe gets means a new probe, so it gets few. But an
        # entrypoint may choose its Python by any of them.
        passed = [
            n for n in names if n in given and (image.wrapper or SEARCH_VARIABLE.fullmatch(n))
        ]
        return cls(
            experiment=experiment,
            image=image,
            cluster=placement.cluster,
            files=snapshot.files_of(experiment.code_layers),
            variables={name: given[name] for name in passed},
            hidden_variables=sorted(set(names) - set(passed)),
            binds=[
                *(bind.destination.rstrip("/") for bind in placement.binds),
                *(dataset.place for dataset in placement.datasets),
            ],
            datasets=placement.datasets,
            has_gpus=placement.resources.gpus_per_node > 0,
            image_option=options.image,
        )

    @property
    def workdir(self) -> str:
        """Where the command starts, from the top of the workspace, which is ''."""
        return "" if self.experiment.workdir == "." else self.experiment.workdir

    @property
    def covered(self) -> list[str]:
        """The workspace's paths at which a dataset shows something else than this machine has."""
        names = (
            (each.place.removeprefix(f"{WORKSPACE}/"), each.uploaded_from or Path(each.path))
            for each in self.datasets
            if each.place.startswith(f"{WORKSPACE}/")
        )
        return [name for name, source in names if source != self.path_of(name)]

    def path_of(self, name: str) -> Path:
        """Say where a file of the workspace is on this machine."""
        for folder, source in self.experiment.packages_beside.items():
            if f"{name}/".startswith(f"{folder}/"):
                return source / name[len(folder) + 1 :]
        return self.experiment.project_root / name
