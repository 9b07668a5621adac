"""Reads each kind of file that `requirements` can name."""

from __future__ import annotations

import re
from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import package_files, pip_lines, pipenv, pyproject, uv_lock
from ctk.images.requirements.conda import environments, pixi, pixi_lock, workspaces
from ctk.images.requirements.model import Requirements

# The locks that a file can have beside it.
LOCKS_OF = {
    pyproject.NAME: (uv_lock.NAME, *package_files.LOCKS, pixi_lock.NAME),
    pixi.NAME: (pixi_lock.NAME,),
    pipenv.NAME: (pipenv.LOCK_NAME,),
}
# Reading one of these settles whether the package beside it is installed.
OF_PACKAGE = (*package_files.NAMES, uv_lock.NAME, *package_files.LOCKS)

_METADATA_ONWARDS = re.compile(r"^# /// script[^\S\n]*\n+((?:#.*\n?)*)", re.MULTILINE)
_METADATA_END = re.compile(r"\n# ///[^\S\n]*$", re.MULTILINE)


def read(requirements: Requirements, path: Path) -> None:
    userfiles.checked_path(path)
    if path.name == uv_lock.NAME:
        uv_lock.read(requirements, path)
    elif path.name in package_files.LOCKS:
        package_files.read_lock(requirements, path)
    elif path.name in (pipenv.NAME, pipenv.LOCK_NAME):
        pipenv.read(requirements, path)
    elif path.name in (pixi.NAME, pixi_lock.NAME) or _needs_pixi(path, requirements):
        workspaces.read(requirements, path)
    elif path.name in package_files.NAMES:
        package_files.read(requirements, path)
    elif path.suffix.lower() in (".yml", ".yaml"):
        environments.read_yaml(requirements, path)
    elif path.suffix == ".py":
        _read_script(requirements, path)
    elif environments.is_list(userfiles.read_text(path, max_bytes=pip_lines.MAX_FILE_BYTES)):
        environments.read_list(requirements, path)
    else:
        pip_lines.read_file(requirements, path)
    requirements.files_named.append(requirements.relative(path))


def note_unused_locks(requirements: Requirements) -> None:
    """Say where the recipe names a file, and not the lock that is beside it."""
    for name in requirements.files_named:
        for lock in map(Path(name).with_name, LOCKS_OF.get(Path(name).name, ())):
            if str(lock) not in requirements.files_named and (requirements.root / lock).is_file():
                requirements.notes.append(
                    f"{lock} is not used. To keep its versions, name it in place of {name}."
                )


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


def _needs_pixi(path: Path, requirements: Requirements) -> bool:
    """Say whether a pyproject.toml lists more for pixi than Python and the project itself."""
    if path.name != pyproject.NAME or pixi.manifest_in(path.parent) != path:
        return False
    workspace, itself = pixi.read(path, requirements.arch), f" @ {path.parent.as_uri()}"
    features = workspace.features_of(requirements.chosen("groups", workspace.groups()))
    wanted = workspace.merged(features)
    has_pip = any(not line.endswith(itself) for line in wanted.pip)
    return bool(wanted.conda or has_pip or len(features) > 1)


def _read_script(requirements: Requirements, path: Path) -> None:
    if not path.exists() or (metadata := script_metadata(path)) is None:
        raise UsageError(f"{path} has no `# /// script` block that lists its dependencies.")
    requirements.python = requirements.python or metadata.requires_python
    for line in metadata.dependencies:
        pip_lines.add(requirements, line, path.parent, str(path))
