"""Reads what `requirements` can name: pip files, pyproject.toml, uv.lock, conda files, scripts."""

from __future__ import annotations

import re
from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import pip_lines, pyproject, uv_lock
from ctk.images.requirements.model import Requirements

MAX_ENVIRONMENT_BYTES = 100_000  # YAML is slow to parse, and this is about 2,000 packages

_METADATA_ONWARDS = re.compile(r"^# /// script[^\S\n]*\n+((?:#.*\n?)*)", re.MULTILINE)
_METADATA_END = re.compile(r"\n# ///[^\S\n]*$", re.MULTILINE)
_ANACONDA_CHANNELS = ("defaults", "nodefaults", "anaconda", "main")


def read(requirements: Requirements, path: Path) -> None:
    userfiles.checked_path(path)
    if path.name == "uv.lock":
        uv_lock.read(requirements, path)
    elif path.name in ("pyproject.toml", "setup.py"):
        _read_pyproject(requirements, path)
    elif path.suffix.lower() in (".yml", ".yaml"):
        _read_environment(requirements, path)
    elif path.suffix == ".py":
        _read_script(requirements, path)
    else:
        pip_lines.read_file(requirements, path)


def script_metadata(path: Path) -> pyproject.Dependencies | None:
    """Return a script's PEP 723 block."""
    # Python also runs scripts in Latin-1.
    text = userfiles.read_text(path, errors="replace", max_bytes=userfiles.MAX_GENERATED_BYTES)
    for comments in _METADATA_ONWARDS.findall(text[: userfiles.MAX_FILE_BYTES]):
        if end := _METADATA_END.search(comments):
            where = f"{path}: the `# /// script` block"
            block = re.sub(r"(?m)^# ?", "", comments[: end.start()])
            table = userfiles.parse_toml(block, where=where)
            return userfiles.validate(pyproject.Dependencies, table, where=where)
    return None


def _read_pyproject(requirements: Requirements, path: Path) -> None:
    if not path.exists():
        userfiles.read_text(path)  # raises the error for a missing file
    pip_lines.add(requirements, path.parent.as_uri(), path.parent, str(path))


def _read_script(requirements: Requirements, path: Path) -> None:
    if not path.exists() or (metadata := script_metadata(path)) is None:
        raise UsageError(f"{path} has no `# /// script` block that lists its dependencies.")
    requirements.python = requirements.python or metadata.requires_python
    for line in metadata.dependencies:
        pip_lines.add(requirements, line, path.parent, str(path))


def _read_environment(requirements: Requirements, path: Path) -> None:
    import yaml

    text = userfiles.read_text(path, max_bytes=MAX_ENVIRONMENT_BYTES)
    try:
        # Every value stays text, so that version 3.10 does not become 3.1.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise UsageError(f"{where}: this is not valid YAML: {problem}.") from None
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise UsageError(f"{path} has no `dependencies` list, as a conda environment must.")
    channels = _texts(document.get("channels") or [], path)
    requirements.channels += [name for name in channels if name not in _ANACONDA_CHANNELS]
    is_from_anaconda = "conda-forge" not in channels
    for entry in document["dependencies"]:
        if isinstance(entry, dict) and set(entry) == {"pip"}:
            pip_lines.count_lines(requirements, len(entry["pip"]), path)  # aliases multiply them
            for line in _texts(entry["pip"] or [], path):
                pip_lines.add(requirements, line, path.parent, f"{path}, under pip")
        else:
            for spec in _texts([entry], path):  # none, where a package is commented out
                _add_conda(requirements, spec, drop_build=is_from_anaconda)


def _add_conda(requirements: Requirements, spec: str, *, drop_build: bool) -> None:
    # Anaconda's build strings, which `conda env export` writes, do not exist on conda-forge.
    if drop_build and (exported := re.fullmatch(r"([\w.-]+=[^=]+)=[^=]+", spec)):
        spec = exported[1]
    name = re.split(r"[\s=<>!~\[]", spec.rpartition("::")[2])[0]
    if name == "python":
        version = spec.rpartition("::")[2].removeprefix("python").strip()
        exact = re.match(r"=*\s*(3\.\d+(?:\.\d+)?)", version)
        requirements.python = exact[1] if exact else (version if version[:1] in ("<", ">") else "")
        requirements.pip.append("pip")
    elif name != "pip":
        requirements.conda.append(spec)
        requirements.mentioned.add(name)


def _texts(values: object, path: Path) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UsageError(f"{path}: expected a list of names, each on a line that starts with '- '.")
    return [value.strip() for value in values if value.strip()]
