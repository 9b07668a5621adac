"""Works out an [image] table for a project that has none, from its files or its imports."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ctk.common import messages
from ctk.common.project import CONFIG_NAME, Project
from ctk.images.requirements import discovery, file_kinds, packages, project_files
from ctk.images.requirements.conda import forge
from ctk.images.requirements.imported import Imports
from ctk.images.requirements.model import Requirements

_BY_SUFFIX = {".java": "java", ".jar": "java", ".cu": "cuda"}
_DOCKERFILES = ("Dockerfile", "Containerfile")
_MOST_NAMED = 8


@dataclass
class _Guess:
    table: dict[str, Any]
    evidence: str
    remarks: list[str] = field(default_factory=list)


def table(
    project: Project, script: Path | None = None, service: Path | None = None
) -> dict[str, Any]:
    """Infer the table for a script and for its server's, and tell the user what it holds."""
    return _told(_guess(project.root, script.absolute() if script else None, service=service))


def to_write_down(
    project: Project, recipe: str | None = None, script: Path | None = None
) -> dict[str, Any]:
    """Infer a table for ctk.toml. That ends the inference, so with no script, it serves all."""
    guess = _guess(project.root, script, every_script=not script, wants_recipe=recipe is not None)
    if recipe:
        is_for_python = recipe not in _BY_SUFFIX.values()
        kept = [key for key in guess.table if key != "pip" or is_for_python]
        guess.table = {key: guess.table[key] for key in kept} | {"extends": [recipe]}
    return _told(guess)


def completed(project: Project, written: dict[str, Any], script: Path | None) -> dict[str, Any]:
    """Add the project's files to a table that chooses extras or groups and names no file."""
    pip = written.get("pip", [])
    names_folder = any(
        str(line).startswith((".", "-")) for line in (pip if isinstance(pip, list) else [pip])
    )
    if "requirements" in written or names_folder:
        return written
    guess = _guess(project.root, script.absolute() if script else None, wants_recipe=True)
    guess.table = {key: value for key, value in guess.table.items() if key not in written}
    return written | _told(guess) if guess.table else written


def is_from_a_file(project: Project, script: Path | None) -> bool:
    """Say whether a file lists the packages, so that they need not be inferred from imports."""
    script = script.absolute() if script and script.is_file() else None
    if script and project_files.script_metadata(script) is not None:
        return True
    return discovery.find(project.root, script).used is not None


def lists_packages_of(project: Project, recipes: Collection[str]) -> bool:
    """Say whether the project's files ask for a package that one of these built-ins is for."""
    requirements = Requirements(project.root)
    if used := discovery.find(project.root).used:
        project_files.read(requirements, used)
    return any(packages.is_used(recipe, requirements) for recipe in recipes)


def is_from_dockerfile(project: Project) -> bool:
    return (project.root / "Dockerfile").is_file() and not discovery.find(project.root).used


def _told(guess: _Guess) -> dict[str, Any]:
    words = "; ".join(
        f"{key} {value if isinstance(value, str) else ', '.join(value)}"
        for key, value in guess.table.items()
    )
    for text in (f"Image inferred from {guess.evidence}: {words}.", *guess.remarks):
        messages.say_once(text)
    return guess.table


def _guess(
    root: Path,
    script: Path | None,
    *,
    service: Path | None = None,
    every_script: bool = False,
    wants_recipe: bool = False,
) -> _Guess:
    if script and script.suffix in _BY_SUFFIX and not (root / "Dockerfile").is_file():
        return _Guess({"extends": [_BY_SUFFIX[script.suffix]]}, script.name)
    if script and not (script.suffix == ".py" and script.is_file()):
        script = None
    if script and project_files.script_metadata(script) is not None:
        if service:
            return _from_code(root, script, None, service=service)
        return _Guess(_table_of(root, [script]), f"the metadata in {script.name}")
    found = discovery.find(root, script)
    if every_script and not found.used:
        found = _with_files_below(root, found)
    dockerfiles = [root / name for name in _DOCKERFILES if (root / name).is_file()]
    if found.used:
        guess = _Guess(_table_of(root, [found.used], found.package), _name(root, found.used))
    elif dockerfiles and not wants_recipe:
        name = dockerfiles.pop(0).name
        guess = _Guess({"source": name}, name)
    else:
        guess = _from_code(root, script, found.package, service=service, every_script=every_script)
    if unused := [_name(root, path) for path in (*found.others, *dockerfiles)]:
        keys = "`requirements` or `source`" if dockerfiles else "`requirements`"
        guess.remarks.append(
            f"Not used: {messages.first_of(unused, _MOST_NAMED)}. "
            f"To choose, set {keys} under [image] in {CONFIG_NAME}."
        )
    return guess


def _with_files_below(root: Path, found: discovery.Found) -> discovery.Found:
    """A script in a folder gets that folder's file. If all the scripts do, so does the project."""
    scripts = Imports(root).all_scripts()
    files = discovery.near(root, scripts)
    first = discovery.first_for_jobs(files)
    is_for_all = first and all(first.parent in script.parents for script in scripts)
    used = first if is_for_all else None
    others = [path for path in dict.fromkeys([*found.others, *files]) if path != used]
    return replace(found, used=used, others=others)


def _from_code(
    root: Path,
    script: Path | None,
    package: Path | None,
    *,
    service: Path | None = None,
    every_script: bool = False,
) -> _Guess:
    imports = Imports(root)
    scripts = [script] if script else imports.top_scripts()
    for path in [] if scripts or package else sorted(root.iterdir()):
        if path.suffix in _BY_SUFFIX or path.name == "pom.xml":
            return _Guess({"extends": [_BY_SUFFIX.get(path.suffix, "java")]}, path.name)
    scripts = scripts or imports.all_scripts()
    if service and service not in scripts:
        scripts = [*scripts, service]
    with_metadata = [path for path in scripts if project_files.script_metadata(path) is not None]
    needed = imports.packages([path for path in scripts if path not in with_metadata])
    remarks = []
    if every_script:
        # One wrong name would make every script fail, so the rest add only what is safe.
        rest = imports.packages(imports.all_scripts())
        needed |= {
            it: True for it, is_known in rest.items() if is_known and not packages.is_costly(it)
        }
        if left_out := sorted(rest.keys() - needed.keys()):
            remarks.append(
                f"warning: other files of the project import {', '.join(left_out)}. "
                "If you run those files, add their packages under `pip`."
            )
    if guessed := [name for name, is_known in needed.items() if not is_known]:
        remarks.append(
            f"warning: ctk guessed these package names from imports: {', '.join(guessed)}. "
            "A package of such a name may belong to a stranger. Check them, and list the right "
            "ones in requirements.txt."
        )
    evidence = f"the imports of {script.name if script else 'the project'}"
    if script and service and service != script:
        evidence += f" and {service.name}"
    return _Guess(_table_of(root, with_metadata, package, sorted(needed)), evidence, remarks)


def _table_of(
    root: Path, files: list[Path], package: Path | None = None, pip: list[str] | None = None
) -> dict[str, Any]:
    """Read the files to learn which recipes suit them. The project's own package is added."""
    requirements = Requirements(root)
    for path in files:
        project_files.read(requirements, path)
    is_read = any(path.parent == root and path.name in file_kinds.OF_PACKAGE for path in files)
    if package and not is_read and root not in requirements.own_code:
        project_files.read(requirements, package)
        files = [*files, package]
    for line in pip or []:
        requirements.mention(line)
    forge.apply(requirements, has_gpus=False)
    names = [_name(root, path) for path in files]
    found = {
        "extends": packages.recipes_for(requirements) or ["python"],
        "requirements": names[0] if len(names) == 1 else names,
        "pip": pip,
    }
    return {key: value for key, value in found.items() if value}


def _name(root: Path, path: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
