"""Podman and Buildah. If neither is installed, ctk can fetch Buildah."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ctk.common import paths, process
from ctk.common.errors import CtkError
from ctk.images import tools
from ctk.images.imported.engine import DefinitionBase, Engine, on_path


@dataclass(frozen=True)
class Daemonless:
    """Podman or Buildah, which share their builder and their storage."""

    name: str
    command: tuple[str, ...]
    build_options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    policy: tuple[str, ...] = ()

    def environ(self) -> dict[str, str]:
        environ = {**os.environ, **self.variables}
        if not Path(environ.get("DOCKER_CONFIG", ""), "config.json").exists():
            environ.pop("DOCKER_CONFIG", None)  # Buildah stops at a missing file; Docker does not
        return environ

    def build_command(self, *, ignore: Path | None, pull: bool) -> list[str]:
        return [
            *(*self.command, "build", *self.policy, *self.build_options),
            # The OCI format would ignore SHELL, on which conda Dockerfiles rely.
            *("--layers", "--force-rm", "--format=docker"),
            # Naming a file also keeps a .containerignore from hiding what Docker would copy.
            f"--ignorefile={ignore or os.devnull}",
            *(["--pull=newer"] if pull else []),
        ]

    def image_id(self, tag: str) -> str:
        listing = [*self.command, "images", "--quiet", "--no-trunc", tag]
        return process.run(listing, env=self.environ()).stdout.split()[0]

    def export(self, image: str, folder: Path) -> None:
        # A relative path, since a colon in it would start a tag.
        if self.name == "podman":
            words = ["save", "--format=oci-dir", "--uncompressed", "--output", folder.name, image]
        else:
            words = ["push", *self.policy, "--disable-compression", image, f"oci:{folder.name}"]
        process.run([*self.command, *words], env=self.environ(), cwd=folder.parent)

    def definition_base(self, tag: str, archive: Path) -> DefinitionBase:
        # %pre already runs in a user namespace, which the engine would take for the real root's.
        variables = {**self.variables, "_CONTAINERS_USERNS_CONFIGURED": "done"}
        push = [*self.command, "push", *self.policy, tag, f"oci-archive:{archive}"]
        before = [
            ["export", *map("=".join, variables.items())],
            ["mkdir", "-p", str(archive.parent)],
        ]
        return DefinitionBase("oci-archive", str(archive), before, [push])


def find_podman() -> Engine:
    return _working(Daemonless("podman", (on_path("podman"),)))


def find_buildah() -> Engine:
    # Chroot isolation needs neither cgroups nor an OCI runtime, so it works on login nodes too.
    options = ("--isolation=chroot",)
    if program := shutil.which("buildah"):
        return _working(Daemonless("buildah", (program,), options))
    if sys.platform != "linux":
        raise CtkError("runs only on Linux.")
    if not _can_map_many_users():
        raise CtkError(
            "ctk can fetch it once you have newuidmap (package uidmap) and a line in /etc/subuid."
        )
    prefix = tools.install("buildah", "buildah>=1.40", "netavark").parent
    home = paths.cache_dir() / "buildah"
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    # Docker's reading of a short name such as python:3.12, where Buildah would ask.
    (home / "registries.conf").write_text('unqualified-search-registries = ["docker.io"]\n')
    storage = (f"--root={home}/storage", f"--runroot={home}/run")
    variables = {
        "CONTAINERS_HELPER_BINARY_DIR": str(prefix / "lib/podman"),
        "CONTAINERS_REGISTRIES_CONF": os.environ.get("CONTAINERS_REGISTRIES_CONF")
        or str(home / "registries.conf"),
        "TMPDIR": str(home / "tmp"),  # where RUN --mount=type=cache lives
    }
    policy = (f"--signature-policy={prefix}/etc/containers/policy.json",)
    command = (str(prefix / "bin/buildah"), *storage)
    return _working(Daemonless("buildah", command, options, variables, policy))


def _working(engine: Daemonless) -> Engine:
    answer = process.run([*engine.command, "info"], env=engine.environ(), check=False, timeout=60)
    if not answer.ok:
        raise CtkError(process.last_lines(answer.stderr, 1).strip())
    return engine


def _can_map_many_users() -> bool:
    """Say whether the user has subordinate ids, which package managers need to change owners."""
    if os.geteuid() == 0:
        return True
    with suppress(OSError, KeyError):
        user = f"{re.escape(pwd.getpwuid(os.geteuid()).pw_name)}|{os.geteuid()}"
        has_range = re.search(rf"^({user}):", Path("/etc/subuid").read_text(), re.MULTILINE)
        return bool(has_range and shutil.which("newuidmap"))
    return False
