"""Reads a pyproject.toml, and checks the types of the keys that ctk uses."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field

from ctk.common import userfiles

NAME = "pyproject.toml"


class _Table(userfiles.Settings):
    model_config = ConfigDict(extra="ignore")  # the other keys belong to other tools


class Dependencies(_Table):
    """What a script's metadata has in common with [project]."""

    dependencies: list[str] = []
    requires_python: str | None = Field(None, alias="requires-python")


class _Project(Dependencies):
    name: str = ""
    dynamic: list[str] = []
    optional_dependencies: dict[str, list[str]] = Field({}, alias="optional-dependencies")


class _Source(_Table):
    path: str = ""


class _Uv(_Table):
    sources: dict[str, _Source | list[_Source]] = {}
    dev_dependencies: list[str] = Field([], alias="dev-dependencies")
    override_dependencies: list[str] = Field([], alias="override-dependencies")
    default_groups: list[str] | Literal["all"] = Field([], alias="default-groups")


class _Tools(_Table):
    uv: dict[str, Any] = {}


class _File(_Table):
    project: dict[str, Any] = {}
    tool: dict[str, Any] = {}


def read(folder: Path) -> dict[str, Any]:
    """Return the tables of the folder's pyproject.toml, or none if there is no such file.

    Callers share the result, so none may change it.
    """
    path = folder / NAME
    return _checked(userfiles.read_text(path), path) if path.exists() else {}


@lru_cache(maxsize=32)  # one plan asks for the same file many times
def _checked(text: str, path: Path) -> dict[str, Any]:
    table = userfiles.parse_toml(text, where=str(path))
    file = userfiles.validate(_File, table, where=str(path))
    userfiles.validate(_Project, file.project, where=f"{path} [project]")
    tools = userfiles.validate(_Tools, file.tool, where=f"{path} [tool]")
    userfiles.validate(_Uv, tools.uv, where=f"{path} [tool.uv]")
    return table


def lists_packages(path: Path) -> bool:
    """Say whether the file lists packages. One that only configures tools is not checked."""
    file = _unchecked(path)
    dynamic = file.project.get("dynamic")
    is_dynamic = isinstance(dynamic, list | str) and "dependencies" in dynamic
    has_tool = "poetry" in file.tool or "pixi" in file.tool
    return bool(file.project.get("dependencies") or is_dynamic or has_tool)


def names_a_package(path: Path) -> bool:
    return "name" in _unchecked(path).project


def _unchecked(path: Path) -> _File:
    return userfiles.validate(_File, userfiles.read_toml(path), where=str(path))


def is_static(table: dict[str, Any]) -> bool:
    """Say whether the dependencies can be read without running the package's build."""
    return "project" in table and "dependencies" not in table["project"].get("dynamic", [])
