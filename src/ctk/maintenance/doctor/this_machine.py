"""Checks the machine that ctk runs on."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from importlib.metadata import version

from ctk.builds import remote, targets
from ctk.clusters.cluster import Cluster
from ctk.clusters.profile import LOCAL
from ctk.common import messages, paths, process
from ctk.common.errors import CtkError
from ctk.images import apptainer, build_folder, trial
from ctk.jobs.resources import Resources
from ctk.maintenance.doctor.check import Check, Checks, optional

BYTES_FOR_IMAGES = 10_000_000_000
_BYTES_FOR_CODE = 1_000_000_000
_HERE = Checks(LOCAL)


def check(cluster: Cluster) -> Iterator[Check]:
    yield _HERE.passed("ctk", f"{version('apptainer-ctk')} on Python {platform.python_version()}")
    yield _HERE.passed("date", f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC")
    yield _HERE.passed("system", f"{_system()}, {platform.machine()}")
    if not cluster.is_local and not builds_for(cluster):
        yield optional(
            _HERE.passed("containers", f"none run here: {cluster.name} builds the images")
        )
        yield _disk(_BYTES_FOR_CODE, "Copies of your code need more.")
    elif sys.platform != "linux":
        remedy = "Add a cluster with `ctk cluster add`. It builds the images and runs the jobs."
        yield _HERE.failed("containers", "they run only on Linux, and no cluster is chosen", remedy)
    else:
        yield from _containers(cluster)
        yield _fuse()
        yield _disk(BYTES_FOR_IMAGES, "A CUDA image needs more.")
        yield _engines()
    yield _ssh()


def builds_for(cluster: Cluster) -> bool:
    """Whether it is this machine that builds the cluster's images."""
    return not remote.is_needed(targets.for_job(cluster, Resources()))


def _system() -> str:
    if release := platform.mac_ver()[0]:
        return f"macOS {release}"
    kernel = f"{platform.system()} {platform.release()}"
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel


def _containers(cluster: Cluster) -> Iterator[Check]:
    from ctk.images.recipes.step_runner import StepRunner

    try:
        program, abilities = apptainer.ensure().executable, trial.here(again=True)
        with build_folder.private() as scratch:
            StepRunner(scratch, messages.detail).check_that_root_starts()
    except CtkError as error:
        failure = _HERE.failed("containers", error.cause, error.next_step)
        yield failure if cluster.is_local else optional(failure)
        return
    success = _HERE.passed("containers", f"{program} ran one")
    yield success if cluster.is_local else optional(success)
    if abilities.mounts_hang:
        remedy = "Images are unpacked at each start. Take it off PATH, and ctk installs its own."
        yield _HERE.warning("mounting", f"{program} {trial.HANGING_MOUNTS}", remedy)


def _fuse() -> Check:
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        remedy = "Images are unpacked at each start. Ask for access to /dev/fuse to avoid that."
        return _HERE.warning("FUSE", f"/dev/fuse: {error.strerror}", remedy)
    return optional(_HERE.passed("FUSE", "/dev/fuse opens"))


def _disk(needed_bytes: int, need: str) -> Check:
    paths.cache_dir().mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(paths.cache_dir()).free
    detail = f"{messages.size(free)} free in {paths.cache_dir()}"
    remedy = f"{need} Run `ctk gc`, or set CTK_HOME to a larger disk."
    return optional(_HERE.judged("disk", free >= needed_bytes, detail, remedy))


def _engines() -> Check:
    engines = [
        name for name in ("docker", "podman", "buildah") if _answer(name, "info") is not None
    ]
    remedy = "Only Dockerfiles need one. ctk then fetches Buildah, or says what to install."
    detail = ", ".join(engines) or "none answers"
    return optional(_HERE.judged("engines", bool(engines), detail, remedy))


def _ssh() -> Check:
    if (said := _answer("ssh", "-V")) is None:
        return _HERE.warning("ssh", "not on PATH", "Install OpenSSH's client.")
    return optional(_HERE.passed("ssh", f"{shutil.which('ssh')}, {said.partition(',')[0]}"))


def _answer(program: str, *arguments: str) -> str | None:
    """Return what the program prints, or None if it is missing or fails."""
    try:
        result = process.run([program, *arguments], timeout=20)
    except CtkError:
        return None
    return (result.stdout + result.stderr).strip()
