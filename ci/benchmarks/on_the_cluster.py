"""Builds at the second site, for a laptop without Apptainer."""

import json
import os
from contextlib import closing, suppress

from support import Cluster, Laptop, bed, tiny
from support.mirror import serving_debian

from benchmarks.bench import ADDED, Bench


def measure(bench: Bench) -> None:
    if not bench.wants("remote"):
        return
    with bed.turn_at_site("second", exclusive=True) as start_site:
        start_site()
        with closing(Laptop()) as laptop, closing(Cluster()) as cluster, serving_debian() as hub:
            laptop.env |= {"CTK_BASE_SOURCE": "registry", "CTK_REGISTRY_MIRROR": hub.host}
            laptop.env |= {"CTK_AUTO_INSTALL": "0", "CTK_HOME": str(laptop.folder / "ctk")}
            profile = [
                "--host=second",
                "--account=lab",
                "--root",
                cluster.fresh_folder("colleague"),
            ]
            laptop.ctk("cluster", "add", "lab", "--default", *profile)
            _measure_builds(bench, laptop, cluster)


def _measure_builds(bench: Bench, laptop: Laptop, cluster: Cluster) -> None:
    def build(figure: str, *packages: str) -> None:
        laptop.write("ctk.toml", f'[image]\ncuda = "13.0"\npip = {json.dumps(packages)}\n')
        with bench.timing(figure):
            laptop.ctk("build", timeout=3600)

    tiny.write_definition(laptop)
    with bench.timing("remote.tools"):
        laptop.ctk("build", "image.def")
    before = _login_cpu_seconds(cluster)
    build("remote.build", *bench.workload.packages)
    bench.figures.add("remote.login_cpu", _login_cpu_seconds(cluster) - before)
    build("remote.rebuild", *bench.workload.packages, ADDED)


def _login_cpu_seconds(cluster: Cluster) -> float:
    """Add up the time of the node's processes, and of the children that they have waited for."""
    ticks = 0
    for stat in cluster.login.path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            ticks += sum(map(int, stat.read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
