"""A recipe as its author wrote it, and the chain of recipes that it extends."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from ctk.common import shell, stored, units, userfiles
from ctk.common.errors import UsageError, suggest
from ctk.images import built_ins, digests

MAX_RECIPES = 50  # in one chain of `extends`

_APT_PACKAGE = re.compile(r"[a-z0-9][A-Za-z0-9+.:~=/*-]*")


def _as_list(value: object) -> object:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list):
        return values
    stripped = (item.strip() if isinstance(item, str) else item for item in values)
    return [item for item in stripped if item != ""]


Texts = Annotated[list[str], BeforeValidator(_as_list), Field(default_factory=list)]


class Packages(userfiles.Settings):
    apt: Texts
    conda: Texts
    pip: Texts

    @field_validator("apt")
    @classmethod
    def _check_apt(cls, entries: list[str]) -> list[str]:
        names = [name for entry in entries for name in entry.split()]
        for name in names:
            if not _APT_PACKAGE.fullmatch(name):
                raise ValueError(f"{name!r} is not the name of a system package")
        return names


class Recipe(Packages):
    format: int = stored.FORMAT
    description: str = ""
    extends: Texts
    base: str | None = None
    python: str | None = None
    cuda: str | None = None
    requirements: Texts
    extras: Texts
    groups: Texts
    gpu: Packages | None = None  # added unless the image is built for CPUs
    run: Texts
    test: Texts
    test_timeout: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)  # text, by its path in the image
    activate: str = ""  # shell code that runs whenever a container starts

    @field_validator("python", "cuda", mode="before")
    @classmethod
    def _check_version(cls, value: object, info: Any) -> str:
        pattern, example = {
            "python": (r"3\.\d+(\.\d+)?", '"3.12"'),
            "cuda": (r"auto|none|\d+\.\d+", '"auto", "none" or "12.6"'),
        }[info.field_name]
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
            raise ValueError(f"write a version in quotes, such as {example}, not {value!r}")
        return value.strip()

    @field_validator("test_timeout", mode="before")
    @classmethod
    def _check_duration(cls, value: object) -> str:
        with suppress(UsageError):
            if isinstance(value, str) and units.parse_seconds(value) > 0:
                return value
        raise ValueError(f'write a duration in quotes, such as "30m", not {value!r}')

    @field_validator("files")
    @classmethod
    def _check_files(cls, files: dict[str, str]) -> dict[str, str]:
        for path in files:
            if not path.startswith("/") or {"", ".", ".."} & set(path[1:].split("/")):
                raise ValueError(f"{path!r} is not the absolute path of a file")
            if path.startswith(("/bin/", "/sbin/", "/lib/", "/lib64/")):
                raise ValueError(f"write /usr{path}, since {path} lies behind a link")
        return files

    @field_validator("env", mode="before")
    @classmethod
    def _check_env(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        for name in table:
            if not shell.is_variable_name(name):
                raise ValueError(f"{name!r} is not the name of an environment variable")
        return {name: str(value) if type(value) is int else value for name, value in table.items()}


@dataclass(frozen=True)
class RecipeFile:
    table: dict[str, Any]
    where: str  # names it in errors
    folder: Path  # its paths are relative to this
    lock: Path | None = None  # None: the lock is kept in the cache
    is_built_in: bool = False

    @property
    def identity(self) -> str:
        """Tells this recipe from the others on this machine, whatever it holds."""
        return digests.of_data(self.where, None if self.is_built_in else str(self.folder), ())

    def parse(self) -> Recipe:
        stored.check_format(self.table.get("format", stored.FORMAT), Path(self.where))
        return userfiles.validate(Recipe, self.table, where=self.where)


def built_in(name: str) -> RecipeFile:
    path = built_ins.path(name)
    return RecipeFile(userfiles.read_toml(path), f"recipe '{name}'", path.parent, is_built_in=True)


def from_file(path: Path) -> RecipeFile:
    table = userfiles.read_toml(path)
    if isinstance(table.get("image"), dict):  # written like ctk.toml
        table = table["image"]
    return RecipeFile(table, str(path), path.parent, lock=path.with_suffix(".lock"))


def chain(top: RecipeFile) -> list[tuple[RecipeFile, Recipe]]:
    """Return the recipe and all that it extends, each once, parents first."""
    done: dict[str, tuple[RecipeFile, Recipe]] = {}

    def visit(file: RecipeFile, children: tuple[str, ...]) -> None:
        if file.where in children:
            circle = " extends ".join((*children[children.index(file.where) :], file.where))
            raise UsageError(f"recipes extend each other in a circle: {circle}.")
        if len(children) + len(done) >= MAX_RECIPES:
            raise UsageError(f"{top.where} extends more than {MAX_RECIPES} recipes.", "Merge some.")
        if file.where not in done:
            recipe = file.parse()
            for parent in recipe.extends:
                visit(_parent(file, parent), (*children, file.where))
            done[file.where] = file, recipe

    visit(top, ())
    return list(done.values())


def _parent(child: RecipeFile, name: str) -> RecipeFile:
    if name.lower().endswith(".toml"):
        return from_file(userfiles.real_path(child.folder / name))
    if name not in built_ins.names():
        cause = f"{child.where} extends '{name}', which is not a built-in recipe or a .toml file."
        raise UsageError(cause, suggest(name, built_ins.names()))
    return built_in(name)
