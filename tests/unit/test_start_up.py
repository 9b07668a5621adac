"""Imports are most of the time that `ctk run` spends on the laptop after an edit."""

import subprocess
import sys

ONLY_WHEN_NEEDED = {
    *("docker", "psutil", "rattler", "requests", "rich", "spython", "tomlkit", "yaml"),
    "ctk.builds.cluster_tools",
    "ctk.images.recipes.builder",
    "ctk.images.registry",
    "ctk.images.requirements.conda.environments",
    "ctk.images.requirements.conda.pixi",
    "ctk.images.requirements.pins",
}


def test_a_run_starts_without_what_only_some_runs_need():
    code = "import sys, ctk.cli.app, ctk.cli.launch, ctk.runs.launch; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "ctk.images.recipes.plan" in imported
    assert ONLY_WHEN_NEEDED.intersection(imported) == set()
