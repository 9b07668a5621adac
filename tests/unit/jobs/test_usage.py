"""Which GPUs are a job's, and what is noted of them. nvidia-smi is a stand-in function."""

import subprocess
from pathlib import Path

import pytest

from ctk.jobs import script
from ctk.runs.state import samples

pytestmark = pytest.mark.linux

LIBRARY = Path(script.__file__).with_name("lib")
NODE = ["GPU-aa, 100, 30000, 40960", "GPU-bb, 60, 9, 40960", "GPU-cc, 0, 0, 40960"]
MIG = ["GPU-aa, [N/A], [Insufficient Permissions], [N/A]"]
SAMPLE = "sleep 0.02; measure_usage"


@pytest.fixture
def bash(tmp_path):
    def run(rows, code):
        (tmp_path / "rows").write_text("".join(f"{row}\n" for row in rows))
        text = f"""
            source {LIBRARY}/usage.sh
            shopt -s nullglob
            unset CUDA_VISIBLE_DEVICES SLURM_LOCALID
            scheduler=slurm gpus_per_node=2 attempt_dir=$PWD node_name=n1 env_prefix=APPTAINERENV_
            nvidia-smi() {{ cat rows; }}
            {code}
        """
        done = subprocess.run(["bash", "-c", text], cwd=tmp_path, capture_output=True, check=True)
        assert not done.stderr

    return run


def latest(folder):
    return samples.parse((folder / "live.0.n1").read_text().partition("\n")[0])


@pytest.mark.parametrize(
    ("rows", "setting", "ids", "average"),
    [
        (NODE, "CUDA_VISIBLE_DEVICES=2,1", ["GPU-cc", "GPU-bb"], 30),
        (NODE, "CUDA_VISIBLE_DEVICES=GPU-b,GPU-aa", ["GPU-bb", "GPU-aa"], 80),
        (NODE[1:], "CUDA_VISIBLE_DEVICES=0,1", ["GPU-bb", "GPU-cc"], 30),
        (NODE[1:], "CUDA_VISIBLE_DEVICES=1,2", ["GPU-bb", "GPU-cc"], 30),
        (["WARNING: infoROM is corrupted", *NODE], "CUDA_VISIBLE_DEVICES=1", ["GPU-bb"], 60),
        (NODE, "", ["GPU-aa", "GPU-bb"], 80),
        (NODE, "CUDA_VISIBLE_DEVICES=", [], 0),
        (NODE, "CUDA_VISIBLE_DEVICES=NoDevFiles", [], 0),
        (NODE, "CUDA_VISIBLE_DEVICES=MIG-1,MIG-GPU-aa/1/0", ["MIG-1", "MIG-GPU-aa/1/0"], 0),
        (NODE, "scheduler=local APPTAINERENV_CUDA_VISIBLE_DEVICES=2,1,0", ["GPU-cc", "GPU-bb"], 30),
        (NODE, "nvidia-smi() { echo 'It failed, sorry'; return 9; }", [], 0),
    ],
)
def test_only_the_jobs_gpus_count(bash, tmp_path, rows, setting, ids, average):
    bash(rows, f"{setting}\nmeasure_usage; {SAMPLE}")

    assert [gpu.id for gpu in latest(tmp_path).gpus] == ids
    assert int((tmp_path / "use.0.n1").read_text().split()[2]) == average


@pytest.mark.parametrize("visible", ["0", "MIG-1"])
def test_a_gpu_with_no_figures_is_never_idle(bash, tmp_path, visible):
    bash(MIG, f"CUDA_VISIBLE_DEVICES={visible}; measure_usage; {SAMPLE}; {SAMPLE}")

    (gpu,) = latest(tmp_path).gpus
    assert gpu == samples.GpuSample(gpu.id, None, None, None, None)


def test_idle_time_counts_from_a_gpus_last_work(bash, tmp_path):
    ago = "for id in GPU-bb GPU-cc; do gpu_busy_at[$id]=$((${gpu_busy_at[$id]} - 9000)); done"
    bash(NODE, f"CUDA_VISIBLE_DEVICES=1,2; measure_usage; {SAMPLE}; {ago}; {SAMPLE}")

    busy, idle = latest(tmp_path).gpus
    assert busy == samples.GpuSample("GPU-bb", 60, 9, 40960, 0) and idle.idle_seconds >= 90


def test_the_average_weighs_a_sample_by_the_time_that_it_covers(bash, tmp_path):
    idle = f"CUDA_VISIBLE_DEVICES=2; measure_usage; {SAMPLE}; {SAMPLE}; {SAMPLE}"
    bash(NODE, f"{idle}; CUDA_VISIBLE_DEVICES=0 last_uptime=$((last_uptime - 60000)); {SAMPLE}")

    assert int((tmp_path / "use.0.n1").read_text().split()[2]) > 90


@pytest.mark.parametrize(("visible", "names"), [("1", ["B"]), ("MIG-1", ["A", "B"])])
def test_the_noted_gpus_are_the_jobs(bash, tmp_path, visible, names):
    bash(["GPU-a, 580.1, A", "GPU-b, 580.1, B"], f"CUDA_VISIBLE_DEVICES={visible}; check_driver")

    assert (tmp_path / "gpus.n1").read_text().splitlines() == [f"580.1, {name}" for name in names]
