"""Reads [tool.poetry], alone or beside [project], and poetry.lock."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import declared, pins, poetry_versions, summaries
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.model import name_of
from ctk.images.requirements.pins import Lock, Package


def on_top_of(standard: Declared, table: dict[str, Any]) -> Declared:
    """Add what [tool.poetry] says to what the standard tables do."""
    problem = f"{standard.path}: a value under [tool.poetry] has the wrong type."
    with summaries.trusting_shape(problem, "Run `poetry check` to find it."):
        return _merged(standard, table)


def read_lock(path: Path) -> Lock:
    return pins.read_toml_lock(path, "Poetry", _package)


def _merged(standard: Declared, table: dict[str, Any]) -> Declared:
    poetry, project, path = table["tool"]["poetry"], table.get("project", {}), standard.path
    own = dict(poetry.get("dependencies", {}))
    python = own.pop("python", "")
    name = standard.name or canonicalize_name(poetry.get("name", ""))
    groups = {"dev": poetry["dev-dependencies"]} if "dev-dependencies" in poetry else {}
    for group, settings in poetry.get("group", {}).items():
        groups[group] = groups.get(group, {}) | settings.get("dependencies", {})
    entries = [entry for value in own.values() for entry in _entries(value)]
    sources = poetry.get("source", [])
    in_groups = [e for group in groups.values() for v in group.values() for e in _entries(v)]
    used = {entry.get("source") for entry in (*entries, *in_groups)}
    indexes = declared.index_lines(
        source.get("url", "")
        for source in sources
        if source.get("priority") != "explicit" or source["name"] in used
    )
    is_package = poetry.get("package-mode", True) and _has_code(path.parent, name, poetry)
    has_backend = "poetry" in table.get("build-system", {}).get("build-backend", "")
    merged = replace(
        standard,
        name=name,
        groups=standard.groups | _groups(standard, groups, poetry.get("group", {})),
        python=standard.python or _specifier("python", python, path) or None,
        indexes=indexes,
        is_package=bool(is_package),
    )
    if "dependencies" in project:
        places = _places(own, path)
        return replace(
            merged,
            always=declared.placed(standard.always, places),
            extras={
                extra: declared.placed(lines, places) for extra, lines in standard.extras.items()
            },
            needs_its_tool=bool(places),
            is_package=bool(is_package or not places),
        )
    optional = _lines(own, path, optional=True)
    extras = {
        extra: [ln for ln in optional if name_of(ln) in map(name_of, declared.texts(names))]
        for extra, names in poetry.get("extras", {}).items()
    }
    is_plain = is_package and has_backend and not project and not any("path" in e for e in entries)
    return replace(
        merged,
        always=_lines(own, path, optional=False),
        extras=declared.by_canonical_name(extras) | standard.extras,
        needs_its_tool=not is_plain,
    )


def _groups(
    standard: Declared, groups: dict[str, Any], settings: dict[str, Any]
) -> dict[str, list[str]]:
    found = {}
    for group in groups:
        members = [group]
        for member in members:
            included = declared.texts(settings.get(member, {}).get("include-groups", []))
            members += [name for name in included if name not in members]
        found[group] = [
            line
            for member in members
            for line in standard.groups.get(canonicalize_name(member), [])
            + _lines(groups.get(member, {}), standard.path)
        ]
    return declared.by_canonical_name(found)


def _has_code(folder: Path, name: str, poetry: dict[str, Any]) -> bool:
    """Say whether Poetry would find a package to install. Many projects only list dependencies."""
    module = name.replace("-", "_")
    places = [folder / top / f"{module}{end}" for top in ("", "src") for end in ("", ".py")]
    return bool(name and (poetry.get("packages") or any(map(os.path.exists, places))))


def _entries(value: Any) -> list[dict[str, Any]]:
    """A dependency is a version, a table, or a list of tables for different machines."""
    values = value if isinstance(value, list) else [value]
    return [{"version": entry} if isinstance(entry, str) else entry for entry in values]


def _lines(dependencies: dict[str, Any], path: Path, optional: bool | None = None) -> list[str]:
    return [
        declared.line(
            name,
            declared.texts(entry.get("extras", [])),
            declared.location(entry, path.parent)
            or _specifier(name, entry.get("version", ""), path),
            _markers(entry),
        )
        for name, value in dependencies.items()
        for entry in _entries(value)
        if name != "python" and optional in (None, entry.get("optional", False))
    ]


def _specifier(name: str, constraint: str, path: Path) -> str:
    try:
        return poetry_versions.specifier(constraint)
    except ValueError:
        shown = userfiles.excerpt(f'{name} = "{constraint}"')
        raise UsageError(
            f"{path}: {shown} is not a range of versions.", 'Write it as in "^1.2" or ">=1.2,<2".'
        ) from None


def _markers(entry: dict[str, Any]) -> list[str]:
    platform = entry.get("platform")
    return [
        entry.get("markers", ""),
        poetry_versions.python_marker(entry.get("python", "")),
        f'sys_platform == "{platform}"' if platform else "",
    ]


def _places(dependencies: dict[str, Any], path: Path) -> dict[str, str]:
    """Beside [project], Poetry's own table only says where a dependency comes from."""
    return {
        name_of(name): place
        for name, value in dependencies.items()
        if isinstance(value, dict) and (place := declared.location(value, path.parent))
    }


def _package(entry: dict[str, Any]) -> Package:
    needs: dict[str, list[str]] = {"": []}
    optional = {}
    for name, value in entry.get("dependencies", {}).items():
        for dependency in _entries(value):
            needed = declared.line(name, dependency.get("extras", []))
            if dependency.get("optional"):
                optional[name_of(name)] = needed
            else:
                needs[""].append(needed)
    for extra, lines in entry.get("extras", {}).items():
        needs[canonicalize_name(extra)] = [
            optional[name] for name in map(name_of, lines) if name in optional
        ]
    source, markers = entry.get("source", {}), entry.get("markers", "")
    if isinstance(markers, dict):  # by group; a group that is left out has no condition
        has_all = set(entry.get("groups", [])) <= set(markers)
        markers = " or ".join(f"({marker})" for marker in markers.values()) if has_all else ""
    commit = ""
    if source.get("type") == "git":
        revision = source.get("resolved_reference") or source.get("reference")
        commit = declared.location({**source, "git": source["url"], "revision": revision}, Path())
    return Package(
        name=canonicalize_name(entry["name"]),
        version=entry["version"] if source.get("type", "legacy") == "legacy" else "",
        commit=commit,
        marker=markers,
        needs=needs,
    )
