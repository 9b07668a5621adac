"""Says what resolved packages need beside themselves, from the table package_needs.toml."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ctk.common import userfiles
from ctk.images.recipes import recipe


@dataclass
class Needs:
    recipes_apt: list[list[str]] = field(default_factory=list)  # one list for each recipe
    apt: list[str] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    activate: list[str] = field(default_factory=list)
    gpu_builds: dict[str, list[str]] = field(default_factory=dict)  # by package


def of(
    pip: Collection[str], conda: Collection[str], *, has_gpus: bool, others: Iterable[str] = ()
) -> Needs:
    """Look up these packages. `others` are the recipe's system packages and `run` steps."""
    needs, everything = Needs(), "\n".join([*pip, *conda, *others])
    for row in _table()["row"]:
        found = [name for name in row["pip"] if name in pip]
        is_wanted = found or any(name in conda for name in row.get("conda", []))
        if not is_wanted or ("unless" in row and re.search(row["unless"], everything, re.M)):
            continue
        if "recipe" in row:
            _add_recipe(needs, recipe.built_in(row["recipe"]).parse(), has_gpus)
        needs.apt += row.get("apt", [])
        needs.headers += row.get("headers", [])
        needs.activate += [row["activate"]] if "activate" in row else []
        if found and "gpu_builds" in row:
            needs.gpu_builds[found[0]] = row["gpu_builds"]
    return needs


def broken_limits(versions: Mapping[str, str]) -> list[str]:
    """List the bounds that some of these packages need, and that others exceed."""

    def fits(line: str) -> bool | None:
        wanted = Requirement(line)
        with suppress(KeyError, InvalidVersion):
            return wanted.specifier.contains(Version(versions[wanted.name]), prereleases=True)
        return None

    limits: dict[str, list[str]] = _table()["limits"]
    return [limit for limit, old in limits.items() if fits(limit) is False and any(map(fits, old))]


def _add_recipe(needs: Needs, built_in: recipe.Recipe, has_gpus: bool) -> None:
    for_gpus = built_in.gpu.apt if built_in.gpu and has_gpus else []
    needs.recipes_apt.append([*built_in.apt, *for_gpus])
    needs.files |= built_in.files
    needs.activate += [built_in.activate] if built_in.activate else []


@cache
def _table() -> dict[str, Any]:
    return userfiles.read_toml(Path(__file__).with_suffix(".toml"))
