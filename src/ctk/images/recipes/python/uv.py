"""Runs uv: on the host while it only moves files, in a container when it has to build a package."""

from __future__ import annotations

import os
import re
import sys
import venv
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ctk.common import paths, process
from ctk.common.errors import CtkError
from ctk.images import tools
from ctk.images.apptainer import Mount
from ctk.images.recipes.python import build_failures
from ctk.images.recipes.python.build_failures import NeedsBuild, NeedsPackages
from ctk.images.recipes.python.interpreter import Interpreter
from ctk.images.recipes.python.toolchain import Toolchain
from ctk.images.recipes.state import BuildState
from ctk.images.requirements.model import without_credentials

_REFUSAL = "ctk builds packages only inside a container"
# uv questions an interpreter in isolated mode, and runs a package's build without it.
_REFUSE_TO_BUILD = (
    f"import os, sys; sys.flags.isolated or (os.write(2, b'{_REFUSAL}'), os._exit(1))\n"
)
_NEWEST_MANYLINUX = 40


@dataclass(frozen=True)
class Uv:
    state: BuildState
    python: Interpreter
    toolchain: Toolchain
    options: list[str]  # where packages come from
    hashes: dict[str, list[str]]  # those that the project's files require, by package
    wheels_only: bool = False  # resolving raises NeedsBuild where it would compromise
    # Resolving calls this with the releases that have no wheel. It may object, by raising.
    before_building: Callable[[list[str]], None] = lambda packages: None
    postponed: Sequence[str] = ()  # resolving leaves these out, as uv's errors name them
    # If builds see the image's packages, this is all about those that affects what is built.
    built_beside: object = None
    variables: Mapping[str, str] = field(default_factory=dict)  # for builds

    def on_host(self, arguments: Sequence[str | Path], *, what: str, cache: Path) -> None:
        python, words = self.python, [*arguments, *self.options]
        on_host(self.state, words, python.version, python.glibc, what=what, cache=cache)

    def in_container(
        self,
        arguments: Sequence[str | Path],
        *,
        what: str,
        folder: Path,
        cache: Path | None = None,
        mounts: Sequence[Mount] = (),
    ) -> None:
        """Run uv in a container with a compiler. `folder` is writable there, under its own path."""
        plan, cache = self.state.plan, cache or shared_cache()
        cache.mkdir(parents=True, exist_ok=True)
        env, sources = self.state.indexes.for_container([*self.options, *plan.requirements.pip])
        mounts = [
            *sources,
            Mount(tools.uv_executable(), "/.ctk/bin/uv"),
            Mount(cache, "/.ctk/cache", writable=True),
            Mount(folder, str(folder), writable=True),
            *mounts,
        ]
        env |= settings(Path("/.ctk/cache")) | {
            "PREPEND_PATH": str(Path(self.python.inside).parent),
            "UV_LINK_MODE": "copy",
            **self.variables,
        }
        limits, constraints = folder / "build-constraints.txt", [build_failures.NO_OTHER_TORCH]
        is_isolated = self.built_beside is None
        command: process.Command = [
            *("/.ctk/bin/uv", "pip", *arguments, *self.options, "--python", self.python.inside),
            f"--build-constraints={limits.as_uri()}" if is_isolated else "--no-build-isolation",
            *(["--offline"] if plan.is_downloaded else []),
        ]
        while True:
            limits.write_text("\n".join(constraints), encoding="utf-8")
            try:
                tree = self.toolchain.tree()
                self.state.step_runner.as_root(tree, command, what=what, env=env, mounts=mounts)
                return
            except process.CommandFailed as error:
                output, failure = error.result.stdout, _without_secrets(error)
            older = [tool for tool in build_failures.older_tools(output) if tool not in constraints]
            if not (is_isolated and older):
                break
            constraints += older
        if is_isolated and (module := build_failures.missing_module(output)):
            raise NeedsPackages(failure.cause, build_failures.failed_package(output), module)
        raise failure


def on_host(
    state: BuildState,
    arguments: Sequence[str | Path],
    python: str,
    glibc: str,
    *,
    what: str,
    cache: Path | None = None,
) -> None:
    """Run uv on this machine, for an image's Python and C library."""
    scratch = state.layers.scratch
    command: process.Command = [
        *(tools.uv_executable(), "pip", *arguments, "--no-build-isolation"),
        *("--python", _refusing_python(scratch), "--python-version", python),
        *("--python-platform", platform_name(state.layers.arch, glibc)),
    ]
    env = state.indexes.for_host() | settings(cache or shared_cache()) | {"TMPDIR": str(scratch)}
    try:
        process.run(command, what=what, env=env, cwd=scratch, on_line=state.pool.show)
    except process.CommandFailed as error:
        if _REFUSAL in error.result.stdout:
            raise NeedsBuild(build_failures.failed_package(error.result.stdout)) from None
        raise _without_secrets(error) from None


def shared_cache() -> Path:
    """Return uv's cache of index pages and built packages."""
    return paths.cache_dir() / "downloads" / "uv"


def platform_name(arch: str, glibc: str) -> str:
    minor = min(int(glibc.split(".")[1]), _NEWEST_MANYLINUX)
    minor = minor if minor >= 31 else 28 if minor >= 28 else 17  # those that uv has names for
    return f"{arch}-manylinux_2_{minor}"


def settings(cache: Path) -> dict[str, str]:
    return {
        "UV_CACHE_DIR": str(cache),
        "UV_PYTHON_DOWNLOADS": "never",
        "NO_COLOR": "1",
        "UV_NO_WRAP": "1",
    }


def _refusing_python(scratch: Path) -> Path:
    folder = scratch / "refusing-python"
    if not folder.exists():
        fresh = scratch / os.urandom(8).hex()
        venv.create(fresh, symlinks=True)
        version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        (fresh / "lib" / version / "site-packages/refuse.pth").write_text(_REFUSE_TO_BUILD)
        with suppress(OSError):  # another thread was quicker
            fresh.rename(folder)
    return folder / "bin/python"


def _without_secrets(error: CtkError) -> CtkError:
    return CtkError(re.sub(r"\n\s*Using CPython.*", "", without_credentials(error.cause)))
