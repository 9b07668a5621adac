"""What a project's file declares, in one shape for every packaging tool."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.images.requirements.model import extras_in, name_of

# The public index is the user's default, and recipes/python/ chooses among PyTorch's.
_INDEX_THAT_CTK_KNOWS = re.compile(r"//pypi\.(python\.)?org/|/whl/(cpu|cu\d+)/?$")


@dataclass
class Declared:
    """Requirements are PEP 508 text. The names of extras and groups are canonical."""

    path: Path
    name: str = ""
    always: list[str] = field(default_factory=list)
    extras: dict[str, list[str]] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)
    python: str | None = None
    indexes: list[str] = field(default_factory=list)  # as lines of a requirements file
    has_hidden_extras: bool = False  # only running its setup.py would name them
    # Whether only the project's own tool can find the dependencies, and a build backend cannot.
    needs_its_tool: bool = False
    is_package: bool = True

    def lines(self, extras: Iterable[str] = (), groups: Iterable[str] = ()) -> list[str]:
        """List what is always needed, and what these extras and groups add."""
        optional = [line for name in extras for line in self.extras.get(name, [])]
        return self.expanded([*self.always, *optional, *self.in_groups(groups)])

    def in_groups(self, groups: Iterable[str]) -> list[str]:
        return self.expanded([line for name in groups for line in self.groups.get(name, [])])

    def expanded(self, lines: list[str]) -> list[str]:
        """Replace each mention of the package itself, as in all = ["mine[a,b]"], by its extras."""
        pending, seen = list(lines), set[str]()
        for line in pending:
            if self.name and name_of(line) == self.name:
                for extra in sorted(extras_in(line) - seen):
                    seen.add(extra)
                    pending += self.extras.get(extra, [])
        return [ln for ln in dict.fromkeys(pending) if not self.name or name_of(ln) != self.name]


def by_canonical_name(lists: Mapping[str, list[str]]) -> dict[str, list[str]]:
    return {canonicalize_name(name): lines for name, lines in lists.items()}


def texts(value: object) -> list[str]:
    """Check that a value is a list of strings. `summaries.trusting_shape` reports if it is not."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise TypeError
    return value


def line(
    name: str, extras: Collection[str] = (), version: str = "", markers: Iterable[str] = ()
) -> str:
    """Write a requirement. `version` is a specifier, or what `location` gives."""
    conditions = [marker for marker in markers if marker]
    if len(conditions) > 1:
        conditions = [f"({marker})" for marker in conditions]
    text = name + (f"[{','.join(extras)}]" if extras else "")
    text += "" if version.strip() == "*" else version
    return f"{text} ; {' and '.join(conditions)}" if conditions else text


def location(table: Mapping[str, Any], folder: Path) -> str:
    """Return ' @ URL' for a dependency from git, a path or a URL, or '' for one from an index.

    Poetry, PDM, Pipenv, pixi and uv use nearly the same keys for this.
    """
    part = f"#subdirectory={table['subdirectory']}" if table.get("subdirectory") else ""
    if "git" in table:
        url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", table["git"].removeprefix("git+"))
        keys = ("revision", "rev", "ref", "tag", "branch")
        revision = next((f"@{table[key]}" for key in keys if table.get(key)), "")
        return f" @ git+{url}{revision}{part}"
    place = table.get("path") or table.get("file") or table.get("url")
    if not place:
        return ""
    if "://" in place:
        return f" @ {place}{part}"
    return f" @ {userfiles.real_path(folder / place.removeprefix('file:')).as_uri()}"


def relocated(requirement: str, place: str) -> str:
    """Return the requirement with its extras and its marker, and `place` for its version."""
    marker = requirement.partition(";")[2].strip()
    return line(name_of(requirement), sorted(extras_in(requirement)), place, [marker])


def placed(lines: Iterable[str], places: Mapping[str, str]) -> list[str]:
    """Relocate the requirements that have a place, which is given by their canonical name."""
    return [relocated(it, places[name_of(it)]) if places.get(name_of(it)) else it for it in lines]


def index_lines(urls: Iterable[str], *, are_pages: bool = False) -> list[str]:
    """Write the options for a tool's indexes, or for its pages of links."""
    return [
        f"--{'find-links' if are_pages or url.endswith('.html') else 'extra-index-url'} {url}"
        for url in map(os.path.expandvars, urls)  # where Pipenv and PDM keep passwords
        if url and not _INDEX_THAT_CTK_KNOWS.search(url)
    ]
