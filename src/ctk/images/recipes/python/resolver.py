"""Has uv turn a recipe's requirements into pins with hashes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.common.errors import CtkError, NoSolution
from ctk.images.recipes import lock
from ctk.images.recipes.python import own_sources, provided, uv
from ctk.images.recipes.python.build_failures import NeedsBuild, NeedsPackages
from ctk.images.recipes.python.uv import Uv
from ctk.images.recipes.python.wheelhouses import Wheelhouses
from ctk.images.requirements import pip_lines
from ctk.images.requirements.model import Requirements, name_of, without_credentials

_COPIES = "own"


def resolve(
    runner: Uv, lines: list[str], previous: Sequence[lock.PipPin], bounds: Sequence[str] = ()
) -> list[lock.PipPin]:
    """Resolve `lines`, keeping the `previous` versions if possible. `bounds` are constraints."""
    staying = provided.staying(runner.python.versions, lines)
    try:
        pins = _resolve(runner, lines, previous, bounds, staying, suits_them=True)
    except NoSolution:  # a declared range is often narrower than what works
        if not staying:
            raise
        pins = _resolve(runner, lines, previous, bounds, staying, suits_them=False)
    return [_with_hashes(it, runner.hashes.get(it.name)) for it in pins if it.name not in staying]


def _resolve(
    runner: Uv,
    lines: list[str],
    previous: Sequence[lock.PipPin],
    bounds: Sequence[str],
    staying: Mapping[str, str],
    *,
    suits_them: bool,
) -> list[lock.PipPin]:
    state, folder = runner.state, runner.state.layers.new_folder()
    requirements, constraints = state.plan.requirements, Requirements(state.plan.requirements.root)
    for path in state.indexes.constraints:
        pip_lines.read_file(constraints, path, as_constraints=True)
    own = own_sources.to_resolve(state.plan, runner.python.minor, folder / _COPIES)
    lines = [line for line in [*lines, *own] if not _is_postponed(runner, line, folder)]
    postponed = filter(None, map(name_of, runner.postponed))
    suiting = provided.as_constraints(staying, folder) if suits_them else {}
    bounds = [*bounds, *suiting.values()]
    excluded = [*sorted(staying.keys() - suiting.keys()), *_locked_own_names(runner), *postponed]
    texts = {
        "in.txt": lines,
        "constraints.txt": [*state.plan.constraints(), *constraints.constraints, *bounds],
        "excluded.txt": excluded,
        "pylock.toml": ['lock-version = "1.0"', 'created-by = "ctk"', *_preferences(previous)],
    }
    for name, text in texts.items():
        (folder / name).write_text("\n".join(text) + "\n", encoding="utf-8")
    arguments: list[str | Path] = [
        *("compile", folder / "in.txt", "--quiet", "--output-file", folder / "pylock.toml"),
        # As URLs, because uv splits these two options at spaces.
        *("--constraints", (folder / "constraints.txt").as_uri()),
        *("--excludes", (folder / "excluded.txt").as_uri()),
    ]
    local = Wheelhouses(runner.options, folder)
    try:
        _compile(runner, arguments, local, folder)
    except NeedsPackages as error:
        package = error.package or _failing_address(runner, lines, folder)
        error.package = _without_scratch(package, folder)
        raise
    except CtkError as error:
        raise (NoSolution(error.cause) if "No solution" in error.cause else error) from None
    pylock = userfiles.read_toml(folder / "pylock.toml", max_bytes=userfiles.MAX_GENERATED_BYTES)
    packages = pylock.get("packages", [])
    pins = [
        _pin(requirements, package, folder) for package in packages if "directory" not in package
    ]
    local.put_real_hashes(pins)
    # A version that was locked keeps its hashes, so that a swapped file is noticed.
    old = {(pin.name, pin.version): pin for pin in previous if pin.hashes and not pin.url}
    return [pin if pin.url else old.get((pin.name, pin.version), pin) for pin in pins]


def _compile(runner: Uv, arguments: list[str | Path], local: Wheelhouses, folder: Path) -> None:
    what = "resolving the Python packages"
    try:
        replace(runner, options=local.options).on_host(
            arguments, what=what, cache=uv.shared_cache()
        )
    except NeedsBuild as needed:
        runner.before_building([needed.package])
        runner.in_container(arguments, what=what, folder=folder)


def _failing_address(runner: Uv, lines: list[str], folder: Path) -> str:
    """Find out which folder or bare URL failed to build, since uv does not say."""
    addresses = [line.partition("[")[0] for line in lines if not name_of(line)]
    for address in addresses[:-1]:
        (folder / "one.txt").write_text(address, encoding="utf-8")
        try:
            arguments = ["compile", "--no-deps", "--quiet", str(folder / "one.txt")]
            runner.in_container(arguments, what=f"reading {address}", folder=folder)
        except NeedsPackages:
            return address
    return "".join(addresses[-1:])


def _is_postponed(runner: Uv, line: str, folder: Path) -> bool:
    """uv can leave out a package by its name, but a folder or a bare URL has none."""
    address = _without_scratch(line, folder).partition("[")[0]
    return any(package.rpartition(" @ ")[2] == address for package in runner.postponed)


def _without_scratch(text: str, folder: Path) -> str:
    return text.replace((folder / _COPIES).as_uri(), "file://")


def _locked_own_names(runner: Uv) -> list[str]:
    """Another package may depend on one of these, which must not then come from an index."""
    plan = runner.state.plan
    locked = (each for each in plan.own_packages if each.folder in plan.requirements.locked_code)
    return list(filter(None, (own_sources.name_of(each, runner.python.minor) for each in locked)))


def _preferences(previous: Sequence[lock.PipPin]) -> list[str]:
    entries = [
        f'[[packages]]\nname = "{pin.name}"\nversion = "{pin.version}"'
        for pin in previous
        if not pin.url
    ]
    return entries or ["packages = []"]


def _pin(requirements: Requirements, package: dict[str, Any], folder: Path) -> lock.PipPin:
    pin = lock.PipPin(name=canonicalize_name(package["name"]), version=package.get("version", ""))
    files = package.get("wheels") or [package.get("archive") or package.get("sdist") or {}]
    pin.hashes = sorted(f"sha256:{file['hashes']['sha256']}" for file in files if _has_hash(file))
    origin = package.get("vcs") or package.get("archive") or {}
    url = origin.get("url") or (folder / origin.get("path", "")).resolve().as_uri()
    if "vcs" in package:
        url = f"git+{url}@{origin['commit-id']}"
    if origin:
        part = f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
        pin.url = without_credentials(url).replace(requirements.root.as_uri(), ".") + part
    pin.needs_build = "wheels" not in package and not url.endswith(".whl")
    return pin


def _has_hash(file: dict[str, Any]) -> bool:
    return "sha256" in file.get("hashes", {})


def _with_hashes(pin: lock.PipPin, required: list[str] | None) -> lock.PipPin:
    if not required or "+" in pin.version:  # another build of torch has other hashes
        return pin
    if not (hashes := sorted(set(pin.hashes) & set(required))):
        raise CtkError(
            f"no file of {pin.name} {pin.version} for this image has a hash that you require.",
            "Generate the hashes again, for Linux.",
        )
    return pin.model_copy(update={"hashes": hashes})
