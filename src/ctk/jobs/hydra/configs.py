"""Reads what a script's config files and overrides say about Hydra itself, without running it."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from ctk.common import userfiles
from ctk.common.errors import CtkError
from ctk.jobs.hydra.grammar import Override

LAUNCHER, SWEEPER = "hydra/launcher", "hydra/sweeper"
_PASSES = 3
_MOST_FILES = 200
_DEEPEST_KEY = 6


@dataclass
class Config:
    load: Callable[[str], dict[Any, Any]]  # a config file, by its name
    typed: Sequence[Override]  # those of the command line
    choices: dict[str, Any]  # the option of each config group that is overridden
    overridden: dict[str, Any] = field(default_factory=dict)  # those that the files choose
    in_files: dict[str, str] = field(default_factory=dict)  # Hydra's settings, such as hydra.mode
    files: list[str] = field(default_factory=list)  # the configs that are used, also Hydra's own

    @classmethod
    def read(cls, folders: Sequence[Path], name: str | None, typed: Sequence[Override]) -> Config:
        """Follow the defaults lists. What only Hydra can resolve is left out."""
        chosen = {each.key: each.value for each in typed}
        config = cls(cache(partial(_load, folders)), typed, {})
        # An `override` in a defaults list holds for all other lists, so it takes another pass.
        for _ in range(_PASSES):
            config = cls(config.load, typed, config.overridden | chosen)
            for group in (LAUNCHER, SWEEPER):
                config._include_option(group, None)
            if name:
                config._include(name)
            for group in (each.key for each in typed if each.prefix == "+"):
                config._include_option(group, None)
        return config

    @property
    def is_multirun(self) -> bool:
        return self.under("hydra").get("mode", "").upper() == "MULTIRUN"

    @property
    def calls_slurm(self) -> bool:
        if target := self.under("hydra.launcher").get("_target_"):
            return target.endswith("submitit_launcher.SlurmLauncher")
        return f"{LAUNCHER}/submitit_slurm" in self.files

    def overrides(self, *, is_multirun: bool) -> list[Override]:
        """List those of the sweeper's `params` whose keys were not typed, then the typed ones."""
        parameters = self.under("hydra.sweeper.params") if is_multirun else {}
        configured = (Override.parse(f"{key}={value}") for key, value in parameters.items())
        keys = {each.key for each in self.typed}
        return [*(each for each in configured if each and each.key not in keys), *self.typed]

    def under(self, prefix: str) -> dict[str, str]:
        """Give the settings below this key. The command line wins over the files."""
        settings = self.in_files | {each.key: each.value or "" for each in self.typed}
        found = (key for key in settings if key.startswith(f"{prefix}."))
        return {key.removeprefix(f"{prefix}."): settings[key] for key in found}

    def _include(self, name: str) -> None:
        name = posixpath.normpath(name).removesuffix(".yaml")
        if name in self.files or len(self.files) >= _MOST_FILES:
            return
        self.files.append(name)
        content, group = self.load(name), posixpath.dirname(name)
        defaults = content.get("defaults")
        entries = defaults if isinstance(defaults, list) else []
        for entry in entries if "_self_" in entries else [*entries, "_self_"]:
            if entry == "_self_":
                is_hydras = group.partition("/")[0] == "hydra" and "hydra" not in content
                own = _flat(group.replace("/", "."), content) if is_hydras else ()
                self.in_files.update([*own, *_flat("hydra", content.get("hydra"))])
            elif isinstance(entry, str):
                self._include(_inside(group, entry.partition("@")[0]))
            elif isinstance(entry, dict):
                for key, option in entry.items():
                    *keywords, other = str(key).partition("@")[0].split() or [""]
                    other = _inside(group, other)
                    if "override" in keywords or other in (LAUNCHER, SWEEPER):
                        self.overridden[other] = option
                    else:
                        self._include_option(other, option)

    def _include_option(self, group: str, default: object) -> None:
        option = self.choices.get(group, default)
        for name in option if isinstance(option, list) else [option]:
            if isinstance(name, str):
                self._include(f"{group}/{name}")


def _load(folders: Sequence[Path], name: str) -> dict[Any, Any]:
    import yaml

    for folder in folders:
        try:
            if (path := folder / f"{name}.yaml").is_file():
                # This loader leaves each value as it was typed.
                content = yaml.load(userfiles.read_text(path), yaml.BaseLoader)
                return content if isinstance(content, dict) else {}
        except (CtkError, OSError, yaml.YAMLError, RecursionError):
            break  # Hydra reports it better
    return {}


def _inside(group: str, name: str) -> str:
    return posixpath.join(group, name).lstrip("/")


def _flat(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and key.count(".") < _DEEPEST_KEY:
        for name, inner in value.items():
            yield from _flat(f"{key}.{name}", inner)
    elif isinstance(value, str):
        yield key, value
