"""check_gpu.py itself, with a PyTorch that goes wrong."""

import os
import subprocess
import sys

import pytest
from support import CHECKOUT

from ctk.jobs.resources import Resources
from ctk.maintenance.doctor.evidence import Evidence

SCRIPT = CHECKOUT / "src/ctk/maintenance/doctor/scripts/check_gpu.py"
TORCH = """
import ctypes, types
__version__ = device = str

def init():
    {}

cuda = types.SimpleNamespace(init=init)
"""


def run_with(tmp_path, cuda_init):
    (tmp_path / "torch.py").write_text(TORCH.format(cuda_init))
    folders = dict.fromkeys(["PYTHONPATH", "CTK_OUTPUT_DIR", "SLURM_TMPDIR"], str(tmp_path))
    env = os.environ | folders | {"CTK_RUN_ID": "r", "CTK_DATA_DOCTOR": str(tmp_path / "missing")}
    result = subprocess.run(
        [sys.executable, SCRIPT, "2"],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=50,
        check=False,
    )
    assert result.returncode == 1
    return Evidence(None, Resources(), result.stdout)


def test_a_hang_that_holds_the_interpreter_lock_is_ended(tmp_path):
    found = run_with(tmp_path, "ctypes.PyDLL(None).sleep(600)")

    assert [stage.state for stage in found.stages("devices")] == ["hung"]
    assert [stage.state for stage in found.stages("kept file")] == ["done"]


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("staged file", "FileNotFoundError"),
        ("devices", "RuntimeError: the driver is too old"),
        ("kernel", "AttributeError"),
    ],
)
def test_each_stage_reports_its_own_error(tmp_path, name, error):
    (stage,) = run_with(tmp_path, "raise RuntimeError('the driver is too old')").stages(name)

    assert stage.state == "failed" and stage.error.startswith(error)
