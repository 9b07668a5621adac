"""What ctk finds out about a cluster by asking it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from ctk.clusters import transfer
from ctk.clusters.host import Host, read_reply, script
from ctk.clusters.profile import Profile
from ctk.clusters.slurm import NodeGroup, parse_node_groups, without_reserved
from ctk.common import stored
from ctk.common.errors import CtkError

_PROBE = script(__file__, "probe", login=True)
_TRY_IMAGES = script(__file__, "try_images", login=True)
_SECONDS_VALID = 7 * 86400
OWN_RUNTIME = "ctk's own"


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
    runtime_lack: str | None = None  # why ctk's own runtime is used, worded to follow "it has"
    forbids_namespaces: bool = False  # a job has found that ctk's own runtime cannot start

    @property
    def own_runtime(self) -> PurePosixPath:
        """Where ctk's own Apptainer is put, if it is needed."""
        return PurePosixPath(self.root, "tools", f"apptainer-{self.arch}")

    @property
    def runtime_source(self) -> str:
        """What `load_runtime`, in _shared.sh, needs to find the runtime that jobs use."""
        return str(self.own_runtime) if self.runtime_lack else self.module or ""

    def is_current(self, profile: Profile) -> bool:
        fresh = time.time() - self.probed_at < _SECONDS_VALID
        return fresh and self.probed_with == _inputs(profile)


def probe(host: Host, profile: Profile) -> Facts:
    reply = read_reply(host.call(_PROBE, profile.root or "", profile.module or ""))
    found = {key: values[0] for key, values in reply.items()}
    lack = None if "runtime" in found else _runtime_lack(found.get("old_runtime"))
    if lack and not profile.install_runtime:
        raise CtkError(
            f"{host.name} has {lack}, and its profile says install_runtime = false.",
            f"Remove that line, or name a module with Apptainer 1.1 or Singularity 3.10 or newer: "
            f"ctk cluster add {host.name} --setup 'module load NAME'",
        )
    if "%" in found["root"] or "\\" in found["root"]:
        raise CtkError(
            f"ctk's folder on {host.name}, {found['root']}, has a '%' or a '\\' in its path, "
            "which Slurm would read as a pattern.",
            f"Choose another: ctk cluster add {host.name} --root DIR",
        )
    facts = Facts(
        probed_at=time.time(),
        probed_with=_inputs(profile),
        root=found["root"],
        home=found["home"],
        arch=found["arch"],
        glibc=found["glibc"].rpartition(" ")[2] or None,
        slurm=found["slurm"].rpartition(" ")[2],
        runtime=found.get("runtime", f"apptainer ({OWN_RUNTIME})").replace(" version", ""),
        runtime_path=found.get("runtime_path", ""),
        runtime_lack=lack,
        module=found.get("module") or None,
        max_array_size=int(found["max_array_size"]) if "max_array_size" in found else None,
        node_groups=without_reserved(
            parse_node_groups(reply["node_group"]), reply.get("reserved", [])
        ),
    )
    facts.runtime_path = facts.runtime_path or f"{facts.own_runtime}/bin/apptainer"
    return facts


def try_images(
    host: Host, facts: Facts, files: Mapping[str, Path], arguments: Sequence[object]
) -> None:
    """Run tiny images there, and note in `facts` how it went. try_images.sh has the details."""
    send = transfer.tar_of(files)
    output = host.call(_TRY_IMAGES, facts.root, facts.runtime_source, *arguments, feed=send)
    reply = read_reply(output)
    # Only a recent Apptainer packs anything but gzip. That an older one did not proves nothing.
    if "rootfs" not in files or len(reply.get("reads", [])) > 1:
        # Some sites forbid containers on login nodes. Every runtime reads gzip.
        facts.compressions = reply.get("reads", ["gzip"])
    facts.mounts_hang = "hangs" in reply
    facts.unpacks_images = "unpacks" in reply or facts.mounts_hang
    facts.refusal = None if "reads" in reply else next(iter(reply.get("refusal", [])), None)


def _runtime_lack(old_version: str | None) -> str:
    if old_version:
        return f"only {old_version.replace(' version', '')}, which is too old for ctk"
    return "no apptainer or singularity that ctk can find"


def _inputs(profile: Profile) -> list[str | None]:
    inputs = [profile.host, profile.user, profile.root, profile.setup, profile.module]
    return inputs if profile.install_runtime else [*inputs, "install_runtime = false"]
