"""Finds a project's dependency files, and chooses among them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ctk.common import userfiles
from ctk.images.requirements import file_kinds, pyproject, setup_files

_LOCKS = tuple(dict.fromkeys(lock for locks in file_kinds.LOCKS_OF.values() for lock in locks))
_FIRST_NAMES = ("requirements.txt", "environment.yml", "environment.yaml")
_FOLDERS = re.compile(
    r"\.?(binder|conda([-_]envs?)?|deps|docker|envs?|environments?|install|reqs|requirements?|setup)",
    re.IGNORECASE,
)
_FOLDERS_OF_LISTS = ("reqs", "requirement", "requirements", "deps")
_PIP_NAME = re.compile(
    r"(.*[-_.])?(requirements?|reqs|deps)([-_.].*)?\.(txt|in|pip)", re.IGNORECASE
)
_CONDA_LIST_NAME = re.compile(r".*(conda|env|spec|package[-_]list).*\.(txt|lock)", re.IGNORECASE)
_CONDA_WORDS = {"conda", "env", "envs", "environment", "environments", "mamba", "binder"}
# Words in the name of a file that is for another purpose or system than training on Linux.
_ASIDE = {
    *(
        "build",
        "ci",
        "constraints",
        "demo",
        "dev",
        "develop",
        "development",
        "doc",
        "docs",
        "extra",
    ),
    *("extras", "lint", "m1", "mac", "macos", "optional", "osx", "readthedocs", "rtd", "style"),
    *("test", "testing", "tests", "win", "win64", "windows"),
}
_USUAL = {"requirements", "requirement", "base", "common", "core", "default", "main", "runtime"}
_PREFERRED = {"cuda", "gpu", "linux", "train", "training"}


@dataclass(frozen=True)
class Found:
    used: Path | None
    package: Path | None  # the file that makes the project itself a package
    others: list[Path]


def find(root: Path, script: Path | None = None) -> Found:
    """Choose the file that lists the project's packages."""
    at_top = _lists_in(root)
    folders = [path for path in _children(root) if _FOLDERS.fullmatch(path.name)]
    below = sorted((path for folder in folders for path in _lists_in(folder)), key=_rank)
    setups = [root / name for name in (file_kinds.SETUP_CONFIG, file_kinds.SETUP_SCRIPT)]
    setups = [path for path in setups if path.is_file() and setup_files.lists_packages(path)]
    beside = near(root, [script] if script else [])
    files = list(dict.fromkeys([*_of_tools(root), *at_top, *setups, *beside, *below]))
    used = first_for_jobs(files)
    package = _package_file(root)
    read_too = {used, *(_manifests_of(used) if used else [])}
    if package:
        read_too |= {root / name for name in file_kinds.PACKAGE_FILES}
    return Found(used, package, [path for path in files if path not in read_too])


def near(root: Path, scripts: Iterable[Path]) -> list[Path]:
    """List the dependency files in folders on the way to these scripts, nearest first."""
    folders = dict.fromkeys(it for script in scripts for it in script.parents if root in it.parents)
    return [path for folder in folders for path in (*_of_tools(folder), *_lists_in(folder))]


def first_for_jobs(files: Iterable[Path]) -> Path | None:
    return next((path for path in files if not _words(path) & _ASIDE), None)


def _of_tools(folder: Path) -> list[Path]:
    """List the locks and the files of the packaging tools, in the order in which they count."""
    locks = [folder / name for name in _LOCKS if (folder / name).is_file()]
    readable_alone = (file_kinds.UV_LOCK, file_kinds.PIPFILE_LOCK)
    locks = [lock for lock in locks if lock.name in readable_alone or _manifests_of(lock)]
    files = [folder / name for name in (file_kinds.PIXI, pyproject.NAME, file_kinds.PIPFILE)]
    return [
        *locks,
        *(
            path
            for path in files
            if path.is_file() and (path.name != pyproject.NAME or pyproject.lists_packages(path))
        ),
    ]


def _manifests_of(lock: Path) -> list[Path]:
    if lock.name == file_kinds.PIXI_LOCK:
        return list(filter(None, [file_kinds.pixi_manifest_in(lock.parent)]))
    names = [name for name, locks in file_kinds.LOCKS_OF.items() if lock.name in locks]
    return [path for path in map(lock.with_name, names) if path.is_file()]


def _package_file(root: Path) -> Path | None:
    path = root / pyproject.NAME
    if path.is_file() and pyproject.names_a_package(path):
        return path
    setups = (root / name for name in (file_kinds.SETUP_SCRIPT, file_kinds.SETUP_CONFIG))
    return next((path for path in setups if path.is_file() and setup_files.is_package(path)), None)


def _lists_in(folder: Path) -> list[Path]:
    return sorted((path for path in _children(folder) if _is_list(path)), key=_rank)


def _is_list(path: Path) -> bool:
    """Say whether this is a requirements file or a conda file, with something in it."""
    suffix = path.suffix.lower()
    is_in_folder = path.parent.name in _FOLDERS_OF_LISTS and suffix in (".txt", ".in")
    if is_in_folder or _PIP_NAME.fullmatch(path.name):
        return bool(re.search(r"(?m)^[ \t]*[^#\s]", _start_of(path)))
    if path.name in _FIRST_NAMES:
        return path.is_file()
    if suffix in (".yml", ".yaml"):
        text = _start_of(path)
        keys = set(re.findall(r"(?m)^(channels|dependencies|package)\s*:", text))
        is_named_so = bool(_CONDA_WORDS & {*_words(path), path.parent.name.lstrip(".")})
        is_lock = path.name.startswith("conda-lock")
        return is_lock or ("dependencies" in keys and ("channels" in keys or is_named_so))
    return bool(_CONDA_LIST_NAME.fullmatch(path.name)) and file_kinds.is_conda_list(_start_of(path))


def _rank(path: Path) -> tuple[object, ...]:
    words = _words(path)
    return (
        _FIRST_NAMES.index(path.name) if path.name in _FIRST_NAMES else len(_FIRST_NAMES),
        bool(words - _USUAL - _CONDA_WORDS - _PREFERRED),
        not words & _PREFERRED,
        path.suffix == ".in",  # what pip-compile made of it has the versions
        len(path.name),
        path.name,
    )


def _words(path: Path) -> set[str]:
    if path.name.startswith("conda-lock"):
        return {"constraints"}  # ctk cannot read it, so it is only named
    return set(re.findall(r"[a-z0-9]+", path.stem.lower()))


def _start_of(path: Path) -> str:
    """Return a file's text, or none if it cannot be a list of packages."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return ""
    is_yaml = path.suffix.lower() in (".yml", ".yaml")
    limit = userfiles.MAX_FILE_BYTES if is_yaml else userfiles.MAX_GENERATED_BYTES
    if path.stat().st_size > limit:
        return ""
    return userfiles.read_text(path, errors="replace", max_bytes=limit)


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # a file with the name of a usual folder, or one that is not the user's
        return []
