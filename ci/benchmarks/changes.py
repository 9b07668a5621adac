"""Ten dependency changes through `ctk run`: the time to each first line, and the disk used."""

from pathlib import Path

from benchmarks.bench import CHANGES, LINKS, Bench
from benchmarks.with_ctk import write_recipe


def measure(bench: Bench, remote: Path) -> None:
    if not bench.wants("loop", "disk"):
        return
    # ctk keeps what `ctk build` and `ctk ship` made. So this has its own folder on the cluster, and
    # starts from an image that `ctk run` makes.
    root, (first, *changes) = remote / "changes", CHANGES
    bench.laptop.ctk("cluster", "add", "changes", "--host=testcluster", "--root", root, "--default")
    packages = [*bench.workload.packages, first]
    write_recipe(bench, packages)
    bench.laptop.ctk("run", "--follow", "train.py")

    for number, package in enumerate(changes):
        packages.append(package)
        write_recipe(bench, packages)
        link = LINKS[number % len(LINKS)]
        with bench.slow_link(link):
            bench.time_job(f"ctk.loop{link}", "ctk", "run", "--follow", "train.py")

    used = bench.cluster.login.run(["du", "--summarize", "--block-size=1", root]).stdout
    bench.figures.add("ctk.disk_bytes", int(used.split()[0]))
    bench.figures.add("ctk.last_image_bytes", bench.laptop.json("build")["size"])
