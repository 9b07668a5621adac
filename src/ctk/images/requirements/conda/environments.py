"""Reads conda's files: an environment in YAML, and the lists that `conda list` writes."""

from __future__ import annotations

import re
from pathlib import Path

from ctk.common import stored, userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import pip_lines, summaries
from ctk.images.requirements.conda import forge, specs
from ctk.images.requirements.conda.specs import Spec
from ctk.images.requirements.model import CondaChanges, Requirements

MAX_ENVIRONMENT_BYTES = 100_000  # YAML is slow to parse, and this is about 2,000 packages

_NOT_CHANNELS = ("defaults", "nodefaults", "anaconda", "main")
_EXPORTED = re.compile(r"([\w.-]+=[^=]+)=([^=]+)")
_SELECTOR = re.compile(r"sel\((\w+)\)")  # mamba's


class Environment(stored.Record):
    """Conda packages and their channels, from any file."""

    specs: list[Spec]
    channels: list[str]
    pip: list[str] = []
    python: str | None = None
    has_python: bool = False
    is_export: bool = False
    changes: CondaChanges | None = None  # if it is not for conda-forge alone


def read_yaml(requirements: Requirements, path: Path) -> None:
    text = userfiles.read_text(path, max_bytes=MAX_ENVIRONMENT_BYTES)
    found = summaries.cached(Environment, f"yaml {text}", lambda: _from_yaml(text, path))
    add(requirements, found, path)
    pip_lines.count_lines(requirements, len(found.pip), path)
    for line in found.pip:
        pip_lines.add(requirements, line, path.parent, f"{path}, under pip")


def read_list(requirements: Requirements, path: Path) -> None:
    text = userfiles.read_text(path)
    found = summaries.cached(Environment, f"list {text}", lambda: _from_list(text, path))
    add(requirements, found, path)
    for line in found.pip:
        pip_lines.add(requirements, line, path.parent, str(path))


def of(listed: list[Spec], channels: list[str], pip: list[str] | None = None) -> Environment:
    """Set Python apart, since ctk installs that itself, and work out what conda-forge needs."""
    python = next((spec for spec in listed if spec.name == "python"), None)
    others = [spec for spec in listed if spec.name not in ("python", "pip")]
    return Environment(
        specs=others,
        channels=channels,
        pip=pip or [],
        python=specs.python_version(python) if python else None,
        has_python=python is not None,
        is_export=forge.is_export(listed),
        changes=forge.changes_for(others, channels) if forge.is_foreign(listed, channels) else None,
    )


def add(requirements: Requirements, found: Environment, path: Path) -> None:
    texts = [spec.text for spec in found.specs]
    requirements.conda += texts
    requirements.channels += [name for name in found.channels if name not in _NOT_CHANNELS]
    requirements.mentioned.update(spec.name for spec in found.specs)
    requirements.python = found.python or requirements.python
    if found.has_python:
        requirements.pip.append("pip")
    if found.changes or found.is_export:
        requirements.loose_conda += [*texts, *(["python"] if found.has_python else [])]
    if found.is_export:
        requirements.spare_conda += [spec.name for spec in found.specs]
    if found.changes:
        file = requirements.relative(path)
        requirements.conda_changes.append(found.changes.model_copy(update={"file": file}))


def _from_yaml(text: str, path: Path) -> Environment:
    document = summaries.parse_yaml(text, path)
    if isinstance(document, dict) and "package" in document and "metadata" in document:
        raise UsageError(
            f"{path} is a lock of conda-lock, which ctk does not read.",
            "Name the file that `conda-lock render --kind explicit` makes of it.",
        )
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise UsageError(f"{path} has no `dependencies` list, as a conda environment must.")
    channels = _texts(document.get("channels") or [], path)
    written, pip = [], []
    for entry in document["dependencies"]:
        key = next(iter(entry)) if isinstance(entry, dict) and len(entry) == 1 else ""
        if key == "pip":
            pip += _texts(entry["pip"] or [], path)
            if len(pip) > pip_lines.MAX_LINES:  # aliases multiply them
                raise UsageError(f"{path} makes more than {pip_lines.MAX_LINES} lines under pip.")
        elif selector := _SELECTOR.fullmatch(key):
            written += _texts([entry[key]], path) if selector[1] in ("linux", "unix") else []
        else:
            written += _texts([entry], path)  # none, where a package is commented out
    if forge.CHANNEL not in channels:
        written = list(map(_without_build, written))
    return of([specs.parse(spec, str(path)) for spec in written], channels, pip)


def _from_list(text: str, path: Path) -> Environment:
    listed, pip = [], []
    for number, line in enumerate(text.split("\n"), start=1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        exported = _EXPORTED.fullmatch(line)
        if exported and exported[2] in ("pypi_0", "dev_0", "<pip>"):
            if exported[2] != "dev_0":  # that is a folder of its author's
                pip.append(exported[1].replace("=", "=="))
        elif line and line != "@EXPLICIT":
            listed.append(specs.parse(line, f"{path}, line {number}"))
    channels = list(dict.fromkeys(spec.channel for spec in listed if spec.channel))
    return of(listed, channels or ([forge.CHANNEL] if forge.is_its_export(listed) else []), pip)


def _without_build(spec: str) -> str:
    """Anaconda's build strings, which `conda env export` writes, do not exist on conda-forge."""
    exported = _EXPORTED.fullmatch(spec)
    return exported[1] if exported else spec


def _texts(values: object, path: Path) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UsageError(f"{path}: expected a list of names, each on a line that starts with '- '.")
    return [value.strip() for value in values if value.strip()]
