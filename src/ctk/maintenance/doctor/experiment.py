"""The doctor's job as an experiment. It is a project of its own, in ctk's state folder.

So none of the user's files go with it, and it is never the latest run of the user's project.
"""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from ctk.clusters.cluster import Cluster
from ctk.common import paths, stored, units
from ctk.common.project import Project
from ctk.jobs import combining, snapshot
from ctk.jobs.experiment import Experiment
from ctk.jobs.options import RunOptions

SECONDS_FOR_A_STAGE = 120
STAGED = hashlib.shake_256(b"ctk doctor").digest(1 << 20)
_SCRIPT = Path(__file__).with_name("scripts") / "check_gpu.py"
_TIME = "10m"
_FROM_THE_PROJECT = ("gpus", "account", "partition", "qos", "force")
# The job asks for whole GPUs, and Slurm gives no part of one beside those.
_PART_OF_A_GPU = re.compile(r"--gres\b.*\b(shard|mps)\b")
# With these, a user points the ranks at the right network. The doctor has to show their effect.
_NETWORK_PREFIXES = ("NCCL_", "TORCH_NCCL_", "GLOO_", "FI_", "UCX_")


def folder() -> Path:
    return paths.state_dir() / "doctor"


def options_for(project: Project, cluster: Cluster) -> RunOptions:
    """Take from the project what decides where its jobs run, and nothing else."""
    theirs = combining.combine(RunOptions(), project, cluster.name)
    network = {
        name: value
        for name, value in theirs.env.items()
        if name.startswith(_NETWORK_PREFIXES) and name not in theirs.secret
    }
    return combining.parse_flags(
        {
            **{name: getattr(theirs, name) for name in _FROM_THE_PROJECT},
            "sbatch": [word for word in theirs.sbatch if not _PART_OF_A_GPU.search(word)],
            "time": max(_TIME, cluster.profile.min_time or _TIME, key=units.parse_seconds),
            "warn": "1m",  # a job that gets a warning runs as an srun step, also on one node
            "stage": {"doctor": f"local:{folder() / 'staged.bin'}"},
            "keep": ["kept.*.txt"],
            # torchrun's launchers meet before the script starts, and would wait for 15 minutes.
            "env": network | {"PET_RDZV_CONF": f"timeout={SECONDS_FOR_A_STAGE}"},
        }
    )


def create(options: RunOptions) -> Experiment:
    root = folder() / "code"
    _write(folder() / "staged.bin", STAGED)
    _write(root / _SCRIPT.name, _SCRIPT.read_bytes())
    return Experiment(
        project_root=root,
        workdir=".",
        config={},
        flags=combining.to_record(options),
        command=["python", _SCRIPT.name, str(SECONDS_FOR_A_STAGE)],
        name="doctor",
        code_layers=snapshot.take(root),
    )


def _write(path: Path, content: bytes) -> None:
    """A file that is left as it is need not be uploaded again."""
    if not path.exists() or path.read_bytes() != content:
        stored.write_atomically(path, content)
