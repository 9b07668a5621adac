"""How ctk's time, memory and disk grow with a sweep, a progress bar and the files of a request."""

import subprocess
from pathlib import Path

from support import bed, slurm
from support.host import wait_until

from benchmarks.bench import Bench
from benchmarks.with_ctk import ctk_project, run_watched

REPEATS = 3
SIZES = {"tenth": 10, "whole": 1}  # by what each divides the workload
PROGRESS_BAR = """\
import os, sys
if os.environ.get("SLURM_ARRAY_TASK_ID", "0") == "0":
    for step in range(int(sys.argv[1]) // 100):
        sys.stdout.write(f"\\r{step:9} {'#' * 89}")
"""


def measure(bench: Bench) -> None:
    if not bench.wants("growth"):
        return
    workload = bench.workload
    limits = {"MaxArraySize": workload.tasks + 1, "MaxJobCount": 10 * workload.tasks}
    with (
        bed.turn("cluster", exclusive=True),
        slurm.configured(bench.cluster, MinJobAge=2, **limits),
        ctk_project(bench, "growth"),
    ):
        bench.laptop.write("bar.py", PROGRESS_BAR)
        bench.laptop.ctk("run", "--follow", "train.py")
        for size, divisor in SIZES.items():
            _measure_progress_bar(bench, size, workload.progress_bar_bytes // divisor)
            _measure_wide_files(
                bench, size, workload.spaces // divisor, workload.columns // divisor
            )
        for size, divisor in SIZES.items():
            _measure_sweep(bench, size, workload.tasks // divisor)
        # Slurm counts cancelled tasks until it forgets them, and its usual limit would refuse jobs.
        bench.cluster.cancel_jobs()
        wait_until(lambda: not bench.cluster.slurm("squeue", "--noheader", "--states=all"))


def _measure_progress_bar(bench: Bench, size: str, byte_count: int) -> None:
    single, array = (
        bench.laptop.json("run", *options, "bar.py", byte_count)
        for options in ([], ["--array", "0-1"])
    )
    for run in (single, array):
        bench.laptop.ctk("wait", run["id"])
    log = bench.laptop.path(bench.laptop.folder / "log.txt")
    for name, words in {
        "attempt_log": ("--attempt", "1", single["id"]),
        "array_log": (array["id"],),
    }.items():
        for _ in range(REPEATS):
            with log.open("wb") as file:
                _time(bench, f"{size}.{name}", "logs", *words, stdout=file.fileno())
        assert log.stat().st_size > byte_count, "ctk did not show the whole log"


def _measure_wide_files(bench: Bench, size: str, spaces: int, columns: int) -> None:
    names = ",".join(f"c{index}" for index in range(columns))
    files = {
        "env_value": ("--env-file", f"TEXT=a{' ' * spaces}b\n"),
        "wide_csv": ("--sweep-file", f"{names}\n{','.join('1' * columns)}\n"),
    }
    for name, (option, text) in files.items():
        path = bench.laptop.write(bench.laptop.folder / name, text)
        for _ in range(REPEATS):
            _time(bench, f"{size}.{name}", "run", "--dry-run", option, path, "train.py")


def _measure_sweep(bench: Bench, size: str, tasks: int) -> None:
    rows = (f"{index},0.{index},resnet{index},{index % 7}\n" for index in range(tasks))
    file = bench.laptop.write(bench.laptop.folder / "sweep.csv", f"a,b,c,d\n{''.join(rows)}")
    for _ in range(REPEATS):
        bench.cluster.cancel_jobs()
        _time(
            bench,
            f"{size}.submit_sweep",
            "run",
            "--sbatch=--hold",
            "--sweep-file",
            file,
            "train.py",
        )
    run = bench.laptop.json("status")
    assert [task["state"] for task in run["tasks"]] == ["pending"] * tasks
    for _ in range(REPEATS):
        _time(bench, f"{size}.sweep_status", "status", run["id"])

    # Every task leaves the same files, so one that runs stands for all.
    folder = bench.cluster.login.path(run["folder"])
    held, notes = _bytes_in(folder), folder / "tasks/0/attempts/1/job"
    bench.cluster.slurm("scontrol", "release", f"{run['job_id']}_0")
    wait_until(lambda: notes.exists() and "ended" in notes.read_text())
    bench.figures.add(f"{size}.held_sweep_bytes", held)
    bench.figures.add(f"{size}.ended_sweep_bytes", held + tasks * (_bytes_in(folder) - held))


def _time(bench: Bench, figure: str, *words: object, stdout: int = subprocess.DEVNULL) -> None:
    with bench.timing(figure):
        run_watched(bench, f"{figure}_peak_bytes", *words, stdout=stdout)


def _bytes_in(folder: Path) -> int:
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])
