"""What every side starts from: the test bed, one base image, one folder of wheels, one project."""

import compileall
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from support import CHECKOUT, VENV, Cluster, Laptop, bed
from support.layout import LOGIN_ADDRESS, SOFTWARE
from support.network import Link

from benchmarks import latency
from benchmarks.figures import Figures

LINK_MBIT = 100
REPEATS = 7  # of whatever takes a few seconds or less
PYTHON = "3.11"  # Debian 12's
FIRST_LINE = "the job has started"
# These packages are small, and needed by nothing else in the image.
ADDED = "einops"
CHANGES = (
    *("tabulate", "termcolor", "colorama", "humanize", "idna", "iniconfig"),
    *("toolz", "tqdm", "cachetools", "decorator", "tomli-w"),
)
# What a figure's name gets for each kind of link.
PROMPT, DELAYED = LINKS = ("", "_delayed")


@dataclass(frozen=True)
class Workload:
    packages: tuple[str, ...]
    module: str  # whose import is timed
    tenth: tuple[str, ...]  # the packages of an image about a tenth the size
    project_files: int
    run_records: int
    dataset_files: int
    tasks: int
    progress_bar_bytes: int
    spaces: int  # in one value of an env file
    columns: int  # of a sweep file
    trials: int  # of the sweep that is packed
    trial_seconds: int


FULL = Workload(
    packages=("torch==2.14.1", "numpy"),
    module="torch",
    tenth=("jaxlib", "pandas", "pyarrow"),
    project_files=50_000,
    run_records=5_000,
    dataset_files=100_000,
    tasks=10_000,
    progress_bar_bytes=200_000_000,
    spaces=50_000,
    columns=30_000,
    trials=64,
    trial_seconds=30,
)
SMALL = Workload(
    packages=("scipy",),
    module="scipy.stats",
    tenth=("six",),
    project_files=1_000,
    run_records=200,
    dataset_files=2_000,
    tasks=200,
    progress_bar_bytes=2_000_000,
    spaces=500,
    columns=300,
    trials=16,
    trial_seconds=3,
)


@dataclass
class Bench:
    laptop: Laptop
    cluster: Cluster
    workload: Workload
    cases: Collection[str]
    figures: Figures

    def wants(self, *cases: str) -> bool:
        return any(case in self.cases for case in cases)

    @cached_property
    def wheels(self) -> Path:
        folder = SOFTWARE / "benchmark-wheels"  # kept for the next run
        download = [VENV / "bin/pip", "download", "--quiet", "--dest", folder]
        target = ["--only-binary", ":all:", "--python-version", PYTHON]
        packages = ["pip", *self.workload.packages, *self.workload.tenth, ADDED, *CHANGES]
        subprocess.run([*download, *target, *packages], check=True)
        return folder

    @cached_property
    def base_tar(self) -> Path:
        """Debian with Python and pip."""
        tar = SOFTWARE / "debian-bookworm-python.tar"
        if not tar.exists():
            partial = tar.with_suffix(".partial")
            options = ["--quiet", "--variant=apt", "--format=tar", "--include=python3-venv"]
            bootstrap = ["unshare", "--mount", "mmdebstrap", *options, "bookworm", partial]
            subprocess.run(bootstrap, check=True)
            partial.rename(tar)
        return tar

    @cached_property
    def base(self) -> Path:
        self.laptop.sh(
            f"mkdir base && tar -xf {self.base_tar} -C base --exclude ./dev/'*' && "
            "apptainer build --mksquashfs-args '-comp lz4' base.sif base && rm -rf base",
            cwd=self.laptop.folder,
        )
        return self.laptop.folder / "base.sif"

    @contextmanager
    def side(self, name: str) -> Iterator[Path]:
        """Work in a fresh project, and yield a folder on the cluster. Both are removed after."""
        home, remote = self.laptop.folder / name, self.cluster.scratch / name
        self.laptop.cwd = home / "project"
        self.laptop.write("train.py", f"print({FIRST_LINE!r}, flush=True)\n")
        for index in range(50):
            self.laptop.write(f"model/layer{index}.py", f"WIDTH = {index}\n" * 200)
        self.cluster.login.run(["mkdir", remote])
        try:
            yield remote
        finally:
            self.laptop.cwd = self.laptop.project
            shutil.rmtree(home, ignore_errors=True)
            shutil.rmtree(self.cluster.login.path(remote), ignore_errors=True)

    def edit_code(self, name: str = "train.py") -> None:
        with (self.laptop.cwd / name).open("a") as script:
            script.write("# another edit\n")

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Time a long step, after the disk has caught up with the one before."""
        os.sync()
        with self.figures.timing(name):
            yield

    def repeat(self, name: str, action: Callable[[], object]) -> None:
        """Time a short step several times, after one run to warm up."""
        os.sync()
        action()
        for _ in range(REPEATS):
            with self.figures.timing(name):
                action()

    @contextmanager
    def slow_link(self, kind: str = PROMPT) -> Iterator[Link]:
        with ExitStack() as stack:
            stack.enter_context(bed.turn("cluster", exclusive=True))
            link = Link(self.cluster)
            if kind == DELAYED:
                stack.enter_context(latency.delayed(self.cluster, mbit=LINK_MBIT))
                with self.figures.timing("link.round_trip"):
                    socket.create_connection((LOGIN_ADDRESS, 22)).close()
            else:
                stack.enter_context(link.limited(mbit=LINK_MBIT))
            os.sync()
            yield link

    @property
    def shared_ssh(self) -> list[str]:
        """The start of an `ssh` command whose connection stays open for the next."""
        socket_path = str(self.laptop.runtime_dir / "shared")
        options = ["-o", "ControlMaster=auto", "-o", "ControlPersist=600", "-S", socket_path]
        return ["ssh", *options, "testcluster"]

    def time_job(self, name: str, *command: object) -> None:
        """Time a command to the job's first line, as `name`, and to its exit, as `name`_exit."""
        start = time.perf_counter()
        process = self.laptop.spawn(command)
        self.read_first_line(process)
        first_line = time.perf_counter()
        _, errors = process.communicate()
        end = time.perf_counter()
        if process.returncode != 0:
            raise RuntimeError(f"the job failed:\n{errors}")
        self.figures.add(name, first_line - start)
        self.figures.add(f"{name}_exit", end - start)

    def time_import(self, side: str, image: Path, python: str) -> None:
        command = ["apptainer", "exec", image, python, "-c", f"import {self.workload.module}"]
        self.repeat(f"{side}.import", lambda: self.laptop.run(command))

    def read_first_line(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout and process.stderr
        if not any(FIRST_LINE in line for line in process.stdout):
            raise RuntimeError(f"the job printed nothing:\n{process.stderr.read()}")


@contextmanager
def open_bench(workload: Workload, cases: Sequence[str]) -> Iterator[Bench]:
    compileall.compile_dir(CHECKOUT / "src", quiet=2)  # as pip does when it installs ctk
    with ExitStack() as stack:
        stack.enter_context(bed.running())
        bed.control("site", "first")
        laptop = stack.enter_context(closing(Laptop()))
        cluster = stack.enter_context(closing(Cluster()))
        bench = Bench(laptop, cluster, workload, cases, Figures())
        # Every side has the same Apptainer, and no source of packages but the folder of wheels.
        laptop.env |= {
            "PATH": f"{laptop.env['PATH']}:{SOFTWARE}/apptainer/usual/bin",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(bench.wheels),
        }
        # The laptop reports more processors than it has, which would skew every side.
        stack.enter_context(bed.turn("laptop", exclusive=True))
        preload = laptop.path("/etc/ld.so.preload")
        stack.callback(preload.write_text, preload.read_text())
        preload.write_text("")
        yield bench
