"""Reads pixi.toml, or [tool.pixi]. Its features and its environments are chosen as `groups`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import declared, file_kinds, summaries
from ctk.images.requirements.conda import forge, specs
from ctk.images.requirements.conda.specs import Spec

_DEFAULT = "default"
_SUBDIRS = {"x86_64": "linux-64"}


@dataclass
class Feature:
    conda: list[Spec] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)


@dataclass
class Workspace:
    path: Path
    features: dict[str, Feature]  # by canonical name, as are the environments
    environments: dict[str, list[str]]  # each one's features

    def groups(self) -> list[str]:
        return [name for name in (*self.features, *self.environments) if name != _DEFAULT]

    def features_of(self, groups: list[str]) -> list[str]:
        """List the features of the chosen environments, or of the default one, and the chosen."""
        environments = [name for name in groups if name in self.environments] or [_DEFAULT]
        features = [feature for name in environments for feature in self.environments[name]]
        return list(dict.fromkeys([*features, *(it for it in groups if it not in environments)]))

    def merged(self, names: list[str]) -> Feature:
        features = [self.features[name] for name in names if name in self.features]
        # A feature's channels come before those of the workspace.
        channels = [
            name for it in (*features[::-1], self.features[_DEFAULT]) for name in it.channels
        ]
        return Feature(
            [spec for feature in features for spec in feature.conda],
            [line for feature in features for line in feature.pip],
            list(dict.fromkeys(channels)) or [forge.CHANNEL],
            [line for feature in features for line in feature.indexes],
        )


def subdir(arch: str) -> str:
    return _SUBDIRS.get(arch, f"linux-{arch}")


def read(path: Path, arch: str) -> Workspace:
    table = userfiles.read_toml(path)
    problem = f"{path}: one of pixi's values has the wrong type."
    with summaries.trusting_shape(problem, "Run `pixi info` to find it."):
        table = table if path.name == file_kinds.PIXI else table["tool"]["pixi"]
        settings = table.get("workspace") or table.get("project", {})
        tables = {**table.get("feature", {}), _DEFAULT: {**settings, **table}}
        features = {
            canonicalize_name(name): _feature(it, path, arch) for name, it in tables.items()
        }
        environments = {_DEFAULT: [_DEFAULT]}
        for name, value in table.get("environments", {}).items():
            entry = {"features": value} if isinstance(value, list) else value
            own = list(map(canonicalize_name, declared.texts(entry.get("features", []))))
            base = [] if entry.get("no-default-feature") else [_DEFAULT]
            environments[canonicalize_name(name)] = [*base, *own]
        return Workspace(path, dict(features.items()), environments)


def _feature(table: dict[str, Any], path: Path, arch: str) -> Feature:
    conda: dict[str, Any] = {}
    pypi: dict[str, Any] = {}
    for part in _parts_for(table, arch):
        conda |= part.get("dependencies", {})
        pypi |= part.get("pypi-dependencies", {})
    options = table.get("pypi-options", {})
    urls = [options.get("index-url", ""), *options.get("extra-index-urls", [])]
    urls += [value.get("index", "") for value in pypi.values() if isinstance(value, dict)]
    pages = [link.get("url", "") for link in options.get("find-links", [])]
    channels = [it if isinstance(it, str) else it["channel"] for it in table.get("channels", [])]
    return Feature(
        specs.parse_all([_spec(name, value, path) for name, value in conda.items()], str(path)),
        [_line(name, value, path.parent) for name, value in pypi.items()],
        declared.texts(channels),
        [*declared.index_lines(urls), *declared.index_lines(pages, are_pages=True)],
    )


def _parts_for(table: dict[str, Any], arch: str) -> Iterator[dict[str, Any]]:
    yield table
    for target in ("unix", "linux", subdir(arch)):
        yield table.get("target", {}).get(target, {})


def _spec(name: str, value: Any, path: Path) -> str:
    entry = {"version": value} if isinstance(value, str) else value
    if entry.keys() & {"path", "git"}:
        raise UsageError(
            f"{path}: pixi builds the conda package {name} from source, and ctk cannot.",
            "If it is a Python package, list it under [pypi-dependencies].",
        )
    channel = f"{entry['channel']}::" if "channel" in entry else ""
    version, build = entry.get("version", "*").replace(" ", ""), entry.get("build", "")
    return str(entry.get("url") or f"{channel}{name} {version} {build}".strip().removesuffix(" *"))


def _line(name: str, value: Any, folder: Path) -> str:
    entry = {"version": value} if isinstance(value, str) else value
    version = declared.location(entry, folder) or entry.get("version", "")
    extras = declared.texts(entry.get("extras", []))
    return declared.line(name, extras, version, [entry.get("env-markers", "")])
