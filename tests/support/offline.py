"""For unit tests: an empty project and empty settings, with no cluster behind any profile."""

import re
import subprocess
import sys
import time

import pytest

from ctk.clusters import slurm
from ctk.clusters.cluster import Cluster
from ctk.clusters.probe import Facts


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    root.mkdir()
    (root / "train.py").write_text("import torch\ntorch.distributed.init_process_group()\n")
    monkeypatch.chdir(root)
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "ctk"))
    monkeypatch.setenv("CTK_TORCH_INDEX", "none")
    for name in ("CLUSTER", "ACCOUNT", "PARTITION", "QOS"):
        monkeypatch.delenv(f"CTK_{name}", raising=False)
    return root


def save_facts(name, sinfo=()):
    """As if a probe of the cluster had found these lines of sinfo."""
    cluster = Cluster(name)
    cluster.facts = Facts(
        probed_at=time.time(),
        probed_with=[],
        root="/scratch/ctk",
        home="/home/me",
        arch="x86_64",
        glibc=None,
        slurm="24.11.5",
        runtime="apptainer 1.4.5",
        runtime_path="/usr/bin/apptainer",
        module=None,
        max_array_size=None,
        node_groups=slurm.parse_node_groups(sinfo),
    )
    cluster.save_facts()


def directives(script):
    """The #SBATCH lines of a script, by option."""
    return dict(re.findall(r"^#SBATCH ([^=\n]+)=?(.*)$", script, re.MULTILINE))


def ctk_command(*words):
    command = [sys.executable, "-m", "ctk", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in result.stderr, result.stderr
    return result
