"""Makes a Debian base from a package mirror, without root and without a container registry.

mmdebstrap only downloads and unpacks, which any user may do. dpkg then finishes inside Apptainer.
"""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path

from ctk.common import process
from ctk.common.errors import CtkError
from ctk.images import build_folder
from ctk.images.recipes import layers, steps
from ctk.images.recipes.state import BuildState

_KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
_PACKAGES = ("?essential", "apt,mawk,ca-certificates,netbase,tzdata", "?exact-name(usr-is-merged)")
_NO_DOCUMENTS = """\
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*/LC_MESSAGES/*
path-exclude=/usr/share/man/*
"""
_MERGE_USR = 'cd "$1" && for d in bin sbin lib lib64; do mkdir -p usr/$d && ln -s usr/$d $d; done'
_KEEP_ARCHIVES = 'mkdir "$1/.debs" && cp "$1"/var/cache/apt/archives/*.deb "$1/.debs"'
_CONFIGURE = """
ln -s mawk /usr/bin/awk
dpkg="dpkg --force-depends --force-unsafe-io"
for first in base-passwd base-files dpkg libc6; do $dpkg --install /.debs/"$first"_*.deb; done
rm /usr/bin/awk
$dpkg --install /.debs/mawk_*.deb /.debs/perl-base_*.deb /.debs/debconf_*.deb
$dpkg --skip-same-version --unpack /.debs/*.deb
$dpkg --configure --pending
"""


def is_possible() -> bool:
    return shutil.which("apt-get") is not None


def fill(state: BuildState, suite: str, tree: Path) -> None:
    started = time.time() - 1
    _download(state, suite, tree)
    for name in ("proc", "sys", "dev", "var/lib/dpkg", "etc/dpkg/dpkg.cfg.d"):
        (tree / name).mkdir(parents=True, exist_ok=True)
    (tree / "var/lib/dpkg/status").touch()
    (tree / "etc/dpkg/dpkg.cfg.d/no-documents").write_text(_NO_DOCUMENTS)
    (tree / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\n# Start no services.\nexit 101\n")
    (tree / "usr/sbin/policy-rc.d").chmod(0o755)
    env = {"DEBIAN_FRONTEND": "noninteractive"}
    state.step_runner.as_root(
        tree, ["/bin/sh", "-ec", _CONFIGURE], what="setting up Debian", env=env
    )
    # Those in /etc/apt hold the host's settings, and the others say what the host is called.
    from_host = ("etc/apt/apt.conf.d/*mmdebstrap", "etc/hostname", "etc/resolv.conf")
    documents = ("usr/share/info/*", "usr/share/locale/*/LC_MESSAGES/*", "usr/share/man/*/*")
    for pattern in (".debs", *from_host, *documents):
        for path in list(tree.glob(pattern)):
            build_folder.remove(path)
    for path in [
        file for file in tree.rglob("*") if steps.DISPOSABLE.fullmatch(str(file.relative_to(tree)))
    ]:
        if not path.is_dir():
            path.unlink()
    for name in ("resolv.conf", "hosts"):
        (tree / "etc" / name).touch()
    layers.fix_times(tree, newer_than=started)


def _download(state: BuildState, suite: str, tree: Path) -> None:
    scratch = state.layers.new_folder()
    mmdebstrap, keyring = _tools(scratch)
    # --variant=extract runs no package's scripts, so chrootless mode cannot touch the host.
    command = [
        *(mmdebstrap, "--mode=chrootless", "--variant=extract", "--skip=check/chrootless"),
        *(f"--include={names}" for names in _PACKAGES),
        f"--keyring={keyring}",
        *(f"--setup-hook={_MERGE_USR}", f"--extract-hook={_KEEP_ARCHIVES}"),
        *(f"--aptopt={option}" for option in steps.host_apt_options()),
        *(suite, str(tree), *_host_mirrors(suite)),
    ]
    env = {**os.environ, "TMPDIR": str(scratch), "LC_ALL": "C.UTF-8"}
    what = f"downloading Debian {suite}"
    process.run(command, what=what, env=env, cwd=scratch, on_line=state.pool.show)


def _host_mirrors(suite: str) -> list[str]:
    """Return the host's own sources for this release.

    With none, mmdebstrap uses Debian's default.
    """
    query = ["indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main", "Origin: Debian"]
    lines = set(process.run(["apt-get", *query], check=False).stdout.splitlines())
    releases = (suite, f"{suite}-updates", f"{suite}-security")
    usable = [line for line in lines if line.startswith("deb http") and "@" not in line]
    found = sorted(line for line in usable if line.split()[2] in releases)
    return found if any(line.split()[2] == suite for line in found) else []


def _tools(scratch: Path) -> tuple[str, Path]:
    """Find mmdebstrap and Debian's keys on the host, or else unpack them from apt's packages."""
    advice = (
        "Install mmdebstrap and debian-archive-keyring, or set CTK_REGISTRY_MIRROR to a container "
        'registry that you can reach, or set base = "FILE.sif" in the recipe.'
    )
    if not is_possible():
        raise CtkError("a Debian base cannot be bootstrapped on a machine without apt.", advice)
    mmdebstrap, keyring = shutil.which("mmdebstrap"), Path("/", _KEYRING)
    if mmdebstrap and keyring.exists():
        return mmdebstrap, keyring
    if os.environ.get("CTK_AUTO_INSTALL") == "0":
        raise CtkError("mmdebstrap is missing, and CTK_AUTO_INSTALL is 0.", advice)
    for name in ("lists/partial", "archives/partial"):
        (scratch / name).mkdir(parents=True)
    apt = ["apt-get", f"-oDir::State::lists={scratch}/lists", f"-oDir::Cache={scratch}"]
    try:
        process.run([*apt, "update"], check=False)  # one broken source must not stop the rest
        process.run([*apt, "download", "mmdebstrap", "debian-archive-keyring"], cwd=scratch)
    except process.CommandFailed as error:
        raise CtkError(f"cannot fetch mmdebstrap: {error}", advice) from None
    for package in scratch.glob("*.deb"):
        process.run(["dpkg-deb", "--extract", package, scratch / "tools"])
    return str(scratch / "tools/usr/bin/mmdebstrap"), scratch / "tools" / _KEYRING
