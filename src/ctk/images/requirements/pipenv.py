"""Reads a Pipfile and its lock."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import declared, markers, pins, pip_lines, summaries
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.file_kinds import PIPFILE, PIPFILE_LOCK
from ctk.images.requirements.model import Requirements
from ctk.images.requirements.pins import Lock, Package

_NOT_PACKAGES = ("source", "requires", "scripts", "pipenv", "pipfile", "_meta")
_ALWAYS = ("packages", "default")  # in the Pipfile, and in its lock
_DEV = ("dev-packages", "develop")
_MARKER_KEYS = tuple(markers.values("3.0", ""))


def read(requirements: Requirements, path: Path) -> None:
    """Add the packages of a Pipfile, or of a lock with the Pipfile that is beside it."""
    manifest = path.with_name(PIPFILE)
    found = declared_in(manifest if path.name == PIPFILE or manifest.exists() else path)
    groups = requirements.chosen("groups", found.groups)
    lines = found.lines(groups=groups)
    if path.name == PIPFILE_LOCK:
        lock = _read_lock(path, groups)
        pins.warn_if_stale(requirements, path, lock.unmet(lines), "pipenv lock")
        lines = pins.keep(requirements, lock, lines, also=lock.by_name)
    requirements.python = requirements.python or found.python
    pip_lines.add_declared(requirements, [*found.indexes, *lines], found.path)


def declared_in(path: Path) -> Declared:
    table = userfiles.read_toml(path) if path.name == PIPFILE else _read_json(path)
    with summaries.trusting_shape(f"{path} has a value of the wrong type.", "Run `pipenv lock`."):
        settings = table.get("_meta", table)
        groups = {
            group: [_line(name, value, path.parent) for name, value in packages.items()]
            for group, packages in _categories(table).items()
        }
        requires = settings.get("requires", {})
        python = requires.get("python_full_version") or requires.get("python_version") or ""
        sources = settings.get("source") or settings.get("sources") or []
        return Declared(
            path,
            always=groups.pop("", []),
            groups=groups,
            python=python if re.fullmatch(r"3\.\d+(\.\d+)?|[<>=~].*", python) else None,
            indexes=declared.index_lines(source["url"] for source in sources),
        )


def _categories(table: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the tables of packages by their group's name. The one that always counts has ''."""
    return {
        "" if key in _ALWAYS else "dev" if key in _DEV else canonicalize_name(key): packages
        for key, packages in table.items()
        if key not in _NOT_PACKAGES
    }


def _line(name: str, value: Any, folder: Path) -> str:
    entry = {"version": value} if isinstance(value, str) else value
    version = entry.get("version", "")
    conditions = [f"{key} {entry[key]}" for key in _MARKER_KEYS if key in entry]
    return declared.line(
        name,
        declared.texts(entry.get("extras", [])),
        declared.location(entry, folder) or (f"=={version}" if version[:1].isdigit() else version),
        [entry.get("markers", ""), *conditions],
    )


def _read_lock(path: Path, groups: list[str]) -> Lock:
    table = _read_json(path)
    problem = f"{path} is not a lock that Pipenv wrote."
    with summaries.trusting_shape(problem, "Run `pipenv lock` again."):
        categories = _categories(table)
        entries = {
            name: entry
            for group in (*groups, "")  # where they differ, Pipenv too goes by the last
            for name, entry in categories.get(group, {}).items()
        }
        return Lock(packages=[_package(name, entry) for name, entry in entries.items()])


def _package(name: str, entry: dict[str, Any]) -> Package:
    version = entry.get("version", "")
    is_from_index = version.startswith("==") and not entry.keys() & {"git", "path", "file"}
    return Package(
        name=canonicalize_name(name),
        version=version.lstrip("=") if is_from_index else "",
        commit=declared.location(entry, Path()) if "git" in entry else "",
    )


def _read_json(path: Path) -> Any:
    try:
        return json.loads(summaries.read_lock(path))
    except (ValueError, RecursionError) as error:
        where = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise UsageError(f"{where}: this is not valid JSON.", "Run `pipenv lock` again.") from None
