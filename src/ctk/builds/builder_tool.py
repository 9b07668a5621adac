"""The Python and the libraries with which ctk's builder runs on a cluster."""

from __future__ import annotations

import sys
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from ctk.builds.cluster_tools import OLDEST_GLIBC, Tool
from ctk.clusters.probe import Facts
from ctk.common import process
from ctk.common.errors import CtkError
from ctk.images import digests, tools
from ctk.images.recipes.indexes import Indexes
from ctk.images.recipes.python import uv
from ctk.images.requirements.model import without_credentials

_PYTHON = "3.12"
_CPUS_THAT_UV_KNOWS = ("x86_64", "aarch64")
_NOT_FOR_BUILDS = ("huggingface-hub",)


def for_cluster(facts: Facts) -> Tool:
    libraries = _libraries()
    packages = [f"python={_PYTHON}", tools.SQUASHFS_TOOLS]
    if facts.arch not in _CPUS_THAT_UV_KNOWS:
        packages.append("pip")
    name = f"builder-{digests.of_data(packages, libraries, facts.arch)[:16]}"
    fill = partial(_add_libraries, libraries, facts)
    return Tool("ctk's builder", facts.own_runtime.with_name(name), packages, fill)


def _libraries() -> list[str]:
    """The versions on this machine, so that the same uv resolves the same packages there."""
    needed = map(Requirement, metadata.requires("apptainer-ctk") or [])
    names = [each.name for each in needed if not each.marker and each.name not in _NOT_FOR_BUILDS]
    return [f"{name}=={metadata.version(name)}" for name in names]


def _add_libraries(libraries: list[str], facts: Facts, folder: Path) -> None:
    if facts.arch not in _CPUS_THAT_UV_KNOWS:
        (folder / "requirements.txt").write_text("\n".join(libraries), encoding="utf-8")
        return
    indexes = Indexes.of_user(folder)  # a project's own index need not have these
    command: process.Command = [
        *(tools.uv_executable(), "pip", "install", "--quiet", "--target", folder / "packages"),
        *("--python", sys.executable, "--python-version", _PYTHON, "--only-binary", ":all:"),
        *("--python-platform", uv.platform_name(facts.arch, facts.glibc or OLDEST_GLIBC)),
        *indexes.options,
        *libraries,
    ]
    env = indexes.for_host() | uv.settings(uv.shared_cache()) | {"UV_LINK_MODE": "copy"}
    try:
        process.run(command, what="downloading the libraries of ctk's builder", env=env, cwd=folder)
    except process.CommandFailed as error:
        advice = "They come from your default package index. Check the network and pip's settings."
        raise CtkError(without_credentials(error.cause), advice) from None
