"""Finds the files of the built-in recipes."""

from __future__ import annotations

from pathlib import Path

from ctk.common.errors import UsageError, suggest


def names() -> list[str]:
    return sorted(file.stem for file in _folder().glob("*.toml"))


def path(name: str) -> Path:
    if name not in names():
        raise UsageError(f"there is no built-in recipe '{name}'.", suggest(name, names()))
    return _folder() / f"{name}.toml"


def _folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "recipes"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "recipes"
