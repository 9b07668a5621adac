"""Steps that run in the image as root: apt and `run`. A step's layer holds what it changed."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ctk.common import messages, process, trees
from ctk.common.errors import CtkError
from ctk.images import build_folder, tools
from ctk.images.apptainer import Mount
from ctk.images.recipes import layers, startup, step_runner
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.state import BuildState
from ctk.images.sif import squashfs

# Logs and caches differ from one build to the next, and no job needs them.
DISPOSABLE = re.compile(
    r"(tmp|var/tmp|var/log|var/cache/apt|var/lib/apt/lists|run|\.ctk)/.+"
    r"|var/(lib/dpkg|cache/debconf)/[^/]+-old|var/cache/ldconfig/aux-cache|etc/(hosts|machine-id)"
)
_APT_CONFIG = """\
APT::Sandbox::User "root";
APT::Install-Recommends "false";
Acquire::Languages "none";
Acquire::Retries "3";
Dpkg::Use-Pty "false";
Dpkg::Options:: "--force-unsafe-io";
Dir::State::lists "/.ctk/apt/lists";
Dir::Cache "/.ctk/apt";
"""

_Snapshot = dict[str, tuple[int, ...]]


def apt(state: BuildState, below: Sequence[Layer], steps: Sequence[Sequence[str]]) -> list[Layer]:
    """Return `below`, and one more layer for each group of packages."""
    result, tree, in_tree = list(below), state.layers.new_folder(), 0

    def install(names: Sequence[str], layer: Path) -> None:
        nonlocal in_tree
        state.layers.stack(result[in_tree:], tree)
        if not (tree / "usr/bin/apt-get").exists():
            raise CtkError(
                f"the base {state.plan.base} has no apt-get.",
                "Install its system packages with a `run` step instead of `apt`.",
            )
        update = "" if in_tree else "apt-get -o APT::Update::Error-Mode=any update && "
        with state.apt_turn, _recording(state, tree, layer) as run:
            script = f'{update}apt-get install --yes -- "$@"'
            run(["/bin/sh", "-c", script, "sh", *names], f"installing {' '.join(names)}")
        in_tree = len(result) + 1

    for names in steps:
        inputs = [[layer.key for layer in result], names, state.updated]
        result.append(state.layers.get("apt", inputs, partial(install, names)))
    build_folder.remove(tree)
    return result


def run_steps(state: BuildState, below: Sequence[Layer], start: Layer, inputs: object) -> Layer:
    """Return the layer of the `run` steps. Any change below them runs them again."""

    def fill(layer: Path) -> None:
        with state.pool.step("Unpacking the image for its `run` steps"):
            build_folder.require_space(3 * sum(lower.file.stat().st_size for lower in below))
            tree = state.layers.stack([*below, start])
        with _recording(state, tree, layer) as run:
            for step in state.plan.run:
                with state.pool.step(f"Running {title(step)}"):
                    run(startup.bash_strict(step), f"step `{title(step)}`")
        if any(Path(entry).is_file() for entry in trees.entries_under(layer / "root")):
            messages.warn(
                "a `run` step wrote files under /root, where no job will look, since HOME is then "
                "the user's own. Put them under /opt."
            )
        build_folder.remove(tree)

    return state.layers.get("run", [[layer.key for layer in below], inputs], fill)


def title(script: str) -> str:
    first, *more = script.strip().splitlines()
    return first[:70] + (" ..." if more or len(first) > 70 else "")


@contextmanager
def _recording(
    state: BuildState, tree: Path, layer: Path
) -> Iterator[Callable[[process.Command, str], object]]:
    """Yield a function that runs commands in `tree`, and then copy what they changed to `layer`."""
    env, mounts = state.indexes.for_container()
    apt_folder = state.layers.scratch / "apt"
    for name in ("lists", "archives"):
        (apt_folder / name / "partial").mkdir(parents=True, exist_ok=True)
    (apt_folder / "apt.conf").write_text(_APT_CONFIG + _host_apt_settings(env))
    mounts += [
        Mount(apt_folder, "/.ctk/apt", writable=True),
        Mount(tools.uv_executable(), "/.ctk/bin/uv"),
    ]
    env |= {
        "APT_CONFIG": "/.ctk/apt/apt.conf",
        "DEBIAN_FRONTEND": "noninteractive",
        "APPEND_PATH": "/.ctk/bin",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        "UV_NO_CACHE": "1",
        "UV_SYSTEM_PYTHON": "1",
    }
    step_runner.make_mount_points(tree, mounts)
    step_runner.copy_hosts(tree)
    before, started = _snapshot(tree), time.time() - 1
    yield lambda words, what: state.step_runner.as_root(
        tree, words, what=what, env=env, mounts=mounts
    )
    build_folder.make_writable(tree)
    _copy_changes(tree, before, layer)
    layers.fix_times(layer, newer_than=started)


def _host_apt_settings(env: dict[str, str]) -> str:
    """Return the host's proxy for apt, its tolerance of old mirrors, and its certificates."""
    lines = [f'Acquire::https::CaInfo "{env["SSL_CERT_FILE"]}";'] if "SSL_CERT_FILE" in env else []
    return "".join(f"{line}\n" for line in [*lines, *host_apt_options()])


def host_apt_options() -> list[str]:
    if not shutil.which("apt-config"):
        return []
    settings = process.run(["apt-config", "dump"], check=False).stdout
    return re.findall(r'(?mi)^Acquire::(?:https?::Proxy(?:::\S+)?|Check-[\w-]+) ".+";$', settings)


def _snapshot(tree: Path) -> _Snapshot:
    found: _Snapshot = {}
    folders = [""]
    for folder in folders:
        for entry in os.scandir(tree / folder):
            path, status = folder + entry.name, entry.stat(follow_symlinks=False)
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{path}/")
                found[path] = ()
            else:
                found[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return found


def _copy_changes(tree: Path, before: _Snapshot, layer: Path) -> None:
    after = _snapshot(tree)
    for path, state in after.items():
        if before.get(path) == state or DISPOSABLE.fullmatch(path):
            continue
        source, copy = tree / path, layer / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        if state == ():
            copy.mkdir(exist_ok=True)
            shutil.copymode(source, copy)
        elif source.is_symlink() or source.is_file():
            if not source.is_symlink() and not os.access(source, os.R_OK):
                source.chmod(source.stat().st_mode | 0o400)
            os.link(source, copy, follow_symlinks=False)
    for path in before.keys() - after.keys():
        folder = path.rpartition("/")[0]
        if not folder or after.get(folder) == ():
            mark_deleted(layer / path)


def mark_deleted(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(squashfs.WHITEOUT + path.name).touch()
