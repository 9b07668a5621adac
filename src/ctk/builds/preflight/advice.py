"""Words the problems for the user, with the lines that this project's files need."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ctk.builds.preflight.job import Job
from ctk.builds.preflight.problem import Problem
from ctk.common.project import CONFIG_NAME
from ctk.images import built_ins
from ctk.images.requirements import infer, packages
from ctk.images.requirements.model import name_of

_MOST_SHOWN = 15

Additions = Mapping[str, list[str]]


def describe(problems: Sequence[Problem]) -> str:
    lines = [f"{problem.cause} {problem.advice}".strip() for problem in problems[:_MOST_SHOWN]]
    lines += [f"And {len(problems) - _MOST_SHOWN} more."] if problems[_MOST_SHOWN:] else []
    return "".join(f"\n  {line}" for line in lines)


def next_step(problems: Sequence[Problem], job: Job) -> str:
    """Say what to add to the image, if anything, and where."""
    additions: dict[str, list[str]] = {}
    for key, entry in dict.fromkeys(p.addition for p in problems if p.addition):
        additions.setdefault(key, []).append(entry)
    if additions.keys() & {"extras", "groups"}:  # these may bring what would only be guessed
        guessed = [p.addition[1] for p in problems if p.addition and _is_guess(p)]
        additions["pip"] = [entry for entry in additions.get("pip", []) if entry not in guessed]
        additions = {key: entries for key, entries in additions.items() if entries}
    if not additions:
        return ""
    project, option = job.experiment.project, job.image_option
    if option in built_ins.names():
        lines = _lines({"extends": [option], **additions}, header=True)
        return f"In the place of the image '{option}', use this one in {CONFIG_NAME}:{lines}"
    if option and option.endswith(".toml"):
        return f"Add to the recipe {option}:{_lines(additions)}"
    if option:
        return _for_imported_image(option, additions)
    written = project.config.image
    table = infer.table(project, job.experiment.python_script) if written is None else written
    if "source" in table:
        return _for_imported_image(table["source"], additions)
    if written is None:
        return _for_inferred_recipe(table, additions)
    return f"Under [image] in {CONFIG_NAME}, write:{_lines(_merged(written, additions))}"


def _is_guess(problem: Problem) -> bool:
    requirement, is_known = packages.providing(problem.subject)
    return not is_known and problem.addition == ("pip", requirement)


def _for_inferred_recipe(table: dict[str, Any], additions: Additions) -> str:
    """An [image] table ends the inference, so one with only the new line would lose the rest."""
    files = _as_list(table.get("requirements", []))
    if list(additions) == ["pip"] and len(files) == 1 and files[0].endswith(".txt"):
        return f"Add to {files[0]}:" + "".join(f"\n  {entry}" for entry in additions["pip"])
    is_from_script = any(name.endswith(".py") and name != "setup.py" for name in files)
    if files and not is_from_script and "pip" not in table:
        lines = _lines(_merged(table, additions))
        return f"Run `ctk init`, and then write under [image] in {CONFIG_NAME}:{lines}"
    # `ctk init` knows no script, so it may infer something else.
    return f"Write in {CONFIG_NAME}:{_lines(table | _merged(table, additions), header=True)}"


def _for_imported_image(source: str, additions: Additions) -> str:
    commands = {
        "apt": "apt-get update && apt-get install -y {}",
        "pip": "pip install {}",
        "extras": "pip install '.[{}]'",
        "groups": "pip install --group {}",
    }
    lines = [
        commands[key].format(json.dumps(entry) if "<" in entry else entry)
        for key, entries in additions.items()
        for entry in entries
        if key in commands
    ]
    return f"Add to the steps that build {source}:" + "".join(f"\n  {line}" for line in lines)


def _merged(table: Mapping[str, Any], additions: Additions) -> dict[str, list[str]]:
    """A new pin takes the place of the package's earlier entry."""
    merged = {}
    for key, entries in additions.items():
        names = set(map(name_of, entries))
        kept = [each for each in _as_list(table.get(key, [])) if name_of(each) not in names]
        merged[key] = [*kept, *entries]
    return merged


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _lines(table: Mapping[str, Any], *, header: bool = False) -> str:
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
    return "".join(f"\n  {line}" for line in (["[image]", *lines] if header else lines))
