"""Has Apptainer build a root filesystem in a folder, away from the host's /tmp."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ctk.common import messages, process, shell
from ctk.common.errors import CtkError
from ctk.images import apptainer, build_folder, trial
from ctk.images.apptainer import Mount
from ctk.images.registry.reference import is_plain_http

_WITHOUT_SUBUID = (
    "You have no line in /etc/subuid, so a step that changes a file's owner, as package managers "
    "do, may fail. Ask for one, or use a recipe, or build with `ctk build --remote`."
)


def from_layout(layout: Path, rootfs: Path) -> None:
    """Unpack an OCI layout."""
    # A relative path, since a colon in it would start a tag.
    command = apptainer.ensure().build_command(rootfs, f"oci:{layout.name}")
    _run_build("Unpacking the image", command, scratch=rootfs.parent, cwd=layout.parent)
    _make_readable(rootfs)


def from_definition(text: str, rootfs: Path, *, context: Path, label: str) -> None:
    """Build a definition file, whose relative paths start at `context`."""
    trial.here()  # raises an error with advice if no container starts
    folder = rootfs.parent
    definition = folder / "image.def"
    definition.write_text(text, encoding="utf-8")
    try:
        _build_as_root(f"Building {label}", definition, rootfs, context)
    except process.CommandFailed as failure:
        if "not listed in /etc/subuid" not in failure.result.stdout:
            raise
        raise CtkError(failure.cause, _WITHOUT_SUBUID) from None
    finally:
        _reclaim(folder)
    _make_readable(rootfs)


def _build_as_root(title: str, definition: Path, rootfs: Path, context: Path) -> None:
    scratch = rootfs.parent
    command = partial(
        apptainer.ensure().build_command,
        rootfs,
        definition,
        mounts=_private_temporary_folders(scratch),
        plain_http=is_plain_http(),
    )
    with _full_root() as prefix:
        try:
            _run_build(title, [*prefix, *command()], scratch=scratch, cwd=context)
        except process.CommandFailed as failure:
            # Without subordinate ids, Apptainer lends the host's fakeroot to the base.
            if not re.search(r"/\.singularity\.d/libs/fake\w+: ", failure.result.stdout):
                raise
            messages.say("This machine's fakeroot cannot run in the image. Trying without it.")
            again = command(host_fakeroot=False)
            _run_build(title, [*prefix, *again], scratch=scratch, cwd=context)


def _private_temporary_folders(scratch: Path) -> list[Mount]:
    """Replace the host's, which Apptainer mounts in %post, where `rm -rf /tmp/*` is a habit."""
    mounts = []
    for index, destination in enumerate(("/tmp", "/var/tmp")):
        private = scratch / f"tmp{index}"
        private.mkdir()
        private.chmod(0o1777)
        mounts.append(Mount(private, destination, writable=True))
    return mounts


def _run_build(title: str, command: process.Command, *, scratch: Path, cwd: Path) -> None:
    environ = {**apptainer.ensure().environ(scratch), "APPTAINER_DISABLE_CACHE": "1"}
    with messages.step(title) as show:
        process.run(command, what=title, env=environ, cwd=cwd, on_line=show)


@contextmanager
def _full_root() -> Iterator[list[str]]:
    """Yield what to put before `apptainer build` so that %post can start.

    Root in a CI container needs a user namespace, which `build` has no option for: --fakeroot
    wants a line for root in /etc/subuid.
    """
    if not apptainer.is_limited_root():
        yield []
        return
    holding = ["unshare", "--user", "sh", "-c", "echo; read -r _"]
    with process.start(holding, stdin=process.PIPE, stdout=process.PIPE) as holder:
        assert holder.stdout
        if not holder.stdout.readline():
            raise apptainer.cannot_start(apptainer.ensure(), "unshare --user failed")
        for kind in ("uid", "gid"):
            Path(f"/proc/{holder.pid}/{kind}_map").write_text("0 0 65536")
        yield ["nsenter", "--user", f"--target={holder.pid}", "unshare", "--mount"]


def _reclaim(folder: Path) -> None:
    """Take back what %post gave to other users, here and in the folders of killed builds.

    Such files belong to subordinate ids, so only the build's fake root can read or delete them.
    """
    if os.geteuid() == 0:
        return
    program, definition = apptainer.ensure(), folder / "reclaim.def"
    names = [path.name for path in (folder, *build_folder.abandoned())]
    definition.write_text(f"Bootstrap: scratch\n%pre\nchown -hR 0:0 {shell.join(names)}\n")
    command = program.build_command(folder / "nothing", definition)
    process.run(command, env=program.environ(folder), cwd=folder.parent, check=False)


def _make_readable(rootfs: Path) -> None:
    """Let all users read the files. They will belong to root, and no job runs as root."""
    process.run(["chmod", "-R", "u+rwX,go+rX", rootfs])
