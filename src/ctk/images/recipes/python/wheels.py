"""One layer for each Python package, so that a package is installed and compressed only once."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ctk.common import messages, paths
from ctk.common.errors import CtkError
from ctk.images import build_cache, build_folder
from ctk.images.recipes import layers, lock, steps
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.python import build_failures, interpreter, torch_builds, wheel_files
from ctk.images.recipes.python.build_failures import NeedsBuild
from ctk.images.recipes.python.uv import Uv
from ctk.images.recipes.startup import PREFIX
from ctk.images.requirements.model import Requirements, without_credentials

# uv starts a script with a line that names its interpreter or, for a long path, with three.
_SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|/.*python.*)\n")
_TRACES = ("uv_cache.json", "uv_build.json")
_ORIGIN = "direct_url.json"
# Started first, so that the other cores are not left idle at the end.
_LARGE = ("torch", "tensorflow", "jax", "nvidia", "triton", "sympy", "scipy")
_ROOM_BYTES = {"nvidia": 500_000_000, "torch": 2_000_000_000, "tensorflow": 3_000_000_000}


def layers_of(runner: Uv, pins: list[lock.PipPin], *, only_download: bool = False) -> list[Layer]:
    """Install the wheels that are not cached, side by side, and return the layers of all."""
    pool = runner.state.pool
    missing = [pin for pin in pins if not cached(runner, pin)]
    missing.sort(key=lambda pin: [not pin.name.startswith(name) for name in _LARGE])
    build_folder.require_space(sum(_ROOM_BYTES.get(pin.name.split("-")[0], 0) for pin in missing))
    get = download if only_download else layer
    making = {pool.start(_from_its_index, get, runner, pin): pin.name for pin in missing}
    verb = "Downloading" if only_download else "Installing"
    pool.finish(list(making), f"{verb} {messages.abbreviated([*making.values()])}", names=making)
    return [] if only_download else [layer(runner, pin) for pin in pins]


def _from_its_index(
    get: Callable[[Uv, lock.PipPin], object], runner: Uv, pin: lock.PipPin
) -> object:
    state, found = runner.state, []
    if state.plan.is_downloaded:
        return get(runner, pin)
    # ctk reads PyTorch's index itself first: uv stops at a page that it cannot read, even if the
    # user's own folder or index has the file.
    if index := torch_builds.with_index(pin).index:
        python, names = runner.python.minor, [pin.name]
        found = torch_builds.look_for(state.plan, state.indexes, index, python=python, names=names)
    links = torch_builds.links_for(state.plan, found)
    try:
        return get(replace(runner, options=[*runner.options, *links]), pin)
    except CtkError as error:
        if found or not index:
            raise
        advice = f"Try again later, or {torch_builds.CHECK_THE_INDEX}."
        raise CtkError(error.cause, advice) from None


def cached(runner: Uv, pin: lock.PipPin) -> Layer | None:
    return runner.state.layers.cached(pin.name, _inputs(runner, pin))


def layer(runner: Uv, pin: lock.PipPin) -> Layer:
    def fill(tree: Path) -> None:
        folder = runner.state.layers.new_folder()
        with suppress(FileNotFoundError):
            _download_folder(runner, pin).replace(folder)
        if any(folder.glob("*.whl")):
            offline = ["--offline", "--no-index", f"--find-links={folder.as_uri()}"]
            _install(replace(runner, options=offline), pin, folder)
        elif not (folder / "target").exists():
            _install(runner, pin, folder)
        move(folder / "target", tree, runner.python)
        build_folder.remove(folder)
        interpreter.compile_bytecode(runner.state, tree, runner.python)

    return runner.state.layers.get(pin.name, _inputs(runner, pin), fill)


def download(runner: Uv, pin: lock.PipPin) -> None:
    """Put a package in the cache, from which `layer` takes it with no network."""

    def fill(folder: Path) -> None:
        if not wheel_files.download(runner, pin, folder):
            _install(runner, pin, folder)
            build_folder.remove(folder / "cache")

    _download_once(runner, pin, fill)


def download_source(runner: Uv, pin: lock.PipPin) -> None:
    """Do the same for a package that a job is to build. uv keeps the source of a failed build."""

    def fill(folder: Path) -> None:
        try:
            _install(runner, pin, folder)
        except CtkError as error:
            if not build_failures.missing_module(error.cause):  # the job has that one
                raise
            build_folder.remove(folder / "target")  # or it would pass for the built package

    _download_once(runner, pin, fill)


def _download_once(runner: Uv, pin: lock.PipPin, fill: Callable[[Path], None]) -> None:
    kept = _download_folder(runner, pin)
    with build_cache.lock(kept.name, waiting_for=f"another build to download {pin.name}"):
        if not kept.exists():
            fill(folder := runner.state.layers.new_folder())
            (folder / "pin.txt").unlink(missing_ok=True)  # it may hold a password
            kept.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(kept)


def _download_folder(runner: Uv, pin: lock.PipPin) -> Path:
    return paths.cache_dir() / "downloads" / runner.state.layers.key(pin.name, _inputs(runner, pin))


def replaced(runner: Uv, pins: Sequence[lock.PipPin]) -> list[Layer]:
    """Make a layer that deletes the packages of conda or the base which these pins replace."""
    site = runner.python.site_packages
    present = [runner.python.present.get(pin.name) for pin in pins]
    to_delete = [path for path in present if path and str(path.parent).endswith(site)]

    def fill(tree: Path) -> None:
        for info in to_delete:
            record = (info / "RECORD").read_text() if (info / "RECORD").exists() else ""
            files = [row[0] for row in csv.reader(record.splitlines()) if row]
            for file in [info.name, *(name for name in files if not name.startswith(info.name))]:
                if (inside := os.path.normpath(f"{site}/{file}")).startswith(PREFIX):
                    steps.mark_deleted(tree / inside[1:])
        layers.fix_times(tree)

    inputs = [runner.python.layer.key, [path.name for path in to_delete]]
    return [runner.state.layers.get("replaced", inputs, fill)] if to_delete else []


def _requirement(pin: lock.PipPin, requirements: Requirements) -> str:
    """Return a pin's line, with the credentials that the recipe has and the lock does not."""
    line = pin.requirement(requirements.root)
    for origin in re.findall(r"://[^/@\s]+@[^/\s]+/", " ".join(requirements.pip)):
        line = line.replace(without_credentials(origin), origin)
    return line


def _inputs(runner: Uv, pin: lock.PipPin) -> object:
    python = runner.python
    system = system_inputs(runner) if pin.needs_build else None
    return [pin.version, pin.hashes, pin.url, python.minor, python.glibc, system]


def system_inputs(runner: Uv) -> object:
    """Return what else decides a package that is built from source: libraries and headers."""
    plan = runner.state.plan
    return runner.built_beside or [plan.base, plan.apt_steps]


def _install(runner: Uv, pin: lock.PipPin, folder: Path) -> None:
    (folder / "pin.txt").write_text(
        _requirement(pin, runner.state.plan.requirements), encoding="utf-8"
    )
    arguments: list[str | Path] = [
        *("install", "--no-deps", "--quiet", "--requirements", folder / "pin.txt"),
        *("--prefix", folder / "target"),
    ]
    what = f"installing {pin.name} {pin.version}"
    if not pin.needs_build:
        try:
            # A cache of its own, gone afterwards, or every wheel would be on disk twice.
            runner.on_host(arguments, what=what, cache=folder / "cache")
            return
        except NeedsBuild:
            pass
    # uv's shared cache would hand back what it once compiled for another torch or other GPUs.
    cache = folder / "cache" if runner.built_beside else None
    runner.in_container(arguments, what=what, folder=folder, cache=cache)


def move(
    installed: Path, tree: Path, python: interpreter.Interpreter, *, keep_origin: bool = False
) -> None:
    """Put an installation in its place, without the traces of where and when it was made."""
    traces = _TRACES if keep_origin else (*_TRACES, _ORIGIN)
    prefix, site = tree / PREFIX[1:], tree / python.site_packages[1:]
    # The installing Python may be another version, or have another layout, than the image's.
    sites = [path for path in installed.glob("**/python3*/*-packages") if "lib64" not in path.parts]
    sites = [min(sites, key=lambda path: len(path.parts))] if sites else []
    site.parent.mkdir(parents=True)
    for folder in sites:
        folder.rename(site)
        build_folder.remove(folder.parent)
    for source in sorted(installed.rglob("*")):
        if not source.is_dir() and source.name != ".lock":
            destination = prefix / source.relative_to(installed)
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
    new_names = {}
    for script in filter(_point_at_python, sorted(prefix.glob("bin/*"))):
        # uv names this one after the Python that installs it.
        name = re.sub(r"^pip3\.\d+$", f"pip{python.minor}", script.name)
        script.rename(script.with_name(name))
        new_names[f"../../../bin/{script.name}"] = f"../../../bin/{name}"
    for info in site.glob("*.dist-info"):
        for name in traces:
            (info / name).unlink(missing_ok=True)
        _correct_record(info / "RECORD", new_names, traces)


def _point_at_python(script: Path) -> bool:
    with script.open("rb") as file:
        if not _SHEBANG.match(file.read(4096)):
            return False
    script.write_bytes(_SHEBANG.sub(f"#!{PREFIX}/bin/python\n".encode(), script.read_bytes()))
    return True


def _correct_record(record: Path, rewritten: dict[str, str], traces: Sequence[str]) -> None:
    rows = [row for row in csv.reader(record.read_text(encoding="utf-8").splitlines()) if row]
    kept = [[rewritten[row[0]], "", ""] if row[0] in rewritten else row for row in rows]
    record.unlink()
    with record.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            row for row in kept if not row[0].endswith(tuple(f"-info/{name}" for name in traces))
        )
