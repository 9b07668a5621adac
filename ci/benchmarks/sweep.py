"""From a job's start to the user's first line in a sweep, against a hand-written array job."""

import re
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

from support import wait_until
from support.host import Host

from benchmarks.bench import FIRST_LINE, LINKS, Bench
from benchmarks.with_ctk import image_on_cluster

TASKS = 16
ROUNDS = 2  # each gives the mean of its tasks
# The tasks stay until they are cancelled, so that all their files can be counted at once.
SCRIPT = f"import time\nprint({FIRST_LINE!r}, time.time(), flush=True)\ntime.sleep(600)\n"
JOB = """\
#!/bin/bash
#SBATCH --array=1-{tasks} --output=log-%a.txt
module load apptainer
apptainer exec --bind {remote} {image} python {script} --seed "$SLURM_ARRAY_TASK_ID"
"""
NODE_DISKS = ("/localscratch", "/tmp", "/var/tmp", "/dev/shm")


def measure(bench: Bench, remote: Path) -> None:
    if not bench.wants("sweep"):
        return
    login, image = bench.cluster.login, image_on_cluster(bench)
    bench.laptop.write("task.py", SCRIPT)
    script = login.write(remote / "task.py", SCRIPT)
    job = JOB.format(tasks=TASKS, remote=remote, image=image, script=script)

    def with_ctk() -> Path:
        seeds = ",".join(map(str, range(TASKS)))
        return Path(bench.laptop.json("run", "--sweep", f"seed={seeds}", "task.py")["folder"])

    def by_hand() -> Path:
        folder = Path(login.run(["mktemp", "-d", "-p", remote]).stdout.strip())
        login.write(folder / "job.sh", job)
        bench.laptop.run([*bench.shared_ssh, f"cd {folder} && bash -lc 'sbatch job.sh'"])
        return folder

    image_bytes = login.path(image).stat().st_size
    for link in LINKS:
        with bench.slow_link(link):
            for _ in range(ROUNDS):
                for side, submit in (("ctk", with_ctk), ("array", by_hand)):
                    bench.figures.add(f"{side}.sweep{link}", _mean_seconds(bench, submit))
                    for node in bench.cluster.nodes:
                        bench.figures.add(f"{side}.most_copies", _copies(node, image_bytes))
                    bench.cluster.cancel_jobs()


def _mean_seconds(bench: Bench, submit: Callable[[], Path]) -> float:
    """A task starts when Slurm's prolog makes its folder on the node, just before its script."""
    wait_until(lambda: not bench.cluster.slurm("squeue", "--noheader", "--states=R,CG"))
    earlier = _job_folders(bench)
    folder = bench.cluster.login.path(submit())
    wait_until(lambda: len(_printed_times(folder)) == TASKS, interval=0.5)
    folders = _job_folders(bench) - earlier
    births = subprocess.check_output(["stat", "--format=%.9W", *folders], text=True)
    starts = [float(birth) for birth in births.split()]
    assert len(starts) == TASKS and all(starts), f"the tasks' folders were made at {starts}"
    return statistics.mean(_printed_times(folder)) - statistics.mean(starts)


def _job_folders(bench: Bench) -> set[Path]:
    return {path for node in bench.cluster.nodes for path in node.path("/localscratch").iterdir()}


def _printed_times(folder: Path) -> list[float]:
    logs = "".join(log.read_text() for log in folder.rglob("log*.txt"))
    return [float(time) for time in re.findall(rf"{FIRST_LINE} (\S+)\n", logs)]


def _copies(node: Host, image_bytes: int) -> int:
    """Count the files of the image's size on the node's own disks, and the unpacked images."""
    is_image = ["(", "-size", f"{image_bytes}c", "-o", "-name", ".singularity.d", ")"]
    found = node.run(["find", *NODE_DISKS, "-xdev", *is_image, "-printf", r"%D:%i\n"], root=True)
    return len(set(found.stdout.split()))
