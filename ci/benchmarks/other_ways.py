"""The same work without ctk: by hand, by hand with faster tools, and through Docker."""

import sys
from collections.abc import Sequence
from pathlib import Path

from support import VENV, bed, wait_until
from support.docker import CLIENTS, DOCKER_HOST
from support.network import free_ports

from benchmarks.bench import ADDED, LINKS, Bench

HOUR_S = 3600
DEFINITION = """\
Bootstrap: localimage
From: {base}

%post
    {install}
"""
WITH_PIP = """python3 -m venv /opt/venv
    /opt/venv/bin/pip install --no-cache-dir --no-index --find-links /mnt {packages}"""
WITH_UV = """/srv/uv venv --python python3 /opt/venv
    /srv/uv pip install --python /opt/venv --no-cache --compile-bytecode \\
        --no-index --find-links /mnt {packages}"""
JOB = """\
#!/bin/bash
#SBATCH --output={remote}/job.log
module load apptainer
srun apptainer exec --bind {remote} {remote}/image.sif /opt/venv/bin/python {remote}/code/train.py
"""
# The first layer is never timed, so uv makes it.
DOCKERFILE = """\
FROM ctk-benchmark:base
COPY uv /usr/local/bin/
RUN python3 -m venv /opt/venv && uv pip install --python /opt/venv --no-cache --compile-bytecode \\
    --no-index --find-links {wheels} {packages}
"""
ADDED_LAYER = (
    "RUN /opt/venv/bin/pip install --no-cache-dir --no-index --find-links {wheels} {name}\n"
)


def measure_by_hand(bench: Bench) -> None:
    """A definition file with pip, scp, and rsync with ssh sbatch.

    Any change repeats the whole build and the whole upload, so each is timed once.
    """
    if not bench.wants("build", "rebuild", "ship", "loop", "edit", "import"):
        return
    with bench.side("hand") as remote:
        image = bench.laptop.cwd.parent / "image.sif"
        bench.laptop.write("job.sh", JOB.format(remote=remote))
        if bench.wants("build", "rebuild", "ship", "loop", "import"):
            _build(bench, "hand.build", image, WITH_PIP, [*bench.workload.packages, ADDED])
            bench.figures.add("hand.image_bytes", image.stat().st_size)
        if bench.wants("import"):
            bench.time_import("hand", image, "/opt/venv/bin/python")
        if bench.wants("edit"):
            with bench.slow_link():
                bench.repeat("hand.edit", lambda: _submit(bench, remote, "--hold"))
            bench.cluster.cancel_jobs()
        if bench.wants("ship", "loop"):
            with bench.slow_link(), bench.timing("hand.ship"):
                bench.laptop.run(["scp", image, f"testcluster:{remote}"], timeout=HOUR_S)
        for link in LINKS if bench.wants("loop") else ():
            bench.cluster.login.path(remote / "job.log").unlink(missing_ok=True)
            with bench.slow_link(link), bench.timing(f"hand.start{link}"):
                _submit(bench, remote)
                follow = f"tail -n +1 -s 0.05 -F {remote}/job.log"
                bench.read_first_line(bench.laptop.spawn(["ssh", "testcluster", follow]))


def measure_tuned(bench: Bench) -> None:
    """uv in %post, zstd level 3, and rsync onto the previous image."""
    if not bench.wants("build", "rebuild", "ship"):
        return
    with bench.side("tuned") as remote:
        image = bench.laptop.cwd.parent / "image.sif"
        zstd = ["--mksquashfs-args", "-comp zstd -Xcompression-level 3"]
        _build(bench, "tuned.build", image, WITH_UV, bench.workload.packages, zstd)
        if not bench.wants("rebuild", "ship"):
            return
        bench.laptop.run(["scp", image, f"testcluster:{remote}"])
        _build(bench, "tuned.rebuild", image, WITH_UV, [*bench.workload.packages, ADDED], zstd)
        if bench.wants("ship"):
            with bench.slow_link() as link:
                before = link.bytes_sent + link.bytes_received
                with bench.timing("tuned.ship"):
                    bench.laptop.run(["rsync", image, f"testcluster:{remote}"], timeout=HOUR_S)
                moved = link.bytes_sent + link.bytes_received - before
            bench.figures.add("tuned.ship_bytes", moved)


def measure_docker_route(bench: Bench) -> None:
    """One more layer on a cached `docker build`, then the conversion to a SIF."""
    if not bench.wants("rebuild"):
        return
    bed.control("start", "docker")
    laptop = bench.laptop
    (port,) = free_ports(1)
    wheels = f"http://127.0.0.1:{port}/"
    with bench.side("docker"):
        env = {
            "DOCKER_HOST": DOCKER_HOST,
            "DOCKER_BUILDKIT": "0",  # so that removing the image frees its layers
            "APPTAINER_CACHEDIR": str(laptop.cwd.parent / "cache"),
        }

        def docker(*arguments: object) -> None:
            laptop.run([CLIENTS / "docker", *arguments], env=env, timeout=HOUR_S)

        serve = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port]
        server = laptop.spawn(serve, cwd=bench.wheels)
        wait_until(lambda: laptop.run(["curl", wheels], check=False).returncode == 0)
        laptop.run(["cp", VENV / "bin/uv", "."])
        dockerfile = DOCKERFILE.format(wheels=wheels, packages=" ".join(bench.workload.packages))
        build = ["build", "--network", "host", "--tag", "ctk-benchmark:image", "."]
        docker("import", bench.base_tar, "ctk-benchmark:base")
        try:
            laptop.write("Dockerfile", dockerfile)
            docker(*build)
            laptop.write("Dockerfile", dockerfile + ADDED_LAYER.format(wheels=wheels, name=ADDED))
            with bench.timing("docker.rebuild"):
                docker(*build)
                convert = [
                    "apptainer",
                    "build",
                    "../image.sif",
                    "docker-daemon:ctk-benchmark:image",
                ]
                laptop.run(convert, env=env, timeout=HOUR_S)
        finally:
            server.kill()
            docker("rmi", "--force", "ctk-benchmark:image", "ctk-benchmark:base")


def _build(
    bench: Bench,
    figure: str,
    image: Path,
    install: str,
    packages: Sequence[str],
    options: Sequence[str] = (),
) -> None:
    install = install.format(packages=" ".join(packages))
    bench.laptop.write("../image.def", DEFINITION.format(base=bench.base, install=install))
    binds = ["--bind", f"{bench.wheels}:/mnt,{VENV}/bin:/srv"]
    command = ["apptainer", "build", "--force", *binds, *options, image, "../image.def"]
    with bench.timing(figure):
        bench.laptop.run(command, timeout=HOUR_S)


def _submit(bench: Bench, remote: Path, options: str = "") -> None:
    bench.edit_code()
    bench.laptop.run(["rsync", "--archive", "./", f"testcluster:{remote}/code"])
    sbatch = f"bash -lc 'sbatch {options} {remote}/code/job.sh'"
    bench.laptop.run(["ssh", "testcluster", sbatch])
