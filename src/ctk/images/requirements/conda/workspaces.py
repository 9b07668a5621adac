"""Adds the packages of a pixi workspace, with the versions of its lock."""

from __future__ import annotations

from pathlib import Path

from ctk.common.errors import UsageError
from ctk.images.requirements import file_kinds, manifests, own_code, pins, pip_lines, pyproject
from ctk.images.requirements.conda import environments, pixi, pixi_lock, specs
from ctk.images.requirements.conda.pixi import Feature, Workspace
from ctk.images.requirements.conda.pixi_lock import Locked
from ctk.images.requirements.conda.specs import Spec
from ctk.images.requirements.model import Requirements, name_of


def read(requirements: Requirements, path: Path) -> None:
    """`path` is pixi.toml, a pyproject.toml with [tool.pixi], or pixi.lock."""
    is_locked = path.name == file_kinds.PIXI_LOCK
    locks = pixi_lock.read(path) if is_locked else {}
    manifest = file_kinds.pixi_manifest_in(path.parent) if is_locked else path
    if manifest is None:
        raise UsageError(
            f"{path} has no {file_kinds.PIXI} beside it, which says what the project needs of it.",
            "Restore that file, or name another under `requirements`.",
        )
    workspace = pixi.read(manifest, requirements.arch)
    features = workspace.features_of(requirements.chosen("groups", workspace.groups()))
    wanted = workspace.merged(features)
    if manifest.name == pyproject.NAME:
        features += _add_pyproject(requirements, manifest, wanted, features)
    if is_locked:
        _keep_versions(requirements, path, wanted, locks.get(_environment(workspace, features), {}))
    found = environments.of(wanted.conda, wanted.channels)
    if not found.specs:
        found.channels = []  # they would only make ctk.lock stale
    environments.add(requirements, found, path)
    pip_lines.add_declared(requirements, [*wanted.indexes, *wanted.pip], manifest)


def _add_pyproject(
    requirements: Requirements, path: Path, wanted: Feature, features: list[str]
) -> list[str]:
    """Add the standard tables, whose extras and groups are features too. Return the chosen."""
    found = manifests.of_package(path.parent)
    chosen = [
        *own_code.chosen_extras(requirements, found),
        *requirements.chosen("groups", found.groups),
    ]
    names = [*features, *chosen]
    requirements.python = requirements.python or found.python
    # As in pixi, a conda package stands in for the one from PyPI.
    from_conda = {name_of(spec.name) for spec in wanted.conda}
    wanted.pip += [line for line in found.lines(names, names) if name_of(line) not in from_conda]
    return chosen


def _environment(workspace: Workspace, features: list[str]) -> str:
    """Name the smallest environment that has all these features, or else the most of them."""

    def fitness(name: str) -> tuple[int, int]:
        own = workspace.environments[name]
        return len(set(own) & set(features)), -len(own)

    return max(workspace.environments, key=fitness)


def _keep_versions(
    requirements: Requirements, path: Path, wanted: Feature, platforms: dict[str, Locked]
) -> None:
    subdir, name = pixi.subdir(requirements.arch), requirements.relative(path)
    nothing = Locked(packages=[], conda=[])
    locked = platforms.get(subdir) or next(iter(platforms.values()), nothing)
    by_name = {spec.name: spec for spec in locked.conda}
    unmet = [spec for spec in wanted.conda if not _is_met(spec, by_name)]
    # pixi takes a package from conda where it can, and conda's name for it may differ.
    changed = [line for line in locked.unmet(wanted.pip) if name_of(line) in locked.by_name]
    known = {*locked.by_name, *map(name_of, by_name), *(["torch"] if "pytorch" in by_name else [])}
    added = [line for line in locked.unmet(wanted.pip) if name_of(line) not in known]
    stale = [*(spec.name for spec in unmet), *changed, *added]
    pins.warn_if_stale(requirements, path, stale, "pixi lock")
    if platforms and subdir not in platforms:
        requirements.warn(
            f"{name} has nothing for {subdir}, so ctk keeps only the versions of the packages that "
            f"the project names. Run `pixi workspace platform add {subdir}`."
        )
    wanted.pip = pins.keep(requirements, locked, wanted.pip, also=locked.by_name)
    if subdir in platforms and not unmet:
        wanted.conda = locked.conda
        return
    wanted.conda = [
        spec if spec in unmet else specs.of(spec.name, by_name[spec.name].version)
        for spec in wanted.conda
    ]
    requirements.loose_conda += [spec.text for spec in wanted.conda if spec not in unmet]


def _is_met(spec: Spec, locked: dict[str, Spec]) -> bool:
    return spec.name in locked and pixi_lock.satisfies(locked[spec.name], spec)
