"""What every side starts from: the test bed, one base image, one folder of wheels, one project."""

import compileall
import os
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from support import CHECKOUT, VENV, Cluster, Laptop, bed
from support.layout import SOFTWARE
from support.network import Link

from benchmarks.figures import Figures

LINK_MBIT = 100
REPEATS = 7  # of whatever takes a few seconds or less
PYTHON = "3.11"  # Debian 12's
FIRST_LINE = "the job has started"
# Small, and needed by nothing else in the image: one for each time that a package is added.
ADDED = ("einops", "tabulate")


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
        folder = self.laptop.folder / "wheels"
        download = [VENV / "bin/pip", "download", "--quiet", "--dest", folder]
        target = ["--only-binary", ":all:", "--python-version", PYTHON]
        packages = ["pip", *self.workload.packages, *self.workload.tenth, *ADDED]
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

    def edit_code(self) -> None:
        with (self.laptop.cwd / "train.py").open("a") as script:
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
    def slow_link(self) -> Iterator[Link]:
        with (
            bed.turn("cluster", exclusive=True),
            (link := Link(self.cluster)).limited(mbit=LINK_MBIT),
        ):
            yield link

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
