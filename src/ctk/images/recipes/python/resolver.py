"""Has uv turn a recipe's requirements into pins with hashes."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.common.errors import CtkError
from ctk.images.recipes import lock
from ctk.images.recipes.python import uv
from ctk.images.recipes.python.uv import Uv
from ctk.images.recipes.python.wheelhouses import Wheelhouses
from ctk.images.requirements import pip_lines, pyproject
from ctk.images.requirements.model import Requirements, name_of, without_credentials

LARGEST_SOURCE_BYTES = 1_000_000
_DEEPEST_SOURCE = 100  # folders; copytree is recursive
_NOT_SOURCE = (".git", ".venv", "venv", "__pycache__", "node_modules")


class NoSolution(CtkError):
    """The requirements conflict, or ask for what no index has."""


def resolve(
    runner: Uv, lines: list[str], previous: Sequence[lock.PipPin], bounds: Sequence[str] = ()
) -> list[lock.PipPin]:
    """Resolve `lines`, keeping the `previous` versions if possible. `bounds` are constraints."""
    state, folder = runner.state, runner.state.layers.new_folder()
    requirements, constraints = state.plan.requirements, Requirements(state.plan.requirements.root)
    for path in state.indexes.constraints:
        pip_lines.read_file(constraints, path, as_constraints=True)
    provided = _provided(runner, lines)
    texts = {
        "in.txt": [*lines, *_own_code(requirements, folder)],
        "constraints.txt": [*state.plan.constraints(), *constraints.constraints, *bounds],
        "provided.txt": provided,
        "pylock.toml": ['lock-version = "1.0"', 'created-by = "ctk"', *_preferences(previous)],
    }
    for name, text in texts.items():
        (folder / name).write_text("\n".join(text) + "\n", encoding="utf-8")
    arguments: list[str | Path] = [
        *("compile", folder / "in.txt", "--quiet", "--output-file", folder / "pylock.toml"),
        # As URLs, because uv splits these two options at spaces.
        *("--constraints", (folder / "constraints.txt").as_uri()),
        *("--excludes", (folder / "provided.txt").as_uri()),
    ]
    local = Wheelhouses(runner.options, folder)
    try:
        _compile(runner, arguments, local, folder)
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
    pins = [pin if pin.url else old.get((pin.name, pin.version), pin) for pin in pins]
    return [_with_hashes(pin, runner.hashes.get(pin.name)) for pin in pins]


def _compile(runner: Uv, arguments: list[str | Path], local: Wheelhouses, folder: Path) -> None:
    what = "resolving the Python packages"
    try:
        replace(runner, options=local.options).on_host(
            arguments, what=what, cache=uv.shared_cache()
        )
    except uv.NeedsBuild:
        if runner.wheels_only:
            raise
        runner.in_container(arguments, what=what, folder=folder)


def _provided(runner: Uv, lines: list[str]) -> list[str]:
    """List the packages of conda or the base that the recipe's versions allow to stay."""
    present = dict(runner.python.present)
    for line in lines:
        path = present.get(name_of(line))
        if path and not _allows(line, version=path.stem.split("-")[1]):
            del present[name_of(line)]
    return sorted(present)


def _allows(line: str, *, version: str) -> bool:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:  # uv judges it
        return False
    return not requirement.url and requirement.specifier.contains(version, prereleases=True)


def _own_code(requirements: Requirements, folder: Path) -> list[str]:
    """Copy the project's packages for uv, which runs a setup.py and so writes beside it."""

    def ignored(parent: str, names: list[str]) -> list[str]:
        files = [Path(parent, name) for name in names]
        return [
            file.name
            for file in files
            if file.name in _NOT_SOURCE
            or file in (folder, folder.parent)
            or len(file.parts) > _DEEPEST_SOURCE
            or not (file.is_file() or (file.is_dir() and not file.is_symlink()))
            or (file.is_file() and file.stat().st_size > LARGEST_SOURCE_BYTES)
        ]

    lines = []
    for code, extras in requirements.own_code.items():
        copy = folder / "project" / code.relative_to(requirements.root)
        copy.mkdir(parents=True, exist_ok=True)
        if pyproject.is_static(table := pyproject.read(code)):
            (copy / pyproject.NAME).write_text(_with_fixed_version(table), encoding="utf-8")
        else:
            shutil.copytree(code, copy, ignore=ignored, dirs_exist_ok=True)
        if not requirements.uv_locks:
            lines.append(f"{copy.as_uri()}{extras}")
    return lines


def _with_fixed_version(table: dict[str, Any]) -> str:
    """Write a pyproject.toml with a fixed version. A dynamic one makes uv build the package."""
    import tomlkit

    project = {"version": "0", **table["project"], "dynamic": []}
    project.pop("requires-python", None)
    tool = {"uv": table.get("tool", {}).get("uv", {})}
    return tomlkit.dumps({"project": project, "tool": tool})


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
