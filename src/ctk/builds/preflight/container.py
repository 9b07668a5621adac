"""Runs the probe in an image: on this machine if it can, and else on the cluster's login node."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

from ctk.builds.preflight.cache import Cache
from ctk.builds.preflight.job import Job
from ctk.clusters import host, transfer
from ctk.clusters.cluster import Cluster
from ctk.common import process
from ctk.common.errors import CtkError, Unreachable
from ctk.common.target import this_architecture
from ctk.images import apptainer, build_folder, trial
from ctk.jobs.command import WORKSPACE

SECONDS_FOR_IMPORTS = 180
_SECONDS = SECONDS_FOR_IMPORTS + 120  # without FUSE, Apptainer first unpacks the image
_LARGEST_TO_UNPACK_BYTES = 1_000_000_000  # on a login node, which others share
_PAUSE_FACTOR = 20  # how many times longer a pause is than the failure that began it
_SECONDS_TO_FORGET = 24 * 3600
_SCRIPTS = Path(__file__).with_name("scripts")
_RUN_PROBE = host.script(__file__, "run_probe", login=True)
_MARK = "ctk-probe "

# The paths are from the probe's folder, in which Apptainer starts.
_FLAGS = (
    "--containall",  # an import must not see or change the user's files
    "--no-eval",  # as in a job, no shell expands the variables
    *("--workdir", "work"),  # or /tmp would be 64 MB of memory
    *("--scratch", WORKSPACE),  # it hides what the image has there, as a job's code does
    *("--pwd", WORKSPACE),
    *("--bind", "probe:/.ctk:ro"),
)
_UNPACK = "--unsquash"  # where a mounted image would make some programs hang
_VARIABLES = {
    "LANG": "C.UTF-8",
    "PYTHONNOUSERSITE": "1",
    "TMPDIR": "/tmp",
    "USER": "user",  # PyTorch asks for a name, and the image may not know this user
    "XDG_CACHE_HOME": "/tmp/cache",
    "NUMBA_CACHE_DIR": "/tmp/cache",
    # Login nodes limit the number of threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # An import should not start MPI, or wait for the network.
    "MPI4PY_RC_INITIALIZE": "0",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
}

Reply = dict[str, list[str]]


class CannotRun(Exception):
    """The probe gave no answer. The text says why, and can follow "because"."""


@contextmanager
def attempt(job: Job, cache: Cache) -> Iterator[None]:
    """Let the next run try again after a failure, but pause after a second one."""
    key, began = (job.image.digest, job.cluster.name), time.time()
    last = cache.load("failure", *key)
    is_repeat = bool(last) and 0 <= began - last["at"] < _SECONDS_TO_FORGET
    if is_repeat and (last["run"] == cache.run or began < last["at"] + last["pause"]):
        raise CannotRun(last["reason"])
    try:
        yield
    except CannotRun as reason:
        now = time.time()
        pause = _PAUSE_FACTOR * (now - began) if is_repeat else 0
        failure = {"reason": str(reason), "run": cache.run, "at": now, "pause": pause}
        cache.save(failure, "failure", *key)
        raise


def run(job: Job, python: str, programs: Sequence[str], request: Mapping[str, object]) -> Reply:
    """Return the probe's answers, by the first word of each."""
    files = {f"probe/{name}": (_SCRIPTS / name).read_bytes() for name in ("probe.sh", "probe.py")}
    files["probe/request.json"] = json.dumps(request).encode()
    command = [*job.image.wrapper, "/bin/sh", "/.ctk/probe.sh", python, *programs]
    variables = _VARIABLES | job.variables
    if program := _apptainer_here(job):
        try:
            output = _run_here(program, job.image.path, files, command, variables)
        except (CtkError, OSError) as error:  # such as a full disk, which the job may not need
            raise CannotRun(f"it failed here ({str(error).splitlines()[0]})") from None
    else:
        output = _run_on_login_node(job, files, command, variables)
    lines = [line.removeprefix(_MARK) for line in output.split("\n") if line.startswith(_MARK)]
    if not lines:
        raise CannotRun(f"no container started ({_last_line(output)})")
    return host.read_reply("\n".join(lines))


def obstacle(job: Job) -> str | None:
    """Say why the probe can run nowhere, if that is known without trying."""
    return None if _apptainer_here(job) else _obstacle_on_login_node(job)


def _apptainer_here(job: Job) -> apptainer.Apptainer | None:
    image = job.image
    if image.arch != this_architecture() or not image.path.exists():
        return None
    if image.in_place and job.cluster.host.is_remote:  # a file of that name here is another one
        return None
    if job.cluster.is_local:
        trial.here()  # which installs Apptainer, as the job would
    abilities = trial.known()
    is_unreadable = abilities and image.compression not in abilities.compressions
    return None if is_unreadable else apptainer.find()


def _run_here(
    program: apptainer.Apptainer,
    image: Path,
    files: Mapping[str, bytes],
    command: Sequence[str],
    variables: Mapping[str, str],
) -> str:
    abilities = trial.known()
    flags = (*_FLAGS, _UNPACK) if abilities and abilities.mounts_hang else _FLAGS
    with build_folder.private() as scratch:
        for name in ("probe", "work"):
            (scratch / name).mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)
        try:
            result = program.exec(
                image,
                command,
                scratch,
                flags=flags,
                variables=variables,
                timeout=_SECONDS,
                cwd=scratch,
            )
        except process.TimedOut:
            raise CannotRun(f"the container did not end within {_SECONDS} seconds") from None
    return f"{result.stdout}\n{result.stderr}"


def _obstacle_on_login_node(job: Job) -> str | None:
    cluster, facts = job.cluster, job.cluster.facts
    is_there = job.image.in_place or cluster.was_uploaded(cluster.image_path(job.image.digest))
    if not facts or not is_there:
        return "this machine cannot run the image"
    if facts.refusal:
        return f"no container starts on the login node of {cluster.name}"
    if facts.unpacks_images and job.image.size > _LARGEST_TO_UNPACK_BYTES:
        return f"the login node of {cluster.name} would have to unpack the image"
    return None


def _run_on_login_node(
    job: Job, files: Mapping[str, bytes], command: Sequence[str], variables: Mapping[str, str]
) -> str:
    cluster, image = job.cluster, job.image
    path = image.path if image.in_place else cluster.image_path(image.digest)
    assignments = os.fsencode("".join(f"{name}={value}\0" for name, value in variables.items()))
    files = {**files, "variables": assignments}
    try:
        return exec_on_login_node(cluster, path, _FLAGS, command, _SECONDS, files)
    except Unreachable:
        raise
    except CtkError as error:
        raise CannotRun(f"it failed on {cluster.name} ({_last_line(error.cause)})") from None


def exec_on_login_node(
    cluster: Cluster,
    image: PurePath,
    flags: Sequence[str],
    command: Sequence[str],
    seconds: int,
    files: Mapping[str, bytes] | None = None,
) -> str:
    """Return all that the command and Apptainer print. run_probe.sh says what `files` are."""
    assert cluster.facts
    flags = (*flags, _UNPACK) if cluster.facts.mounts_hang else flags
    place = (cluster.root, cluster.facts.runtime_source, image)
    feed = transfer.tar_of({"variables": b"", **(files or {})})
    return cluster.host.call(_RUN_PROBE, *place, seconds, len(flags), *flags, *command, feed=feed)


def _last_line(output: str) -> str:
    return process.last_lines(output, 1).strip()[:200] or "it said nothing"
