"""Staging many small files on a node's disk, against the plain tar -x and cp -r."""

import io
import os
import random
import re
import subprocess
import tarfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from support import wait_until

from benchmarks.bench import Bench
from benchmarks.with_ctk import ctk_project

ROUNDS = 3
FILE_BYTES = 4000
PRINT_TIME = ("date", "+%s.%N")
Job = Callable[[], "subprocess.Popen[str]"]


def measure(bench: Bench) -> None:
    if not bench.wants("stage"):
        return
    with ctk_project(bench, "stage") as remote:
        tar, folder = make_dataset(bench, remote, bench.workload.dataset_files)
        bench.laptop.ctk("ship")
        node = f"--nodelist={bench.cluster.nodes[0].name}"

        def with_ctk(*options: str) -> "subprocess.Popen[str]":
            return bench.laptop.start(
                "run", "--follow", f"--sbatch={node}", *options, "--", *PRINT_TIME
            )

        def by_hand(command: str) -> "subprocess.Popen[str]":
            task = f"cd $SLURM_TMPDIR && {command} && {' '.join(PRINT_TIME)}"
            return bench.cluster.login.spawn(["/opt/slurm/bin/srun", node, "sh", "-c", task])

        jobs: dict[str, Job] = {
            "ctk.unstaged": with_ctk,
            "ctk.stage_tar": partial(with_ctk, "--stage", f"data={tar}"),
            "hand.stage_tar": partial(by_hand, f"tar -xf {tar}"),
            "ctk.stage_folder": partial(with_ctk, "--stage", f"data={folder}"),
            "hand.stage_folder": partial(by_hand, f"cp -r {folder} ."),
        }
        for _ in range(ROUNDS):
            for name, job in jobs.items():
                bench.figures.add(name, _seconds_on_the_node(bench, job))


def make_dataset(bench: Bench, remote: Path, files: int) -> tuple[Path, Path]:
    login, tar, content = bench.cluster.login, remote / "dataset.tar", random.Random(0)
    with tarfile.open(login.path(tar), "w", format=tarfile.GNU_FORMAT) as archive:
        for index in range(files):
            member = tarfile.TarInfo(f"dataset/class{index // 1000}/sample{index}.jpg")
            member.size = FILE_BYTES
            archive.addfile(member, io.BytesIO(content.randbytes(FILE_BYTES)))
    login.run(["tar", "-xf", tar], cwd=remote)
    return tar, remote / "dataset"


def _seconds_on_the_node(bench: Bench, job: Job) -> float:
    """From when Slurm gives the job its folder until the job's command prints the time."""
    disk = bench.cluster.nodes[0].path("/localscratch")
    os.sync()
    earlier = set(disk.iterdir())
    process = job()
    wait_until(lambda: set(disk.iterdir()) - earlier or process.poll() is not None, interval=0.005)
    start, folders = time.time(), set(disk.iterdir()) - earlier
    output, errors = process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"the job failed:\n{output}{errors}")
    wait_until(lambda: not any(folder.exists() for folder in folders))
    (printed,) = re.findall(r"^\d{10}\.\d{9}$", output, re.MULTILINE)
    return float(printed) - start
