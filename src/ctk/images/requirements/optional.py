"""The optional dependencies that a project's files offer: its extras and its groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from packaging.utils import canonicalize_name

from ctk.common.errors import UsageError, suggest
from ctk.images.requirements import file_kinds, project_files
from ctk.images.requirements.model import Requirements, name_of

if TYPE_CHECKING:
    from ctk.images.requirements.declared import Declared

Key = Literal["extras", "groups"]


class Choice(NamedTuple):
    key: Key  # the key of [image] that chooses it
    name: str
    packages: frozenset[str]


def choices(root: Path) -> list[Choice]:
    """List all that the files in the project's top folder offer, with canonical names."""
    return [choice for _, choice in _offers(root)]


def complete(requirements: Requirements) -> None:
    """Once the recipe's files are read, find the extras and groups that none of them offered."""
    if unknown := _unknown(requirements):
        offers = list(_offers(requirements.root))
        for path in dict.fromkeys(path for path, it in offers if (it.key, it.name) in unknown):
            project_files.read(requirements, path)
        for key, name in _unknown(requirements):
            _refuse(key, name, requirements.offered | {(it.key, it.name) for _, it in offers})


def _unknown(requirements: Requirements) -> list[tuple[str, str]]:
    chosen: list[tuple[str, str]] = [
        *(("extras", canonicalize_name(name)) for name in requirements.extras),
        *(("groups", canonicalize_name(name)) for name in requirements.groups),
    ]
    return [pair for pair in chosen if pair not in requirements.offered]


def _refuse(key: str, name: str, offered: set[tuple[str, str]]) -> None:
    other = "groups" if key == "extras" else "extras"
    names = sorted(name for kind, name in offered if kind == key)
    if (other, name) in offered:
        advice = f'It is one of the {other}: write {other} = ["{name}"].'
    elif names:
        advice = suggest(name, names)
    else:
        advice = f"The project's files offer no {key}, so leave out that key."
    raise UsageError(f"{key}: the project has no {key[:-1]} named '{name}'.", advice)


def _offers(root: Path) -> Iterator[tuple[Path, Choice]]:
    """Yield each choice with its file. A damaged file is reported only if the image reads it."""
    from ctk.images.requirements import manifests, pipenv
    from ctk.images.requirements.conda import pixi

    package = [root / name for name in file_kinds.PACKAGE_FILES if (root / name).is_file()]
    if package:
        with suppress(UsageError):
            yield from _declared_offers(package[0], manifests.of_package(root))
    if (root / file_kinds.PIPFILE).is_file():
        with suppress(UsageError):
            yield from _declared_offers(
                root / file_kinds.PIPFILE, pipenv.declared_in(root / file_kinds.PIPFILE)
            )
    with suppress(UsageError):
        if path := file_kinds.pixi_manifest_in(root):
            workspace = pixi.read(path, "x86_64")
            for name in dict.fromkeys(workspace.groups()):
                features = set(workspace.features_of([name])) - set(workspace.features_of([]))
                added = workspace.merged(sorted(features))
                yield path, _choice("groups", name, [*added.pip, *(it.name for it in added.conda)])


def _declared_offers(path: Path, found: Declared) -> Iterator[tuple[Path, Choice]]:
    for name, lines in found.extras.items():
        yield path, _choice("extras", name, found.expanded(lines))
    for name in found.groups:
        yield path, _choice("groups", name, found.in_groups([name]))


def _choice(key: Key, name: str, lines: Iterable[str]) -> Choice:
    return Choice(key, name, frozenset(map(name_of, lines)) - {""})
