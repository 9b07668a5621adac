"""Runs build steps in containers that see neither the host's /tmp nor the user's home."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctk.common import process
from ctk.common.target import this_architecture
from ctk.images import apptainer, build_folder, probes

_ISOLATION = (
    *("--cleanenv", "--no-eval", "--pid", "--pwd", "/"),
    *("--no-mount", "home,cwd,tmp,hostfs,bind-paths"),
)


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
        binds: Sequence[tuple[Path, str, str]] = (),
    ) -> str:
        """Run a command that may change `rootfs`. A bind is (source, destination, mode)."""
        prepare(rootfs, binds)
        try:
            return self._run("root", _root_options(), rootfs, command, what, env or {}, binds)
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
        binds: Sequence[tuple[Path, str, str]] = (),
        timeout: float | None = None,
    ) -> str:
        """Run a command as a job would: not as root, with a read-only image and an empty home."""
        options = ["--userns"] if os.geteuid() == 0 else []
        command = ["/usr/bin/env", "HOME=/var/tmp", *command]
        return self._run("nobody", options, image, command, what, env or {}, binds, timeout)

    def check_that_root_starts(self) -> None:
        """An AppArmor profile can let Apptainer run images, and still not let it pretend root."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        tree = probes.write_tree(folder / "rootfs", this_architecture())
        try:
            self._run("root", _root_options(), tree, [probes.EXIT], "", {}, ())
        except process.CommandFailed as failure:
            raise apptainer.cannot_start(apptainer.ensure(), failure.result.stdout) from None

    def _run(
        self,
        role: str,
        options: list[str],
        image: Path,
        command: process.Command,
        what: str,
        env: Mapping[str, str],
        binds: Sequence[tuple[Path, str, str]],
        timeout: float | None = None,
    ) -> str:
        program = apptainer.ensure()
        private = Path(tempfile.mkdtemp(dir=self.scratch))
        for name in ("tmp", "var/tmp"):
            (private / name).mkdir(parents=True)
            binds = [*binds, (private / name, f"/{name}", "rw")]
        environ = program.environ(private)
        environ["APPTAINER_CONFIGDIR"] = str(private)  # or it would make ~/.apptainer
        environ |= {f"APPTAINERENV_{name}": value for name, value in env.items()}
        launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("fake_root.py")), role]
        mounts = [word for bind in binds for word in ("--mount", _mount(*bind))]
        start = [str(program.executable), "--silent", "exec", *options, *_ISOLATION, *mounts]
        try:
            words = [*launcher, *start, str(image), *map(str, command)]
            return process.run(
                words, what=what, env=environ, cwd=private, on_line=self.show, timeout=timeout
            ).stdout
        finally:
            build_folder.remove(private)


def _root_options() -> list[str]:
    pretending = ["--fakeroot", "--ignore-subuid", "--ignore-fakeroot-command"]
    return ["--userns", "--writable", *(pretending if os.geteuid() != 0 else [])]


def prepare(rootfs: Path, binds: Sequence[tuple[Path, str, str]]) -> None:
    """Make the mount points, which Apptainer does not do in a writable container."""
    for source, destination, _ in binds:
        point = rootfs / destination.lstrip("/")
        if os.path.lexists(point) or not point.resolve().is_relative_to(rootfs.resolve()):
            continue
        point.parent.mkdir(parents=True, exist_ok=True)
        point.mkdir() if source.is_dir() else point.touch()


def copy_hosts(rootfs: Path) -> None:
    """Mirrors and proxies are often named only in the host's /etc/hosts."""
    (rootfs / "etc/hosts").unlink(missing_ok=True)
    shutil.copyfile("/etc/hosts", rootfs / "etc/hosts")


def _mount(source: Path, destination: str, mode: str) -> str:
    """--mount takes CSV, and so, unlike --bind, any path."""
    fields = ["type=bind", f"src={source}", f"dst={destination}", *(["ro"] if mode == "ro" else [])]
    return ",".join('"' + field.replace('"', '""') + '"' for field in fields)
