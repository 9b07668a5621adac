"""What ctk finds out about a cluster by asking it."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ctk.clusters import transfer
from ctk.clusters.host import Host, read_reply, script
from ctk.clusters.profile import Profile
from ctk.clusters.slurm import NodeGroup, parse_node_groups
from ctk.common import stored
from ctk.common.errors import CtkError

_PROBE = script(__file__, "probe", login=True)
_TRY_IMAGES = script(__file__, "try_images", login=True)
_SECONDS_VALID = 7 * 86400
# --no-eval, which keeps users' values from being run as shell code, arrived in these.
_OLDEST_RUNTIMES = {"apptainer": (1, 1), "singularity": (3, 10)}


class Facts(stored.Record):
    probed_at: float
    probed_with: list[str | None]
    root: str
    home: str
    arch: str
    glibc: str | None
    slurm: str
    runtime: str
    runtime_path: str
    module: str | None
    max_array_size: int | None
    node_groups: list[NodeGroup]
    compressions: list[str] | None = None
    unpacks_images: bool = False
    mounts_hang: bool | None = None  # None until the runtime has been tried
    refusal: str | None = None  # why no image ran on the login node
    drivers: dict[str, str] = {}  # by GPU type, as jobs have seen them

    def is_current(self, profile: Profile) -> bool:
        fresh = time.time() - self.probed_at < _SECONDS_VALID
        return fresh and self.probed_with == _inputs(profile)


def probe(host: Host, profile: Profile) -> Facts:
    reply = read_reply(host.call(_PROBE, profile.root or "", profile.module or ""))
    found = {key: values[0] for key, values in reply.items()}
    _check_runtime(host, found.get("runtime"))
    if "%" in found["root"] or "\\" in found["root"]:
        raise CtkError(
            f"ctk's folder on {host.name}, {found['root']}, has a '%' or a '\\' in its path, "
            "which Slurm would read as a pattern.",
            f"Choose another: ctk cluster add {host.name} --root DIR",
        )
    return Facts(
        probed_at=time.time(),
        probed_with=_inputs(profile),
        root=found["root"],
        home=found["home"],
        arch=found["arch"],
        glibc=found["glibc"].rpartition(" ")[2] or None,
        slurm=found["slurm"].rpartition(" ")[2],
        runtime=found["runtime"].replace(" version", ""),
        runtime_path=found["runtime_path"],
        module=found["module"] or None,
        max_array_size=int(found["max_array_size"]) if "max_array_size" in found else None,
        node_groups=parse_node_groups(reply["node_group"]),
    )


def try_images(
    host: Host, facts: Facts, files: Mapping[str, Path], arguments: Sequence[object]
) -> None:
    """Run tiny images there, and note in `facts` how it went. try_images.sh has the details."""
    send = transfer.tar_of(files)
    output = host.call(_TRY_IMAGES, facts.root, facts.module or "", *arguments, feed=send)
    reply = read_reply(output)
    if "rootfs" not in files:
        # Some sites forbid containers on login nodes. Every runtime reads gzip.
        facts.compressions = reply.get("reads", ["gzip"])
    facts.mounts_hang = "hangs" in reply
    facts.unpacks_images = "unpacks" in reply or facts.mounts_hang
    facts.refusal = None if "reads" in reply else next(iter(reply.get("refusal", [])), None)


def _check_runtime(host: Host, version: str | None) -> None:
    advice = f"Name its module: ctk cluster add {host.name} --setup 'module load NAME'"
    if not version:
        raise CtkError(f"{host.name} has no apptainer or singularity that ctk can find.", advice)
    number = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    if number < _OLDEST_RUNTIMES["apptainer" if "apptainer" in version else "singularity"]:
        raise CtkError(
            f"{host.name} has {version}; ctk needs Apptainer 1.1 or Singularity 3.10.",
            f"Is there a newer one? {advice}",
        )


def _inputs(profile: Profile) -> list[str | None]:
    return [profile.host, profile.user, profile.root, profile.setup, profile.module]
