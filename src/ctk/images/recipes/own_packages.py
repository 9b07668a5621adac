"""The project's own packages: where jobs find their code, and when they are installed again."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ctk.common import git, selection, userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.requirements import pyproject
from ctk.images.requirements.model import Requirements

WORKSPACE = PurePosixPath("/workspace")
BESIDE = ".ctk-packages"  # the workspace's folder for packages that lie outside the project

_SETUP_FILES = ("setup.py", "setup.cfg")
_BACKEND_TABLES = re.compile(r"setuptools.*|hatch|poetry|pdm|flit|maturin|scikit-build|meson.*|uv")
_DEPENDENCY_TABLES = ("dependencies", "optional-dependencies", "dev-dependencies", "group")
_COMPILES = re.compile(r"ext[_-]modules|cffi_modules|rust_extensions|scikit.build|maturin|mesonpy")
_VERSION_FROM_GIT = re.compile(r"[_-]scm|hatch-vcs|dynamic-versioning|'scm'")
_COMPILED_SOURCE = re.compile(
    r"(?i)(\.([ch](c|h|pp|xx)?|cuh?|hip|[it]pp|in[cl]|s|f(90)?|pyx|px[di]|rs|cmake)(\.in)?"
    r"|cmakelists\.txt|cargo\.(toml|lock)|meson\.build)$"
)
_NAMED_LIST = re.compile(r"\w[\w./-]*\.(?:txt|in)\b")
_SECRETS = re.compile(r"\.env\b.*|.*\.env")
# A build may read a README or a version file. What goes beyond these limits is data.
_LARGEST_OTHER_FILE_BYTES, _MOST_OTHER_FILES = 1_000_000, 500


@dataclass(frozen=True)
class OwnPackage:
    folder: Path
    place: str  # its folder in the workspace
    root: Path  # the folder whose files its build may read
    has_src: bool
    is_installable: bool  # or it is only a folder of code
    is_compiled: bool
    git_version: str
    build_key: str  # changes when it has to be installed again
    metadata_key: str  # changes when its dependencies may have
    lists_key: str  # the part of that which comes from requirements files

    @property
    def label(self) -> str:
        return "the project's package" if self.place == "." else f"the package in {self.place}"

    @property
    def import_path(self) -> str:
        return str(WORKSPACE / self.place / ("src" if self.has_src else ""))


def find(requirements: Requirements) -> list[OwnPackage]:
    found = [_describe(folder, requirements) for folder in requirements.own_code]
    by_place: dict[str, Path] = {}
    for package in found:
        if (other := by_place.setdefault(package.place, package.folder)) != package.folder:
            cause = f"the packages {other} and {package.folder} are in folders of the same name."
            raise UsageError(cause, "Rename one of them.")
    return found


def beside_the_project(packages: list[OwnPackage]) -> dict[str, Path]:
    """Return the folders that a snapshot has to add, by their place in the workspace."""
    return {each.place: each.folder for each in packages if each.place.startswith(f"{BESIDE}/")}


def build_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root` that a package's build may read."""
    others = []
    for name in selection.code_files(root):
        if _SECRETS.fullmatch((file := root / name).name) or not file.is_file():
            continue
        if name.endswith((".py", pyproject.NAME, *_SETUP_FILES)) or _COMPILED_SOURCE.search(name):
            yield file
        elif file.stat().st_size <= _LARGEST_OTHER_FILE_BYTES:
            others.append(file)
    crowding = Counter(file.parent for file in others)  # data comes in folders of many files
    others.sort(key=lambda file: (file.parent != root, crowding[file.parent], file))
    yield from others[:_MOST_OTHER_FILES]


def _describe(folder: Path, requirements: Requirements) -> OwnPackage:
    project, table = requirements.root, pyproject.read(folder)
    is_inside = folder.is_relative_to(project)
    root = project if is_inside else folder
    setups = _texts([folder / name for name in _SETUP_FILES])
    tools = {key: it for key, it in table.get("tool", {}).items() if _BACKEND_TABLES.fullmatch(key)}
    settings = {"project": table.get("project"), "build": table.get("build-system"), **tools}
    everything = repr([settings, setups])
    git_version = _git_version(folder) if _VERSION_FROM_GIT.search(everything) else ""
    lists_key = "" if pyproject.is_static(table) else _lists_key(folder, everything)
    metadata_key = digests.of_data(everything, lists_key)
    has_src = (folder / "src").is_dir()
    is_compiled = bool(_COMPILES.search(everything))
    if is_compiled:  # a new dependency must not cost a compilation
        sources = _sources_key(folder, root, requirements)
        inputs = [repr(_without_dependencies(settings)), setups, sources]
    else:
        inputs = [metadata_key]
    return OwnPackage(
        folder=folder,
        place=str(folder.relative_to(project)) if is_inside else f"{BESIDE}/{folder.name}",
        root=root,
        has_src=has_src,
        is_installable=_is_installable(table, looks_like_one=bool(setups) or has_src),
        is_compiled=is_compiled,
        git_version=git_version,
        build_key=digests.of_data(inputs, git_version),
        metadata_key=metadata_key,
        lists_key=lists_key,
    )


def _lists_key(folder: Path, settings: str) -> str:
    """Hash the requirements files that the package's settings name, or that its build may find."""
    named = [folder / name for name in _NAMED_LIST.findall(settings) if len(name) < 200]
    usual = [*folder.glob("requirements*.txt"), *folder.glob("requirements/*.txt")]
    return digests.of_data(_texts(list({*named, *usual})))


def _sources_key(folder: Path, root: Path, requirements: Requirements) -> str:
    """Hash the compilers' sources. Headers may lie anywhere, except in another package."""
    others = [it for it in requirements.own_code if not folder.is_relative_to(it)]
    names = selection.code_files(root, without=others)
    return digests.of_files(root, filter(_COMPILED_SOURCE.search, names))


def _texts(files: list[Path]) -> list[str]:
    limit = userfiles.MAX_GENERATED_BYTES
    found = filter(Path.is_file, sorted(files))
    return [userfiles.read_text(file, max_bytes=limit, errors="replace") for file in found]


def _without_dependencies(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {key: value for key, value in table.items() if key not in _DEPENDENCY_TABLES}
        for name, table in settings.items()
        if isinstance(table, dict)
    }


def _is_installable(table: dict[str, Any], *, looks_like_one: bool) -> bool:
    """uv and Poetry take a project with no build backend for an application, unless told."""
    tools = {name: it for name, it in table.get("tool", {}).items() if isinstance(it, dict)}
    wish = tools.get("uv", {}).get("package", tools.get("poetry", {}).get("package-mode"))
    offers = ("scripts", "gui-scripts", "entry-points")
    has_entry_points = any(key in table.get("project", {}) for key in offers)
    is_package = "build-system" in table or "setuptools" in tools or looks_like_one
    return bool(is_package or has_entry_points if wish is None else wish)


def _git_version(folder: Path) -> str:
    """Take the latest tag's version. The commit is left out, or each one would be a new image."""
    tag = git.line(folder, "describe", "--tags", "--abbrev=0")
    return found[0] if (found := re.search(r"\d+(\.\d+)+", tag)) else "0.0.0"
