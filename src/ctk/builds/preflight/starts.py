"""Finds the programs that a job's command starts, and whether their failure fails the job."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from ctk.builds.preflight import effects
from ctk.builds.preflight.job import SEARCH_VARIABLE, Job
from ctk.common import python_imports, userfiles
from ctk.common.shell_scripts import Word
from ctk.jobs import calls
from ctk.jobs.calls import Call
from ctk.jobs.command import WORKSPACE

# The kinds of start: `python FILE`, `python -m MODULE`, `python -c CODE`, and any other program.
FILE, MODULE, CODE, PROGRAM = "file", "module", "code", "program"

_MOST_STARTS = 10
_PYTHON = re.compile(r"(.*/)?python[0-9.]*")
_PLAIN_PYTHON_OPTION = re.compile(r"-[uOBb]+")
_PLAIN_WRAPPERS = {"exec", "time", "nohup", "timeout", "env", "stdbuf", "uv run"}
_CHANGE_NOTHING = {"", "echo", "printf", "set", "mkdir", "date", "hostname", "pwd", "ls", "true"}
_CHANGE_NOTHING |= {"nvidia-smi", "sleep", "ulimit", "which", "[", "test", "shift"}
# After these, a shell script's Python may be another one, or have other packages.
_CHANGE_THE_PYTHON = re.compile(
    r"source|\.|eval|alias|unset|module|pip[0-9.]*|uv|conda|(micro)?mamba|poetry|pixi|pdm|make"
    r"|apt(-get)?|cd|pushd|(.*/)?setup\.py|venv|virtualenv"
)
# With one of these, a shell script may go on, or end well, after a program has failed.
_MAY_SURVIVE = re.compile(r"\||(?<![&>])&(?![&>])|(^|\s)(!|trap|exit|return|set\s+\+\w+)\s", re.M)
_FOLDERS_OF_THE_PROJECT = re.compile(
    r"(\$\{?PYTHONPATH\b[^/]*|\$\{?PWD\}?.*|\$\(pwd\).*|[^/$~].*)?"
)


class Start(NamedTuple):
    kind: str
    target: str  # the file, the module, the code or the program
    python: str = "python"
    program: str = ""  # what the image must have for it
    is_certain: bool = True  # that it is reached, and that the job fails if it does
    effects: tuple[str, ...] = ()  # of what comes before it
    uses_uv: bool = False


def of(job: Job) -> list[Start]:
    """Those of the job's command, and of its server's."""
    commands = filter(None, (job.experiment.command, job.experiment.service))
    return list(dict.fromkeys(start for words in commands for start in _of_command(job, words)))


def _of_command(job: Job, words: list[str]) -> list[Start]:
    found = calls.in_command(words, [job.path_of(job.workdir)])
    is_one_program = len(found) == 1 and found[0].is_whole_command
    starts = list(_of_program(found[0]) if is_one_program else _of_shell(job, words, found))
    if not any(start.program == words[0] for start in starts) and words[0] not in ("uv", "exec"):
        starts.append(Start(PROGRAM, words[0], program=words[0]))
    if job.experiment.tasks:  # each task of a sweep fills in {KEY} for itself
        starts = [start for start in starts if "{" not in start.target]
    return list(dict.fromkeys(starts))[:_MOST_STARTS]


def _of_program(call: Call) -> Iterator[Start]:
    if not call.words or not _has_plain_wrappers(call):
        return
    if (before := _effects_of_variables(call.variables)) is None:
        return
    start = _python_start(call)
    if start is None:
        start = Start(PROGRAM, call.words[0].text)
    if start and call.words[0].is_known:
        texts = [word.text for word in call.words]
        if {"-h", "--help", "--version"}.intersection(texts):
            before.add(effects.READS_ARGUMENTS)
        # These may put the working directory on the path, as DeepSpeed does.
        if call.launcher in ("accelerate", "deepspeed") or "--run-path" in texts:
            before.add(effects.OWN_FOLDERS)
        yield start._replace(
            program=texts[0], effects=tuple(sorted(before)), uses_uv="uv run" in call.wrappers
        )


def _of_shell(job: Job, words: list[str], found: list[Call]) -> Iterator[Start]:
    """Yield the Python programs of a shell script, up to where it may change their surroundings."""
    scripts = [name for call in found if (name := calls.shell_script_of(call))]
    path = calls.first_file(scripts[0], [job.path_of(job.workdir)]) if scripts else None
    if scripts and (not path or scripts[0] != calls.shell_script_of(found[0])):
        return
    if path and path.stat().st_size > python_imports.MAX_SOURCE_BYTES:
        return
    text = userfiles.read_text(path, errors="replace") if path else " ".join(words)
    is_certain = len(scripts) <= 1 and not _MAY_SURVIVE.search(re.sub(r"(?m)^\s*#.*", "", text))
    before: set[str] = set()
    stops_at_failure = False
    for call in found[1:] if path else found:
        texts = [word.text for word in call.words]
        changes = _effects_of_variables(call.statement.variables | call.variables)
        named = [call.program, call.script or ""]
        if changes is None or any(map(_CHANGE_THE_PYTHON.fullmatch, named)):
            return
        before |= changes
        if call.program == "set" and not call.statement.is_conditional:
            stops_at_failure |= any(re.fullmatch(r"-[a-z]*e[a-z]*|errexit", t) for t in texts[1:])
        fails_the_job = call is found[-1] or (stops_at_failure and "&&" not in text)
        for start in _of_program(call):
            if start.kind != PROGRAM:
                yield start._replace(
                    is_certain=is_certain and fails_the_job and not call.statement.is_conditional,
                    effects=tuple(sorted(before.union(start.effects))),
                )
        writes_a_file = re.search(r"\.(py|pth)\b", " ".join(call.statement.redirects))
        if call.program not in _CHANGE_NOTHING or writes_a_file:
            before.add(effects.ANYTHING)
        is_certain &= not (call.program in ("[", "test", "which") and "&&" in text)


def _python_start(call: Call) -> Start | None:
    texts = [word.text for word in call.words]
    first = next((at for at, text in enumerate(texts) if _PYTHON.fullmatch(text)), None)
    if call.launcher and call.launcher != "mpirun":
        position = call.script_position
        options = {text.replace("_", "-") for text in texts[:position]}
        if position is None or "--no-python" in options or not call.words[position].is_known:
            return None
        kind = MODULE if texts[position - 1] in ("-m", "--module") else FILE
        return Start(kind, texts[position], texts[0] if first == 0 else "python")
    if first is None or (first > 0 and not call.launcher):
        return Start(FILE, texts[0]) if call.is_python and "uv run" in call.wrappers else None
    rest = call.words[first + 1 :]
    while rest and _PLAIN_PYTHON_OPTION.fullmatch(rest[0].text):
        rest = rest[1:]
    kind = {"-m": MODULE, "-c": CODE}.get(rest[0].text, FILE) if rest else FILE
    rest = rest if kind == FILE else rest[1:]
    if not rest or not rest[0].is_known or rest[0].text.startswith("-"):
        return None  # other options, such as -I, change where Python looks
    return Start(kind, rest[0].text, texts[first])


def _has_plain_wrappers(call: Call) -> bool:
    options = [word.text for name in ("env", "uv run") for word in call.wrappers.get(name, [])]
    return call.wrappers.keys() <= _PLAIN_WRAPPERS and not any(o.startswith("-") for o in options)


def _effects_of_variables(variables: dict[str, Word]) -> set[str] | None:
    """Return None if these lead to another Python, or to modules from outside the project."""
    found = set()
    for name, value in variables.items():
        if effects.is_plain_variable(name):
            continue
        entries = re.split(r":(?![-+])", value.text.replace(WORKSPACE, "."))
        if name == "PYTHONPATH" and all(map(_is_folder_of_the_project, entries)):
            found.add(effects.OWN_FOLDERS)
        elif SEARCH_VARIABLE.fullmatch(name):
            return None
        else:
            found.add(effects.VARIABLES)
    return found


def _is_folder_of_the_project(entry: str) -> bool:
    leaves = posixpath.normpath(entry).startswith("..") or entry.endswith((".zip", ".egg", ".whl"))
    return bool(_FOLDERS_OF_THE_PROJECT.fullmatch(entry)) and not leaves
