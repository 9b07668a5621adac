"""Reads from a uv.lock what planning a build needs. uv itself reads the pins, in the build."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import stored, userfiles
from ctk.images import digests
from ctk.images.requirements import (
    declared,
    manifests,
    own_code,
    pins,
    pip_lines,
    pyproject,
    summaries,
)
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.model import Requirements, name_of
from ctk.images.requirements.pins import Lock, Package

_LOCAL_SOURCES = ("editable", "virtual", "directory")


class _Local(stored.Record):
    """A package that is a folder."""

    name: str
    folder: str  # relative to the lock
    asked: list[str]  # the names of all that it declared when it was locked


class _Summary(Lock):
    digest: str  # of the text, as ctk.lock counts it
    indexes: list[str]
    local: list[_Local]
    python: str | None


def read(requirements: Requirements, path: Path) -> None:
    text = read_text(path)
    lock = summaries.cached(_Summary, text, lambda: _summarize(path, text))
    top = userfiles.real_path(path.parent)
    found = manifests.of_package(top)
    extras = own_code.chosen_extras(requirements, found)
    groups = requirements.chosen("groups", found.groups)
    installed_groups = [*groups, *_default_groups(found)]
    lines = found.lines(extras, installed_groups)
    requirements.contents.append(lock.digest)
    if groups:
        requirements.contents.append(groups)
    for url in lock.indexes:
        # The public index is the user's default, and recipes/python/ takes care of PyTorch's.
        if url.startswith("http") and not re.search(r"//pypi\.|/whl/", url):
            requirements.options.append(f"--extra-index-url={url}")

    root = next((local for local in lock.local if local.folder == "."), None)
    wanted = lock.reached([*lines, root.name]) if root else set(lock.by_name)
    unwanted = {local.name for local in lock.local} - wanted
    optional = unwanted and unwanted & lock.reached(found.lines(found.extras, found.groups))
    is_stale = _warn_if_stale(requirements, path, lock, found, lines, wanted)
    requirements.python = requirements.python or (is_stale and found.python) or lock.python
    for local in lock.local:
        folder = userfiles.real_path(top / local.folder)
        if local.name in optional:
            own_code.add_unused(requirements, folder)
            continue
        its_extras = own_code.as_text(extras) if local is root else ""
        pip_lines.add(requirements, folder.as_uri() + its_extras, top, str(path))
        if not is_stale and folder in requirements.own_code:
            requirements.locked_code.append(folder)
    if is_stale:
        # The packages' own files now say what they need, so only pins and groups are added here.
        kept = pins.keep(requirements, lock, lines, extras=extras)
        added = [*found.in_groups(installed_groups), *kept[len(lines) :]]
        pip_lines.add_declared(requirements, added, found.path)
    else:
        requirements.uv_locks.append(path)
        requirements.mentioned |= wanted
        requirements.pinned |= wanted


def read_text(path: Path) -> str:
    return summaries.read_lock(path)


def chosen(requirements: Requirements, path: Path) -> tuple[list[str], list[str]]:
    """Return the extras and the groups to take from this lock."""
    found = manifests.of_package(userfiles.real_path(path.parent))
    return own_code.chosen_extras(requirements, found), requirements.chosen("groups", found.groups)


def torch_indexes(path: Path) -> list[tuple[str, str]]:
    """List each extra of the project that asks for torch, with the index that it comes from."""
    with _parsed(path) as table:
        return [
            (extra, dependency.get("source", {}).get("registry", "").rstrip("/"))
            for package in table.get("package", [])
            if "." in package.get("source", {}).values()
            for extra, needed in package.get("optional-dependencies", {}).items()
            for dependency in needed
            if dependency["name"] == "torch"
        ]


def _default_groups(found: Declared) -> list[str]:
    """List the groups that the project has uv install unasked. A job never needs `dev`."""
    written = _settings(found).get("default-groups", [])
    names = list(found.groups) if written == "all" else map(canonicalize_name, written)
    return [name for name in names if name != "dev"]


def _settings(found: Declared) -> dict[str, Any]:
    return dict(pyproject.read(found.path.parent).get("tool", {}).get("uv", {}))


def _warn_if_stale(
    requirements: Requirements,
    path: Path,
    lock: _Summary,
    found: Declared,
    lines: list[str],
    wanted: set[str],
) -> bool:
    """Compare the lock with what its packages declare now. `uv lock --check` needs the network."""
    top, unmet = found.path.parent, []
    exempt = set(map(name_of, _settings(found).get("override-dependencies", [])))
    for local in lock.local:
        is_root = local.folder == "."
        if is_root and found.name not in ("", local.name):
            requirements.warn(
                f"{requirements.relative(path)} is stale: it is for a project named {local.name}, "
                f"not {found.name}. ctk keeps its versions where they fit. Run `uv lock`."
            )
            return True
        folder = userfiles.real_path(top / local.folder)
        if local.name in wanted and folder.is_dir():
            for line in lines if is_root else manifests.of_package(folder).lines():
                is_new = name_of(line) not in ("", *local.asked)
                is_locked = name_of(line) in lock.by_name and name_of(line) not in exempt
                if is_new or (is_locked and lock.unmet([line])):
                    unmet.append(line)
    pins.warn_if_stale(requirements, path, unmet, "uv lock")
    return bool(unmet)


def _summarize(path: Path, text: str) -> _Summary:
    with _parsed(path) as table:
        entries = table.get("package", [])
        sources = [(entry, *pair) for entry in entries for pair in entry.get("source", {}).items()]
        return _Summary(
            digest=digests.of_data(text),
            packages=[_package(entry, has_conflicts="conflicts" in table) for entry in entries],
            indexes=list(dict.fromkeys(place for _, kind, place in sources if kind == "registry")),
            local=[
                _Local(name=entry["name"], folder=place, asked=_asked(entry))
                for entry, kind, place in sources
                if kind in _LOCAL_SOURCES
            ],
            python=table.get("requires-python"),
        )


def _package(entry: dict[str, Any], *, has_conflicts: bool) -> Package:
    lists = {"": entry.get("dependencies", []), **entry.get("optional-dependencies", {})}
    # Among extras that conflict, two versions can hold on one machine.
    markers = [] if has_conflicts else entry.get("resolution-markers", [])
    return Package(
        name=canonicalize_name(entry["name"]),
        version=entry.get("version", "") if "registry" in entry.get("source", {}) else "",
        marker=" or ".join(f"({marker})" for marker in markers),
        needs={
            extra: [declared.line(it["name"], it.get("extra", [])) for it in needed]
            for extra, needed in lists.items()
        },
    )


def _asked(entry: dict[str, Any]) -> list[str]:
    metadata = entry.get("metadata", {})
    lists = [
        entry.get("dependencies", []),
        metadata.get("requires-dist", []),
        *metadata.get("requires-dev", {}).values(),
        *entry.get("optional-dependencies", {}).values(),
        *entry.get("dev-dependencies", {}).values(),
    ]
    return sorted({dependency["name"] for needed in lists for dependency in needed})


@contextmanager
def _parsed(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the lock's tables to a block that may trust their shape."""
    table = userfiles.parse_toml(read_text(path), where=str(path))
    with summaries.trusting_shape(f"{path} is not a lock that uv wrote.", "Run `uv lock` again."):
        yield table
