"""Works out what the package in a folder declares, whichever tool it is written for."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common.errors import UsageError, suggest
from ctk.images.requirements import declared, pdm, poetry, pyproject, setup_files, summaries
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.model import name_of

# How PDM and Hatch name the project's folder in a requirement.
_PROJECT_FOLDER = re.compile(r"file:///\$\{PROJECT_ROOT\}|\{root:uri\}")


def of_package(folder: Path) -> Declared:
    table = pyproject.read(folder)
    found, tools = _standard(folder, table), table.get("tool", {})
    if "poetry" in tools:
        return poetry.on_top_of(found, table)
    if not pyproject.is_static(table):
        found = _with_setup_files(found, setup_files.declared_in(folder))
    if "pdm" in tools:
        found = pdm.on_top_of(found, table)
    return _with_real_folders(found)


def _standard(folder: Path, table: dict[str, Any]) -> Declared:
    project, path = table.get("project", {}), folder / pyproject.NAME
    problem = f"{path}: a value under [dependency-groups] has the wrong type."
    with summaries.trusting_shape(problem, 'Write each group as a list, as in test = ["pytest"].'):
        written = declared.by_canonical_name(table.get("dependency-groups", {}))
        groups = {name: _group(name, written, path) for name in written}
    uv = table.get("tool", {}).get("uv", {})
    sources = uv.get("sources", {})
    if "dev-dependencies" in uv:  # uv's spelling from before PEP 735
        groups["dev"] = [*groups.get("dev", []), *uv["dev-dependencies"]]
    with summaries.trusting_shape(f"{path}: a source has a value of the wrong type.", ""):
        groups = {name: _from_sources(lines, sources, folder) for name, lines in groups.items()}
    return Declared(
        path,
        name=canonicalize_name(project.get("name", "")),
        always=project.get("dependencies", []),
        extras=declared.by_canonical_name(project.get("optional-dependencies", {})),
        groups=groups,
        python=project.get("requires-python"),
        has_hidden_extras="optional-dependencies" in project.get("dynamic", []),
    )


def _group(name: str, groups: dict[str, Any], path: Path) -> list[str]:
    """List a PEP 735 group, with the groups that it includes."""
    members, lines = [name], []
    for member in members:
        if member not in groups:
            cause = f"{path}: the group '{name}' includes '{member}', which is not a group."
            raise UsageError(cause, suggest(member, groups))
        if not isinstance(groups[member], list):
            raise TypeError
        for entry in groups[member]:
            if isinstance(entry, str):
                lines.append(entry)
            elif (included := canonicalize_name(entry["include-group"])) not in members:
                members.append(included)
    return lines


def _from_sources(lines: list[str], sources: dict[str, Any], folder: Path) -> list[str]:
    """Apply [tool.uv.sources]. uv does so for a package's dependencies, but never sees a group."""
    places = {
        name_of(name): declared.location(source, folder)
        for name, source in sources.items()
        if isinstance(source, dict)
    }
    return declared.placed(lines, places)


def _with_setup_files(found: Declared, setup: Declared) -> Declared:
    return replace(
        found,
        always=found.always or setup.always,
        extras=setup.extras | found.extras,
        python=found.python or setup.python,
        has_hidden_extras=found.has_hidden_extras or setup.has_hidden_extras,
    )


def _with_real_folders(found: Declared) -> Declared:
    def real(lines: list[str]) -> list[str]:
        return [
            _with_real_folder(it, found.path.parent) if "{" in it or it[:1] == "-" else it
            for it in lines
        ]

    in_package = [*found.always, *(line for lines in found.extras.values() for line in lines)]
    return replace(
        found,
        always=real(found.always),
        extras={name: real(lines) for name, lines in found.extras.items()},
        groups={name: real(lines) for name, lines in found.groups.items()},
        needs_its_tool=any(map(_PROJECT_FOLDER.search, in_package)),
    )


def _with_real_folder(line: str, folder: Path) -> str:
    """PDM writes an editable package as `-e file:///${PROJECT_ROOT}/lib#egg=lib`."""
    plain = _PROJECT_FOLDER.sub(folder.as_uri(), line).removeprefix("-e").strip()
    return re.sub(r"^(file:[^#]*)#egg=(.*)", r"\2 @ \1", plain)
