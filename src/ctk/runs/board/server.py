"""Starts TensorBoard on this machine: the user's own, or else one that ctk installs."""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ctk.common import locks, messages, paths, process
from ctk.common.errors import CtkError
from ctk.images import tools
from ctk.images.recipes.indexes import Indexes
from ctk.images.requirements.model import without_credentials

_PACKAGES = ("tensorboard>=2.22,<3", "google-crc32c")
_SERVE = Path(__file__).with_name("scripts") / "serve.py"
_ADDRESS = b"ctk: address "
_VARIABLES = {
    # NumPy and the fast loader would start a thread for each core, which a login node may forbid.
    "OPENBLAS_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "4",
    "no_grpc_proxy": "localhost",  # a proxy cannot reach the fast loader
}
_USE_YOUR_OWN = "Install TensorBoard yourself, so that the command `tensorboard` is on your PATH."


@dataclass(frozen=True)
class Server:
    url: str
    child: subprocess.Popen[bytes]
    errors: IO[bytes]

    def failure(self, next_step: str = "") -> CtkError:
        self.errors.seek(0)
        said = process.last_lines(self.errors.read().decode(errors="replace"), 5)
        cause = f"TensorBoard ended with exit code {self.child.wait()}.\n{said}"
        return CtkError(cause.strip(), next_step)


@contextmanager
def serving(logdir: Path, project: Path) -> Iterator[Server]:
    """`project` may have settings for the package index."""
    with ExitStack() as running:
        server = None
        if python := _users_python():
            try:
                server = running.enter_context(_start(python, logdir))
            except CtkError as error:
                messages.warn(f"ctk uses its own TensorBoard, since yours did not start. {error}")
        if not server:
            python = _own_python(project)
            advice = f"Delete {python.parents[1]}, and ctk installs it again."
            server = running.enter_context(_start(python, logdir, advice))
        yield server


@contextmanager
def _start(python: Path, logdir: Path, advice: str = "") -> Iterator[Server]:
    secret, pipe = secrets.token_hex(24), process.PIPE
    env = os.environ | _VARIABLES
    with (
        tempfile.TemporaryFile("a+b") as errors,
        process.start(
            [python, _SERVE, logdir], env=env, stdin=pipe, stdout=pipe, stderr=errors, detached=True
        ) as child,
    ):
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):
            os.write(child.stdin.fileno(), f"{secret}\n".encode())
        with messages.step("Starting TensorBoard"):
            line = next((line for line in child.stdout if line.startswith(_ADDRESS)), b"")
        address = line.removeprefix(_ADDRESS).decode().strip()
        server = Server(f"http://{address}/{secret}/", child, errors)
        if not address:
            raise server.failure(advice)
        yield server


def _users_python() -> Path | None:
    """Find the Python of the user's `tensorboard`, which has their plugins."""
    if not (command := shutil.which("tensorboard")):
        return None
    script = Path(command).resolve()
    with script.open("rb") as file:
        named = Path(os.fsdecode(file.readline(4096).removeprefix(b"#!").strip()))
    candidates = (named, script.with_name("python"), script.with_name("python3"))
    pythons = (path for path in candidates if path.name.startswith("python"))
    return next((path for path in pythons if os.access(path, os.X_OK)), None)


def _own_python(project: Path) -> Path:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    folder = paths.cache_dir() / "tools" / f"tensorboard-python{version}"
    python = folder / "bin/python"
    with locks.exclusive(folder.with_name("tensorboard.lock"), waiting_for="TensorBoard"):
        if not python.exists():  # also if the Python that it leads to has been removed
            _install(folder, project)
    return python


def _install(folder: Path, project: Path) -> None:
    if os.environ.get("CTK_AUTO_INSTALL") == "0":
        raise CtkError(
            "TensorBoard is not installed, and CTK_AUTO_INSTALL=0 keeps ctk from fetching it.",
            _USE_YOUR_OWN,
        )
    uv, indexes = tools.uv_executable(), Indexes.of_user(project)
    partial = folder.with_name(f"{folder.name}.part")
    shutil.rmtree(partial, ignore_errors=True)
    create: process.Command = [uv, "venv", "--no-project", "--python", sys.executable, partial]
    install: process.Command = [uv, "pip", "install", "--python", partial, "--no-build"]
    env = indexes.for_host() | {"UV_NO_CACHE": "1", "NO_COLOR": "1"}
    try:
        with messages.step(f"Installing TensorBoard in {folder}") as show:
            for command in (create, [*install, *indexes.options, *_PACKAGES]):
                what = "Installing TensorBoard"
                process.run(command, what=what, env=env, cwd=folder.parent, on_line=show)
    except process.CommandFailed as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise CtkError(without_credentials(error.cause), _USE_YOUR_OWN) from None
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
