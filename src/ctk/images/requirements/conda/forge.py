"""Fits a conda file that was written for other channels, or on another system, to conda-forge."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ctk.common import messages, userfiles
from ctk.images.requirements.conda import specs
from ctk.images.requirements.conda.specs import Spec
from ctk.images.requirements.model import CondaChanges, Requirements

CHANNEL = "conda-forge"
GPU_BUILD = "cuda*"

# The pins that show an export to be from Anaconda's channel, and from conda-forge.
_ANACONDA_PIN = re.compile(r"_libgcc_mutex\W+0\.1\W+main|_openmp_mutex\W+5\.|\Wh06a4308_|hd3eb1b0_")
_FORGE_PIN = re.compile(r"\Wconda_forge$|^_openmp_mutex\W.*\W([2-9]|\d\d)_(gnu|kmp_llvm)$")


def is_export(listed: list[Spec]) -> bool:
    """Say whether a program wrote down a whole environment. Nobody pins these by hand."""
    return any(it.version and it.name in ("ca-certificates", "_libgcc_mutex") for it in listed)


def is_its_export(listed: list[Spec]) -> bool:
    return any(_FORGE_PIN.search(spec.text) for spec in listed)


def is_foreign(listed: list[Spec], channels: list[str]) -> bool:
    """Say whether the file's versions may have been chosen among packages of other channels."""
    named = [*channels, *(spec.channel for spec in listed)]
    return _lacks_forge(channels) or any(map(_is_replaced, named)) or _has_foreign_pins(listed)


def changes_for(listed: list[Spec], channels: list[str]) -> CondaChanges:
    """Work out what to ask conda-forge and PyPI for, in place of a foreign file's specs."""
    names = {spec.name for spec in listed}
    unwanted = _matching(names, "anaconda_only") | _matching(names, "other_systems")
    has_foreign_builds = _lacks_forge(channels) or _has_foreign_pins(listed)
    if is_export(listed) and has_foreign_builds:
        unwanted |= _matching(names, "system") - _matching(names, "not_system")
    torch = next((spec for spec in listed if spec.name in ("pytorch", "pytorch-gpu")), None)
    has_vendors_torch = torch and (
        _lacks_forge(channels)
        or any("pytorch" in channel for channel in (*channels, torch.channel))
        or _matching(names, "torch_support")
    )
    moved: dict[str, str] = {}
    if torch and has_vendors_torch:
        unwanted |= _matching(names, "torch_support")
        if not any(name.startswith(("tensorflow", "jax", "cupy")) for name in names):
            unwanted |= _matching(names, "cuda_runtime")
        if not _matching(names, "compiled_for_torch"):
            moved = _table()["with_torch"]
    changes = CondaChanges(channels=list(filter(_is_replaced, channels)))
    for spec in listed:
        if spec.name in moved:
            changes.pip.append(moved[spec.name] + specs.pip_specifier(spec))
        is_foreign_build = has_foreign_builds or (spec.name in _table()["with_torch"])
        kept = spec.name not in unwanted and spec.name not in moved
        changes.specs[spec.text] = _on_forge(spec, is_foreign_build).text if kept else ""
    if torch and has_vendors_torch and not moved and "cpuonly" not in names:
        # Without this, the solver takes the CPU's build wherever that fits other pins better.
        changes.for_gpus[torch.text] = specs.of("pytorch", torch.version, GPU_BUILD).text
    changes.words = _in_words(changes, sorted(unwanted), listed)
    return changes


def apply(requirements: Requirements, *, has_gpus: bool) -> None:
    """Make the changes that reading the conda files has worked out."""
    for changes in requirements.conda_changes:
        replaced = changes.specs | (changes.for_gpus if has_gpus else {})
        for texts in (requirements.conda, requirements.loose_conda):
            texts[:] = filter(None, (replaced.get(text, text) for text in texts))
        requirements.channels[:] = [
            name for name in requirements.channels if name not in changes.channels
        ]
        requirements.pip += changes.pip
        for line in changes.pip:
            requirements.mention(line)
        if changes.pip:
            requirements.mentioned -= {"pytorch", "pytorch-gpu"}
        if changes.words:
            requirements.warn(f"{changes.file} is fitted to {CHANNEL}: {changes.words}.")
    requirements.conda_changes = []


def _has_foreign_pins(listed: list[Spec]) -> bool:
    names = {spec.name for spec in listed}
    return bool(
        _matching(names, "other_systems")
        or _matching(names - {"intel-openmp", "mkl_fft", "mkl_random"}, "anaconda_only")
        or any(_ANACONDA_PIN.search(spec.text) for spec in listed)
    )


def _on_forge(spec: Spec, is_foreign_build: bool) -> Spec:
    name = _table()["renamed"].get(spec.name, spec.name)
    build = "" if is_foreign_build and "*" not in spec.build else spec.build
    if (name, build) == (spec.name, spec.build) and not _is_replaced(spec.channel):
        return spec
    return specs.of(name, spec.version, build)


def _in_words(changes: CondaChanges, unwanted: list[str], listed: list[Spec]) -> str:
    some = messages.abbreviated
    named = dict.fromkeys([*changes.channels, *(spec.channel for spec in listed)])
    vendors = sorted(_matching(named, "vendor_channels"))
    builds = [it for it in listed if it.build and changes.specs[it.text] not in ("", it.text)]
    parts = [
        vendors and f"these channels are not used: {some(vendors)}",
        changes.pip and f"these come from PyPI: {some(changes.pip)}",
        unwanted and f"these belong to other builds or systems, and are left out: {some(unwanted)}",
        builds and "build strings are ignored",
    ]
    return "; ".join(part for part in parts if isinstance(part, str))


def _lacks_forge(channels: list[str]) -> bool:
    """A mirror's address ends with the channel's name."""
    return not any(channel.rstrip("/").endswith(CHANNEL) for channel in channels)


def _is_replaced(channel: str) -> bool:
    channel = specs.channel_name(channel)
    return bool(
        _matching([channel], "anaconda_channels") or _matching([channel], "vendor_channels")
    )


def _matching(names: Iterable[str], key: str) -> set[str]:
    return set(filter(_pattern(key).match, names))


@cache
def _pattern(key: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, _table()[key])))


@cache
def _table() -> dict[str, Any]:
    return userfiles.read_toml(Path(__file__).with_name("forge.toml"))
