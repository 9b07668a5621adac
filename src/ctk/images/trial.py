"""What the Apptainer on this machine can do, found by trying it."""

from __future__ import annotations

import platform
import time
from contextlib import suppress
from pathlib import Path

from ctk.common import messages, process, stored
from ctk.common.target import this_architecture
from ctk.images import apptainer, build_folder, digests, probes
from ctk.images.apptainer import Apptainer

HANGING_MOUNTS = "mounts images in a way that makes Java and `stat` hang, as libfuse 3.18 does"


class Abilities(stored.Record):
    compressions: tuple[str, ...]
    mounts_hang: bool


def here(*, again: bool = False) -> Abilities:
    """Try this machine's Apptainer, installing one if need be. The answer is cached.

    Raises CannotStart if no container starts.
    """
    program = apptainer.ensure()
    if not again and (cached := known()):
        return cached
    with build_folder.private() as scratch:
        abilities = _try(program, scratch)
    if abilities.mounts_hang:
        messages.warn(
            f"{program.executable} {HANGING_MOUNTS}, so ctk unpacks each image before it runs. "
            "To save that time, take it off PATH: ctk then installs an Apptainer of its own."
        )
    stored.save(_cache_path(program), abilities)
    return abilities


def known() -> Abilities | None:
    """Return the cached answer of `here`, if there is one. Nothing is installed or started."""
    if program := apptainer.find():
        with suppress(FileNotFoundError, stored.Unreadable):
            return stored.load(Abilities, _cache_path(program))
    return None


def _cache_path(program: Apptainer) -> Path:
    """Name the answer after all that can change it: the installation and the kernel."""
    # Updating libfuse in a conda environment leaves Apptainer as it is, but not its lib folder.
    files = [program.executable, *program.executable.parents[1].glob("lib")]
    installation = {str(path): path.stat().st_mtime_ns for path in files}
    identity = digests.of_data(installation, platform.release(), apptainer.namespace_rules())
    return probes.folder() / f"{identity[:16]}.json"


def _try(program: Apptainer, scratch: Path) -> Abilities:
    images, started = probes.images(this_architecture()), time.monotonic()
    results = {name: program.exec(image, [probes.EXIT], scratch) for name, image in images.items()}
    readable = tuple(name for name, result in results.items() if result.ok)
    if not readable:
        raise apptainer.cannot_start(program, results["gzip"].stderr)
    seconds = time.monotonic() - started + probes.SECONDS_TO_ANSWER
    try:
        program.exec(images[readable[0]], [probes.ASK_BIRTH_TIME], scratch, timeout=seconds)
    except process.TimedOut:
        return Abilities(compressions=readable, mounts_hang=True)
    return Abilities(compressions=readable, mounts_hang=False)
