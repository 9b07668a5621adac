"""A held allocation, and the part of it that a run gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ctk.common import units
from ctk.common.errors import UsageError
from ctk.jobs.earlier_runs import Source
from ctk.jobs.folder import RunFolder
from ctk.jobs.locations import RunOutputs, Writable
from ctk.jobs.options import RunOptions, flag_of
from ctk.jobs.resources import GpuRequest, Resources, parse_gpus

# The flags of `ctk alloc` that its runs get too.
_INHERITED = ("image", "data", "stage", "bind", "keep", "model", "env", "env_file", "secret")
# These choose a part of the allocation. Only flags do: ctk.toml has shaped the allocation itself.
_PART = ("gpus", "nodes", "cpus", "time")
# These need a Slurm job of the run's own.
_OF_SLURM = ("mem", "account", "partition", "qos", "sbatch", "mail", "requeue")
_OF_A_JOB = (*_OF_SLURM, "after", "smoke", "pack")


@dataclass(frozen=True)
class Held:
    folder: RunFolder
    cluster: str
    resources: Resources
    flags: RunOptions
    library: str = ""  # the fingerprint of its lib/
    sources: Mapping[str, Source] = field(default_factory=dict)  # what each run:RUN meant

    @property
    def inherited_flags(self) -> RunOptions:
        names = self.flags.model_fields_set.intersection(_INHERITED)
        flags = {name: getattr(self.flags, name) for name in names}
        for name in names & {"data", "stage"}:
            flags[name] = {key: self._by_id(given) for key, given in flags[name].items()}
        return RunOptions.model_construct(**flags)

    def _by_id(self, given: Any) -> Any:
        """A run's name may mean a later run by now."""
        if isinstance(given, Writable):
            return Writable(self._by_id(given.location))
        if isinstance(given, RunOutputs):
            return replace(given, run=self.sources[given.run].id)
        return given

    def check(self, flags: RunOptions) -> None:
        """Refuse the flags that have no meaning inside an allocation."""
        if flags.cluster not in (None, self.cluster):
            cause = f"allocation {self.folder.run_id} is on {self.cluster}, not on {flags.cluster}."
            raise UsageError(cause, "Leave out --cluster.")
        for name in flags.model_fields_set.intersection(_OF_A_JOB):
            raise UsageError(
                f"{flag_of(name)} needs a Slurm job of the run's own, so it cannot go with --in.",
                "Leave out one of them.",
            )

    def overrule(self, options: RunOptions, flags: RunOptions) -> RunOptions:
        """Take out what ctk.toml says about a job of the run's own."""
        return options.model_copy(update={name: getattr(flags, name) for name in _PART + _OF_A_JOB})

    def part_for(self, options: RunOptions) -> Resources:
        """All of the allocation, or as much as the options ask for."""
        whole = self.resources
        if options.gpus is None:
            nodes, gpus = options.nodes or whole.nodes, whole.gpus_per_node
        else:
            nodes, gpus = self._split(parse_gpus(options.gpus), options.nodes)
        all_cpus = whole.cpus_per_node or 1
        share = gpus / whole.gpus_per_node if gpus else 1
        seconds = options.time and units.parse_seconds(options.time)
        if nodes > whole.nodes:
            raise self._too_much(f"--nodes {nodes}")
        if (options.cpus or 0) > all_cpus:
            raise self._too_much(f"--cpus {options.cpus}")
        if seconds and seconds > (whole.seconds or seconds):
            raise self._too_much(f"--time {options.time}")
        procs = options.procs or gpus or 1
        return whole.model_copy(
            update={
                "nodes": nodes,
                "gpus_per_node": gpus,
                "gpu_type": whole.gpu_type if gpus else None,
                "procs_per_node": procs,
                "cpus_per_node": options.cpus or max(int(all_cpus * share), procs),
                "megabytes_per_node": int((whole.megabytes_per_node or 0) * share) or None,
                "seconds": seconds or whole.seconds,
            }
        )

    def check_own_choice(self, part: Resources) -> None:
        """For code that names its GPUs by itself, which knows nothing of the other runs."""
        if 0 < part.gpus_per_node < self.resources.gpus_per_node:
            raise UsageError(
                "the code or --env sets CUDA_VISIBLE_DEVICES, so it could take the GPU of another "
                f"run in allocation {self.folder.run_id}.",
                "Remove that setting, or leave out --gpus to take all of them, or pass --force.",
            )

    def _split(self, wanted: GpuRequest, nodes: int | None) -> tuple[int, int]:
        """Return the nodes and the GPUs on each: the fewest nodes that split them evenly."""
        whole = self.resources
        if wanted.type and wanted.type.lower() not in (whole.gpu_type or wanted.type).lower():
            raise self._too_much(f"--gpus {wanted.type}:{wanted.total}")
        for count in [nodes] if nodes else range(1, whole.nodes + 1):
            each, rest = divmod(wanted.total, count)
            if not rest and each <= whole.gpus_per_node:
                return count, each
        raise self._too_much(f"--gpus {wanted.total}" + (f" on {nodes} node(s)" if nodes else ""))

    def _too_much(self, wish: str) -> UsageError:
        return UsageError(
            f"{wish} does not fit allocation {self.folder.run_id}, which has {self.resources}.",
            "Ask for less, or leave out --in.",
        )
