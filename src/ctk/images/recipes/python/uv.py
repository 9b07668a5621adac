"""Runs uv: on the host while it only moves files, in a container when it has to build a package."""

from __future__ import annotations

import os
import re
import sys
import venv
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ctk.common import paths, process
from ctk.common.errors import CtkError
from ctk.images import tools
from ctk.images.apptainer import Mount
from ctk.images.recipes.python.interpreter import Interpreter
from ctk.images.recipes.state import BuildState
from ctk.images.requirements.model import without_credentials

_REFUSAL = "ctk builds packages only inside a container"
# uv questions an interpreter in isolated mode, and runs a package's build without it.
_REFUSE_TO_BUILD = (
    f"import os, sys; sys.flags.isolated or (os.write(2, b'{_REFUSAL}'), os._exit(1))\n"
)
_NEWEST_MANYLINUX = 40


class NeedsBuild(Exception):
    """uv had to run a package's own code, which it may not do on the host."""


@dataclass(frozen=True)
class Uv:
    state: BuildState
    python: Interpreter
    toolchain: Callable[[], Path]  # gives a root filesystem with this Python and a compiler
    options: list[str]  # where packages come from
    hashes: dict[str, list[str]]  # those that the project's files require, by package
    wheels_only: bool = False  # resolving raises NeedsBuild where it would compile or compromise

    def on_host(self, arguments: Sequence[str | Path], *, what: str, cache: Path) -> None:
        """Run uv on this machine, for the image's Python and C library."""
        scratch = self.state.layers.scratch
        command: process.Command = [
            *(tools.uv_executable(), "pip", *arguments, *self.options, "--no-build-isolation"),
            *("--python", _refusing_python(scratch), "--python-version", self.python.version),
            *("--python-platform", platform_name(self.state.layers.arch, self.python.glibc)),
        ]
        env = self.state.indexes.for_host() | settings(cache) | {"TMPDIR": str(scratch)}
        try:
            process.run(command, what=what, env=env, cwd=scratch, on_line=self.state.pool.show)
        except process.CommandFailed as error:
            if _REFUSAL in error.result.stdout:
                raise NeedsBuild from None
            raise _without_secrets(error) from None

    def in_container(self, arguments: Sequence[str | Path], *, what: str, folder: Path) -> None:
        """Run uv in a container with a compiler. `folder` is writable there, under its own path."""
        requirements, cache = self.state.plan.requirements, shared_cache()
        cache.mkdir(parents=True, exist_ok=True)
        env, mounts = self.state.indexes.for_container([*self.options, *requirements.pip])
        mounts += [
            Mount(tools.uv_executable(), "/.ctk/bin/uv"),
            Mount(cache, "/.ctk/cache", writable=True),
        ]
        mounts += [Mount(folder, str(folder), writable=True)]
        env |= settings(Path("/.ctk/cache")) | {
            "PREPEND_PATH": str(Path(self.python.inside).parent),
            "UV_LINK_MODE": "copy",
        }
        command = ["/.ctk/bin/uv", "pip", *arguments, *self.options, "--python", self.python.inside]
        try:
            self.state.step_runner.as_root(
                self.toolchain(), command, what=what, env=env, mounts=mounts
            )
        except process.CommandFailed as error:
            raise _without_secrets(error) from None


def shared_cache() -> Path:
    """Return uv's cache of index pages and built packages."""
    return paths.cache_dir() / "downloads" / "uv"


def platform_name(arch: str, glibc: str) -> str:
    minor = min(int(glibc.split(".")[1]), _NEWEST_MANYLINUX)
    minor = minor if minor >= 31 else 28 if minor >= 28 else 17  # those that uv has names for
    return f"{arch}-manylinux_2_{minor}"


def settings(cache: Path) -> dict[str, str]:
    return {"UV_CACHE_DIR": str(cache), "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}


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
