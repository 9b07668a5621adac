"""Short trials that each hold a GPU and mostly wait: packed, against one job for each."""

from support import wait_until

from benchmarks.bench import ADDED, Bench
from benchmarks.with_ctk import ctk_project

PACK = 8
TRIAL = """\
import os, sys, time
int(os.environ["CUDA_VISIBLE_DEVICES"])  # fails unless the trial has exactly one GPU
time.sleep(float(sys.argv[1]))
"""


def measure(bench: Bench) -> None:
    if not bench.wants("pack"):
        return
    with ctk_project(bench, "pack", [ADDED]):
        bench.laptop.write("trial.py", TRIAL)
        # This builds, ships and checks the image, so that neither side has to.
        bench.laptop.ctk("run", "--follow", "--gpus", "1", "trial.py", "0")
        _time_sweep(bench, "packed", PACK)
        _time_sweep(bench, "unpacked", 1)


def _time_sweep(bench: Bench, side: str, pack: int) -> None:
    """From `ctk run` until Slurm's queue has no job of the sweep."""
    trials, seconds = bench.workload.trials, bench.workload.trial_seconds
    options = ("--gpus", "1", "--array", f"1-{trials}", "--pack", str(pack))
    with bench.timing(f"{side}.trials"):
        run = bench.laptop.json("run", *options, "trial.py", str(seconds))
        squeue = ("squeue", "--noheader", "--array", f"--jobs={run['job_id']}")
        jobs = bench.cluster.slurm(*squeue, "--states=all").splitlines()
        wait_until(lambda: not bench.cluster.slurm(*squeue), timeout=3600, interval=0.5)
    bench.figures.add(f"{side}.allocations", len(jobs))
    states = [task["state"] for task in bench.laptop.json("status", run["id"])["tasks"]]
    if states != ["completed"] * trials:
        raise RuntimeError(f"not all {side} trials completed: {states}")
