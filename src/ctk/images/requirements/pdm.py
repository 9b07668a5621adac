"""Reads [tool.pdm] and pdm.lock."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.images.requirements import declared, pins, summaries
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.pins import Lock, Package


def on_top_of(standard: Declared, table: dict[str, Any]) -> Declared:
    """Add what [tool.pdm] says to what the standard tables do."""
    problem = f"{standard.path}: a value under [tool.pdm] has the wrong type."
    with summaries.trusting_shape(problem, "Run `pdm lock --check` to find it."):
        pdm, groups, indexes = table["tool"]["pdm"], dict(standard.groups), []
        for name, lines in declared.by_canonical_name(pdm.get("dev-dependencies", {})).items():
            groups[name] = [*groups.get(name, []), *declared.texts(lines)]
        for source in pdm.get("source", []):
            is_page = source.get("type") == "find_links"
            indexes += declared.index_lines([source.get("url", "")], are_pages=is_page)
        is_package = pdm.get("distribution") is not False
    return replace(standard, groups=groups, indexes=indexes, is_package=is_package)


def read_lock(path: Path) -> Lock:
    return pins.read_toml_lock(path, "PDM", _package)


def _package(entry: dict[str, Any]) -> Package:
    """A package has one entry of its own, and one for each set of extras that is used."""
    needs = [re.sub(r"^-e\s+", "", line) for line in entry.get("dependencies", [])]
    is_from_index = not entry.keys() & {"git", "path", "url"}
    return Package(
        name=canonicalize_name(entry["name"]),
        version=entry.get("version", "") if is_from_index else "",
        commit=declared.location(entry, Path()) if "git" in entry and "extras" not in entry else "",
        marker=entry.get("marker", ""),
        needs={canonicalize_name(extra): needs for extra in entry.get("extras") or [""]},
    )
