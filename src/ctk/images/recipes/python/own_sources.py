"""Gives uv the project's own packages. It gets copies, since a build writes beside its sources."""

from __future__ import annotations

import shutil
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from ctk.common import git, paths, stored, trees
from ctk.common.files import FIXED_TIME
from ctk.images import digests
from ctk.images.recipes import own_packages
from ctk.images.recipes.own_packages import OwnPackage
from ctk.images.recipes.plan import BuildPlan
from ctk.images.requirements import pyproject


class _Metadata(stored.Record):
    """What a package's build said about it, so that later builds need not run its setup.py."""

    name: str
    version: str
    requires: list[str]
    extras: list[str]


def to_resolve(plan: BuildPlan, python: str, scratch: Path) -> list[str]:
    """Copy the packages under `scratch`, and return their requirements.

    They keep their places relative to each other, which `[tool.uv.sources]` may rely on.
    """

    def copy_of(path: Path) -> Path:
        return scratch / path.relative_to(path.anchor)

    for package in unknown(plan, python):
        copy(plan, package, copy_of(package.root))
    for package in plan.own_packages:
        if table := _static_table(package, python):
            _write_pyproject(copy_of(package.folder), table)
    return [
        copy_of(folder).as_uri() + extras
        for folder, extras in plan.requirements.own_code.items()
        if folder not in plan.requirements.locked_code
    ]


def unknown(plan: BuildPlan, python: str) -> list[OwnPackage]:
    """List the packages whose dependencies only their build can name."""
    unlocked = (it for it in plan.own_packages if it.folder not in plan.requirements.locked_code)
    return [package for package in unlocked if not _static_table(package, python)]


def copy(plan: BuildPlan, package: OwnPackage, root: Path) -> None:
    """Copy to `root` what the package's build may read."""
    if plan.requirements.copied_to:  # the user's machine has chosen the files already
        files = [Path(entry) for entry in trees.entries_under(package.root) if entry.is_file()]
    else:
        files = list(own_packages.build_files(package.root))
    for file in files:
        (new := root / file.relative_to(package.root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, new)
        new.chmod(new.stat().st_mode | 0o600)
    if package.git_version:
        for folder in {root, root / package.folder.relative_to(package.root)}:
            git.make_tagged_repository(folder, f"v{package.git_version}", time=FIXED_TIME)


def remember_metadata(package: OwnPackage, python: str, info: Path) -> None:
    """`info` is the .dist-info folder of the installed package."""
    found = Distribution.at(info)
    metadata = _Metadata(
        name=found.name,
        version=found.version,
        requires=found.requires or [],
        extras=found.metadata.get_all("Provides-Extra") or [],
    )
    stored.save(_metadata_path(package, python), metadata)


def forget_metadata(plan: BuildPlan) -> None:
    for pattern in (_metadata_path(package, "*") for package in plan.own_packages):
        for path in pattern.parent.glob(pattern.name):
            path.unlink()


def name_of(package: OwnPackage, python: str) -> str:
    """Return '' if only a build can tell."""
    return str((_static_table(package, python) or {}).get("project", {}).get("name", ""))


def _static_table(package: OwnPackage, python: str) -> dict[str, Any] | None:
    """Return a pyproject.toml that uv can read without a build, if the dependencies are known."""
    table = pyproject.read(package.folder)
    tool = {"uv": table.get("tool", {}).get("uv", {})}
    if pyproject.is_static(table):
        project = {"version": package.git_version or "0", **table["project"], "dynamic": []}
        project.pop("requires-python", None)
        return {"project": project, "tool": tool}
    with suppress(FileNotFoundError, stored.Unreadable):
        known = stored.load(_Metadata, _metadata_path(package, python))
        # Each requirement has a marker that names its extra, so the extras' own lists stay empty.
        project = {"name": known.name, "version": known.version, "dependencies": known.requires}
        project["optional-dependencies"] = {extra: [] for extra in known.extras}
        return {"project": project, "tool": tool}
    return None


def _write_pyproject(folder: Path, table: dict[str, Any]) -> None:
    import tomlkit

    folder.mkdir(parents=True, exist_ok=True)
    (folder / pyproject.NAME).write_text(tomlkit.dumps(table), encoding="utf-8")


def _metadata_path(package: OwnPackage, python: str) -> Path:
    # A setup.py may read its dependencies from any file, so two checkouts share nothing.
    identity = digests.of_data(str(package.folder), package.metadata_key)
    return paths.cache_dir() / "pins" / f"{identity[:32]}-{python}.metadata"
