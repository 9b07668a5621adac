"""Puts programs in ctk's folder on a cluster. This machine downloads them, for that CPU."""

from __future__ import annotations

import platform
import tarfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ctk.clusters import transfer
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.common import locks, messages
from ctk.common.target import this_architecture
from ctk.images import build_folder

_INSTALL = script(__file__, "install_tool")
OLDEST_GLIBC = "2.17"  # assumed where the cluster does not say
_DOWNLOADS_AT_ONCE = 4


@dataclass(frozen=True)
class Tool:
    title: str
    folder: PurePosixPath
    packages: Sequence[str]  # from conda-forge
    # Fills a folder that is laid over the packages. A finish.sh in it is then run on the cluster.
    more_files: Callable[[Path], None] = lambda folder: None


def ensure(cluster: Cluster, tool: Tool) -> None:
    """Install the tool, unless all of its files are there."""
    lock = cluster.state_dir / "locks" / tool.folder.name
    with locks.exclusive(lock, waiting_for=f"another ctk to install {tool.title}"):
        if "present" not in read_reply(cluster.host.call(_INSTALL, "survey", tool.folder)):
            with build_folder.private() as scratch:
                with messages.step(f"Downloading {tool.title} for {cluster.name}"):
                    files = _download(cluster, tool, scratch)
                _send(cluster, tool, files)
    cluster.note_upload(tool.folder, present=True)


def platform_of(cluster: Cluster) -> tuple[str, str]:
    """Return the CPU and the version of glibc that programs for this cluster must suit."""
    if cluster.is_local:
        return this_architecture(), platform.libc_ver()[1] or OLDEST_GLIBC
    assert cluster.facts
    return cluster.facts.arch, cluster.facts.glibc or OLDEST_GLIBC


def _download(cluster: Cluster, tool: Tool, scratch: Path) -> transfer.Files:
    """The packages travel packed, since a Mac's disk cannot hold names that differ only in case."""
    from ctk.images import conda

    arch, glibc = platform_of(cluster)
    records = conda.solve(tool.packages, arch=arch, glibc=glibc)
    installer = conda.solve(["micromamba"], arch=arch, glibc=glibc)
    (installer_record,) = (each for each in installer if each.name.normalized == "micromamba")
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        installer_package, *packages = pool.map(conda.download, [installer_record, *records])
    conda.unpack(installer_package, scratch / "installer")
    (more := scratch / "more").mkdir()
    tool.more_files(more)
    with tarfile.open(packed := scratch / "more.tgz", "w:gz", compresslevel=3) as archive:
        archive.add(more, ".")
    hashes = "".join(f"{(each.sha256 or b'').hex()}  {each.file_name}\n" for each in records)
    return {
        "micromamba": scratch / "installer/bin/micromamba",
        "hashes": hashes.encode(),
        packed.name: packed,
        **{package.name: package for package in packages},
    }


def _send(cluster: Cluster, tool: Tool, files: transfer.Files) -> None:
    size = sum(path.stat().st_size for path in files.values() if isinstance(path, Path))
    with messages.transfer(f"Installing {tool.title} in {tool.folder}", size) as advance:
        cluster.host.call(_INSTALL, "install", tool.folder, feed=transfer.tar_of(files, advance))
