"""Reads each kind of file that `requirements` can name."""

from __future__ import annotations

import re
from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import file_kinds, pip_lines, pyproject
from ctk.images.requirements.model import Requirements

_METADATA_ONWARDS = re.compile(r"^# /// script[^\S\n]*\n+((?:#.*\n?)*)", re.MULTILINE)
_METADATA_END = re.compile(r"\n# ///[^\S\n]*$", re.MULTILINE)


def read(requirements: Requirements, path: Path) -> None:
    """Each reader is imported when its file comes, since together they would slow every run."""
    userfiles.checked_path(path)
    if path.name == file_kinds.UV_LOCK:
        from ctk.images.requirements.uv_lock import read as reader
    elif path.name in (file_kinds.POETRY_LOCK, file_kinds.PDM_LOCK):
        from ctk.images.requirements.package_files import read_lock as reader
    elif path.name in (file_kinds.PIPFILE, file_kinds.PIPFILE_LOCK):
        from ctk.images.requirements.pipenv import read as reader
    elif path.name in (file_kinds.PIXI, file_kinds.PIXI_LOCK) or _needs_pixi(path, requirements):
        from ctk.images.requirements.conda.workspaces import read as reader
    elif path.name in file_kinds.PACKAGE_FILES:
        from ctk.images.requirements.package_files import read as reader
    elif path.suffix.lower() in (".yml", ".yaml"):
        from ctk.images.requirements.conda.environments import read_yaml as reader
    elif path.suffix == ".py":
        reader = _read_script
    elif file_kinds.is_conda_list(userfiles.read_text(path, max_bytes=pip_lines.MAX_FILE_BYTES)):
        from ctk.images.requirements.conda.environments import read_list as reader
    else:
        from ctk.images.requirements.pip_lines import read_file as reader
    reader(requirements, path)
    requirements.files_named.append(requirements.relative(path))


def note_unused_locks(requirements: Requirements) -> None:
    """Say where the recipe names a file, and not the lock that is beside it."""
    for name in requirements.files_named:
        for lock in map(Path(name).with_name, file_kinds.LOCKS_OF.get(Path(name).name, ())):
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
    if path.name != pyproject.NAME or file_kinds.pixi_manifest_in(path.parent) != path:
        return False
    from ctk.images.requirements.conda import pixi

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
