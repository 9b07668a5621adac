"""The edit-build-ship-run loop with ctk, and its floor."""

import json
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from support.ssh import Meter

from benchmarks.bench import ADDED, Bench


@contextmanager
def ctk_project(bench: Bench, name: str, packages: Sequence[str] = ()) -> Iterator[Path]:
    """A project with an empty store and an empty folder on the cluster, which is yielded."""
    laptop = bench.laptop
    with bench.side(name) as remote:
        laptop.env["CTK_HOME"] = str(laptop.cwd.parent / "ctk")
        write_recipe(bench, packages)
        profile = ["--host", "testcluster", "--root", remote, "--default"]
        laptop.ctk("cluster", "add", "test", *profile)
        try:
            yield remote
        finally:
            bench.cluster.cancel_jobs()
            del laptop.env["CTK_HOME"]


def write_recipe(bench: Bench, packages: Sequence[str]) -> None:
    recipe = f'base = "{bench.base}"\npip = {json.dumps(list(packages))}\n'
    bench.laptop.write("ctk.toml", f"[image]\n{recipe}")


def submit_held(bench: Bench, *options: str) -> Any:
    """Queue a job that never starts, and so takes no processor from what is being timed."""
    return bench.laptop.json("run", "--sbatch=--hold", *options, "train.py")


def image_on_cluster(bench: Bench) -> Path:
    return Path(bench.laptop.json("ship")["remote_path"])


def measure(bench: Bench, more: Sequence[Callable[[Bench, Path], None]]) -> None:
    """`more` are steps that go on in the same project, to spare another first build."""
    own_cases = ("build", "rebuild", "ship", "noop", "edit", "import", "memory")
    if not bench.wants(*own_cases, "loop", "disk", "alloc", "sweep"):
        return
    with ctk_project(bench, "ctk", bench.workload.packages) as remote:
        with bench.timing("ctk.build"):
            image = _watched_json(bench, "ctk.peak_bytes", "build")
        bench.figures.add("ctk.image_bytes", image["size"])
        if bench.wants("import"):
            bench.time_import("ctk", Path(image["path"]), "python")
        if bench.wants("noop"):
            _measure_doing_nothing(bench, Path(image["path"]))
        if bench.wants("ship", "edit", "memory"):
            _watched_json(bench, "ctk.peak_bytes", "ship")
        if bench.wants("rebuild", "ship"):
            _measure_adding_a_package(bench)
        if bench.wants("edit"):
            _measure_editing_code(bench)
        for step in more:
            step(bench, remote)
    if bench.wants("memory"):
        with ctk_project(bench, "tenth", bench.workload.tenth):
            image = _watched_json(bench, "tenth.peak_bytes", "build")
            _watched_json(bench, "tenth.peak_bytes", "ship")
            bench.figures.add("tenth.image_bytes", image["size"])


def _measure_doing_nothing(bench: Bench, image: Path) -> None:
    bench.repeat("ctk.noop", lambda: bench.laptop.ctk("build"))
    bench.repeat("ctk.help", lambda: bench.laptop.ctk("--help"))
    bench.repeat("apptainer.true", lambda: bench.laptop.run(["apptainer", "exec", image, "true"]))


def _measure_adding_a_package(bench: Bench) -> None:
    write_recipe(bench, [*bench.workload.packages, ADDED])
    with bench.timing("ctk.rebuild"):
        _watched_json(bench, "ctk.peak_bytes", "build")
    if not bench.wants("ship"):
        return
    with bench.slow_link() as link:
        before = link.bytes_sent + link.bytes_received
        with bench.timing("ctk.ship"):
            _watched_json(bench, "ctk.peak_bytes", "ship")
        bench.figures.add("ctk.ship_bytes", link.bytes_sent + link.bytes_received - before)
        _measure_the_floor(bench)


def _measure_the_floor(bench: Bench) -> None:
    """The added wheel alone: hashed, sent over an open connection, and hashed again."""
    wheel = next(bench.wheels.glob(f"{ADDED}-*.whl"))
    receive = f"tee {bench.cluster.scratch}/wheel | sha256sum"
    send = f"sha256sum {wheel} && {shlex.join(bench.shared_ssh)} '{receive}' <{wheel}"
    bench.repeat("floor.ship", lambda: bench.laptop.sh(send))
    bench.figures.add("floor.ship_bytes", wheel.stat().st_size)


def _measure_editing_code(bench: Bench) -> None:
    def edit_and_submit() -> None:
        bench.edit_code()
        submit_held(bench)

    with bench.slow_link():
        bench.repeat("ctk.edit", edit_and_submit)
        meter = Meter(bench.cluster)
        edit_and_submit()
        used = meter.read()
    bench.cluster.cancel_jobs()
    bench.figures.add("ctk.edit_sessions", used.sessions)
    bench.figures.add("ctk.edit_login_shells", used.login_shells)


def _watched_json(bench: Bench, figure: str, command: str) -> Any:
    return json.loads(run_watched(bench, figure, command, "--json"))


def run_watched(bench: Bench, figure: str, *words: object, stdout: int = subprocess.PIPE) -> str:
    """Run ctk, record the peak memory of its own process, and return what it printed."""
    process = bench.laptop.start(*words, stdout=stdout)
    peaks = [0]
    watcher = threading.Thread(target=_watch_memory, args=(process, peaks))
    watcher.start()
    output, errors = process.communicate()
    watcher.join()
    if process.returncode != 0:
        raise RuntimeError(f"ctk {words[0]} failed:\n{errors}")
    bench.figures.add(figure, max(peaks))
    return output or ""


def _watch_memory(process: "subprocess.Popen[str]", peaks: list[int]) -> None:
    while process.returncode is None:
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks += [int(kib) * 1024 for kib in re.findall(r"VmHWM:\s*(\d+)", status)]
        time.sleep(0.02)
