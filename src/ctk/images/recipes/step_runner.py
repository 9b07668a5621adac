"""Runs build steps in containers that see neither the host's /tmp nor the user's home."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ctk.common import process, userfiles
from ctk.common.target import this_architecture
from ctk.images import apptainer, build_folder, probes
from ctk.images.apptainer import Mount

_FAKE_ROOT = Path(__file__).with_name("fake_root.py")


@dataclass(frozen=True)
class StepRunner:
    scratch: Path
    show: Callable[[str], None]

    def as_root(
        self,
        rootfs: Path,
        command: process.Command,
        *,
        what: str,
        env: Mapping[str, str] | None = None,
        mounts: Sequence[Mount] = (),
    ) -> str:
        """Run a command that may change `rootfs`."""
        make_mount_points(rootfs, mounts)
        try:
            return self._run("root", rootfs, command, what, env or {}, mounts)
        except process.CommandFailed:
            self.check_that_root_starts()
            raise

    def as_user(
        self,
        image: Path,
        command: process.Command,
        *,
        what: str,
        env: Mapping[str, str] | None = None,
        mounts: Sequence[Mount] = (),
        timeout: float | None = None,
    ) -> str:
        """Run a command as a job would: not as root, with a read-only image and an empty home."""
        command = ["/usr/bin/env", "HOME=/var/tmp", *command]
        return self._run("nobody", image, command, what, env or {}, mounts, timeout)

    def check_that_root_starts(self) -> None:
        """Raise CannotStart if fake root fails. AppArmor can forbid that and still allow images."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        tree = probes.write_tree(folder / "rootfs", this_architecture())
        try:
            self._run("root", tree, [probes.EXIT], "", {}, ())
        except process.CommandFailed as failure:
            raise apptainer.cannot_start(apptainer.ensure(), failure.result.stdout) from None

    def _run(
        self,
        role: Literal["root", "nobody"],
        image: Path,
        command: process.Command,
        what: str,
        env: Mapping[str, str],
        mounts: Sequence[Mount],
        timeout: float | None = None,
    ) -> str:
        program = apptainer.ensure()
        private = Path(tempfile.mkdtemp(dir=self.scratch))
        for name in ("tmp", "var/tmp"):
            (private / name).mkdir(parents=True)
            mounts = [*mounts, Mount(private / name, f"/{name}", writable=True)]
        environ = program.environ(private)
        environ["APPTAINER_CONFIGDIR"] = str(private)  # or it would make ~/.apptainer
        environ |= {f"APPTAINERENV_{name}": value for name, value in env.items()}
        step = program.step_command(image, command, as_root=role == "root", mounts=mounts)
        words: process.Command = [sys.executable, "-I", "-S", _FAKE_ROOT, role, *step]
        try:
            return process.run(
                words, what=what, env=environ, cwd=private, on_line=self.show, timeout=timeout
            ).stdout
        finally:
            build_folder.remove(private)


def make_mount_points(rootfs: Path, mounts: Sequence[Mount]) -> None:
    """Make the mount points, which Apptainer does not do in a writable container."""
    for source, destination, _ in mounts:
        point = rootfs / destination.lstrip("/")
        is_inside = userfiles.real_path(point).is_relative_to(rootfs.resolve())
        if os.path.lexists(point) or not is_inside:
            continue
        point.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            point.mkdir()
        else:
            point.touch()


def copy_hosts(rootfs: Path) -> None:
    """Copy in the host's /etc/hosts, often the only place that names mirrors and proxies."""
    (rootfs / "etc/hosts").unlink(missing_ok=True)
    shutil.copyfile("/etc/hosts", rootfs / "etc/hosts")
