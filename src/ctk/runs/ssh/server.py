"""The SSH server that ctk keeps in its folder on a cluster, and starts in a job's container.

It runs inside the container, so that sftp sees the job's files and a session starts at once.
It brings its own glibc and accounts, so that any image will do: see scripts/finish.sh.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path, PurePosixPath

from ctk.builds import cluster_tools
from ctk.clusters.cluster import Cluster
from ctk.common.errors import CtkError
from ctk.images import digests, tools
from ctk.runs.access.visit import Visit

USER = "ctk"
PLACE = PurePosixPath("/.ctk-ssh")
_SCRIPTS = Path(__file__).with_name("scripts")
_ACCOUNT_FILES = ("passwd", "group", "nsswitch.conf")


def install(cluster: Cluster) -> PurePosixPath:
    """Put the server on the cluster, unless it is there and whole. Return its folder."""
    if cluster.is_local and os.getuid() == 0:  # sshd would want rights that a container lacks
        raise CtkError(
            "ctk's SSH server cannot run as root.",
            "Start the run as an ordinary user, or enter it with `ctk exec`.",
        )
    cluster.ensure_probed()
    scripts = [path.read_text("utf-8") for path in sorted(_SCRIPTS.iterdir())]
    version = digests.of_data(tools.OPENSSH, scripts, cluster_tools.platform_of(cluster)[0])
    folder = cluster.root / "tools" / f"ssh-{version[:16]}"
    tool = cluster_tools.Tool("ctk's SSH server", folder, [tools.OPENSSH], _add_scripts)
    cluster_tools.ensure(cluster, tool)
    return folder


def command(visit: Visit) -> list[str]:
    """The command that serves one connection. serve.sh says what it reads first."""
    folder = install(visit.cluster)
    binds = [(str(folder / "etc" / name), f"/etc/{name}") for name in _ACCOUNT_FILES]
    words = [str(PLACE / "serve.sh"), f"allocation={'yes' if visit.record.is_allocation else 'no'}"]
    return visit.command(words, binds=[(str(folder), str(PLACE)), *binds])


def _add_scripts(folder: Path) -> None:
    shutil.copytree(_SCRIPTS, folder / "own")
    (folder / "own").chmod(0o700)  # ctk itself may be installed read-only
    shutil.copyfile(_SCRIPTS / "finish.sh", folder / "finish.sh")
