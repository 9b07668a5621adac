"""Works out what `ctk run` needs to do the job of a hand-written sbatch script."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctk.common import messages, shell, userfiles
from ctk.common.errors import UsageError
from ctk.jobs import calls, sbatch_command, sbatch_lines
from ctk.jobs.calls import Call
from ctk.jobs.options import RunOptions, flag_of
from ctk.jobs.sbatch_command import SET_BY_CTK
from ctk.jobs.sbatch_lines import Request

_OF_THE_HOST = re.compile(r"(LD_LIBRARY_)?PATH|LD_PRELOAD|HOME|PWD|(APPTAINER|SINGULARITY|SRUN)\w+")
_SECRET = re.compile(r"(.*_)?(TOKEN|KEY|SECRET|PASSWORD)(_ID)?")
_HELPERS = "echo printf date hostname set wait nvidia-smi pwd env printenv which sleep exit test :"
_HELPERS += " sacct seff sstat squeue sinfo"
_REASONS = {
    "module ml": "the image has the software",
    "source . conda mamba virtualenv pip uv": "the image has the packages",
    "cp tar unzip rsync": "--stage copies data to the nodes, and --keep brings files back",
    "cd": "the job starts in the project's folder, so check the command's paths",
    "trap scontrol": "see --requeue and --signal",
}
_LONGEST_TEXT = 70


@dataclass(frozen=True)
class Conversion:
    options: dict[str, Any]  # as in ctk.toml
    command: list[str]
    left_out: list[str]

    def command_line(self) -> str:
        words = ["ctk", "run"]
        for name, value in self.options.items():
            flag = flag_of(name)
            if isinstance(value, dict):
                value = [f"{key}={text}" for key, text in value.items()]
            for item in value if isinstance(value, list) else [value]:
                words += [flag] if item is True else [f"{flag}={item}"]
        is_script = self.command[0].endswith(".py") if self.command else True
        return shell.join([*words, *([] if is_script else ["--"]), *self.command])


def convert(path: Path) -> Conversion:
    text = userfiles.read_text(path, max_bytes=1_000_000)
    try:
        request = sbatch_lines.read(text)
        found = calls.in_script(text)
        main = _main_call(found)
        _read_variables(found, main, request)
        command = sbatch_command.read(main, request) if main else []
        for call in found:
            if call.words and call is not main and call.program not in _HELPERS.split():
                text = " ".join(word.text for word in call.words)
                request.left_out.append((call.statement.line, text, _reason_for(call)))
        userfiles.validate(RunOptions, request.options, where="its settings")
    except UsageError as error:
        raise UsageError(f"{path}, {error.cause}", error.next_step) from None
    left_out = [
        f"line {line}: {_shortened(source)} ({reason})"
        for line, source, reason in sorted(dict.fromkeys(request.left_out))
    ]
    return Conversion(request.options, command, left_out)


def check_command(found: Sequence[Call], cwd: Path, *, force: bool) -> None:
    """Tell a user who runs a job script that ctk is not sbatch."""
    name = calls.shell_script_of(found[0]) if found else None
    if not name or not (path := calls.first_file(name, [cwd])):
        return
    with path.open(errors="replace") as file:
        if not sbatch_lines.is_job_script(file.read(100_000)):
            return
    try:
        line = convert(path).command_line()
        advice = f"This does the same, without the script's other commands:\n  {line}\n"
    except UsageError:
        advice = ""
    advice += (
        f"`ctk init --from-sbatch {shell.quote(name)}` saves that, and lists what is left out."
    )
    cause = f"ctk does not use the #SBATCH lines of {name}"
    # Without `set -e`, the script would even complete, having done nothing.
    if not force and any("srun" in c.wrappers and not c.statement.is_conditional for c in found):
        raise UsageError(f"{cause}, and its srun cannot run inside a container.", advice)
    messages.warn(f"{cause}. {advice}")


def _main_call(found: Sequence[Call]) -> Call | None:
    """The last of those that look most like the training."""

    def likeness(call: Call) -> tuple[bool, ...]:
        return bool(call.launcher), bool(call.script), "srun" in call.wrappers

    known = [
        *_HELPERS.split(),
        *" ".join(_REASONS).split(),
        "mkdir",
        "rm",
        "mv",
        "ls",
        "cat",
        "tee",
    ]
    candidates = [call for call in reversed(found) if call.words and call.program not in known]
    return max(candidates, key=likeness, default=None)


def _read_variables(found: Sequence[Call], main: Call | None, request: Request) -> None:
    before = found[: found.index(main) + 1] if main else found
    variables: dict[str, str] = {}
    secrets = []
    for call in before:
        for name, value in call.variables.items() if call is main or not call.words else ():
            name = re.sub(r"^(APPTAINER|SINGULARITY)ENV_", "", name)
            reason = None
            variables.pop(name, None)
            if _SECRET.fullmatch(name):
                secrets.append(name)
                reason = f"a secret: ctk takes it from your ${name} at each run"
            elif SET_BY_CTK.fullmatch(name) or (name.endswith("_THREADS") and not value.is_known):
                reason = "ctk sets it"
            elif _OF_THE_HOST.fullmatch(name):
                reason = "it is about the cluster's own software"
            elif not value.is_known:
                reason = "its value is known only in the job, and `env` takes plain text"
            else:
                variables[name] = value.text
            if reason:
                request.left_out.append((call.statement.line, f"${name}", reason))
    if variables:
        request.options["env"] = variables
    if secrets:
        request.options["secret"] = list(dict.fromkeys(secrets))


def _reason_for(call: Call) -> str:
    reasons = (reason for names, reason in _REASONS.items() if call.program in names.split())
    return next(reasons, "a job has one command; put several in a shell script, and run that")


def _shortened(text: str) -> str:
    line = messages.harmless(" ".join(text.split()))
    return line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}..."
