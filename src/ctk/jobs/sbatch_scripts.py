"""Works out what `ctk run` needs to do the job of a hand-written sbatch script."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ctk.common import messages, shell, userfiles
from ctk.common.errors import UsageError
from ctk.common.shell_scripts import Word
from ctk.jobs import calls, own_launchers, sbatch_lines
from ctk.jobs.calls import Call
from ctk.jobs.options import RunOptions
from ctk.jobs.sbatch_lines import Request

_SET_BY_CTK = re.compile(r"MASTER_(ADDR|PORT)|(LOCAL_|NODE_)?RANK|WORLD_SIZE|CUDA_VISIBLE_DEVICES")
_OF_THE_HOST = re.compile(r"(LD_LIBRARY_)?PATH|LD_PRELOAD|HOME|PWD|(APPTAINER|SINGULARITY|SRUN)\w+")
_SECRET = re.compile(r"(.*_)?(TOKEN|KEY|SECRET|PASSWORD)(_ID)?")
# What the container has of the variables that a job script can use.
_IN_CONTAINER = re.compile(r"SLURM\w+|SCRATCH|PROJECT|WORK|HOME|USER|TMPDIR|PWD|RANDOM")
_ABOUT_NODES = {*own_launchers.NODE_COUNT, *own_launchers.NODE_RANK, *own_launchers.ADDRESS}
_ABOUT_NODES |= {"--master-port", "--main-process-port", "--rdzv-id", "--rdzv-backend"}
_ABOUT_NODES |= {"--hostfile", "--machinefile"}
_ABOUT_PROCESSES = ("--nproc-per-node", "--num-processes", "--num-gpus", "-n", "-np")
_HELPERS = "echo printf date hostname set wait nvidia-smi pwd env printenv which sleep exit test :"
_HELPERS += " sacct seff sstat squeue sinfo"
_REASONS = {
    "module ml": "the image has the software",
    "source . conda mamba virtualenv pip uv": "the image has the packages",
    "cp tar unzip rsync": "--stage copies data to the nodes, and --keep brings files back",
    "cd": "the job starts in the project's folder, so check the command's paths",
    "trap scontrol": "see --requeue and --signal",
}
_STEP_AS_UNDER_CTK = re.compile(
    r"-[cKluW]|--(cpus-per|gres-flags|jobid|kill|label|mpi|unbuf|wait).*"
)
_LONGEST_TEXT = 70


@dataclass(frozen=True)
class Conversion:
    options: dict[str, Any]  # as in ctk.toml
    command: list[str]
    left_out: list[str]

    def command_line(self) -> str:
        words = ["ctk", "run"]
        for name, value in self.options.items():
            flag = "--" + name.replace("_", "-")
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
        command = _command(main, request) if main else []
        for call in found:
            if call.words and call is not main and call.program not in _HELPERS.split():
                _leave_out(call, _reason_for(call), request)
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
        is_code = call.is_python or bool(call.launcher)
        return bool(call.launcher), is_code and bool(call.script), "srun" in call.wrappers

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
            elif _SET_BY_CTK.fullmatch(name) or (name.endswith("_THREADS") and not value.is_known):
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


def _command(main: Call, request: Request) -> list[str]:
    def leave_out(text: str, reason: str) -> None:
        request.left_out.append((main.statement.line, text, reason))

    _choose_launcher(main, request)
    if "apptainer exec" in main.wrappers:
        options = (word.text for word in main.wrappers["apptainer exec"])
        leave_out(" ".join(["apptainer exec", *options]), "see --image and --bind")
    if main.statement.is_conditional:
        _leave_out(main, "only its branch or loop is left out: it is the command", request)
    for redirect in main.statement.redirects:
        if "<" in redirect:
            leave_out(redirect, "the command gets no input; put it in a shell script, and run that")
        elif ">&" not in redirect:
            leave_out(redirect, "`ctk logs` shows the output")

    words = [word for word in _without_node_options(main) if word.text not in ("$@", "${@}", "$*")]
    if words and main.is_python and not main.program.endswith(".py"):
        words[0] = Word.of("python")  # the image's
    if all(word.is_known for word in words):
        texts = [word.text for word in words]
        return texts[1:] if texts[:2] == ["python", main.script] else texts

    unknown = [piece.text for word in words for piece in word.pieces if piece.kind != "text"]
    names = dict.fromkeys(re.findall(r"\$\{?(\w+)(?!\w*:?[-=][^}]*\})", " ".join(unknown)))
    for name in names:
        if name.isdecimal():
            leave_out(f"${name}", "the command uses it, so add its value at the end of `command`")
        elif not _IN_CONTAINER.fullmatch(name) and not _SET_BY_CTK.fullmatch(name):
            leave_out(f"${name}", "the command uses it, so set it with `env`")
    for code in unknown:
        if re.match(r"\$\((?!\()|`", code):
            leave_out(code, "kept, but now each process runs it, and may get another value")
    # The shell in the container fills in the rest. "$@" takes the arguments of a sweep, and the
    # --local_rank that ctk puts after the script's name.
    more = [] if any(map(str.isdecimal, names)) else ['"$@"']
    line = " ".join(["exec", *(word.code for word in words), *more])
    return ["bash", "-c", line, PurePosixPath(main.script or main.program).name]


def _choose_launcher(main: Call, request: Request) -> None:
    """Keep the processes as they were, where ctk's own choice could differ."""
    options, is_step = request.options, "srun" in main.wrappers
    step = calls.options_in(main.wrappers.get("srun", []))
    _read_step(step, main.statement.line, request)
    runs_for_each_task = main.launcher == "mpirun" or (is_step and not main.launcher)
    if runs_for_each_task and request.tasks_per_node != (request.gpus_per_node or 1):
        options["procs"] = request.tasks_per_node
    if is_step and not main.launcher and request.tasks_per_node > 1:
        mpi = step.get("--mpi")
        options["launcher"] = "mpi" if mpi and mpi.text != "none" else "srun"
        if request.has_gpu_per_task and request.gpus_per_node > 1:
            options["one_gpu_per_task"] = True


def _read_step(step: dict[str, Word | None], line: int, request: Request) -> None:
    """srun's own options say how many tasks start in the allocation."""
    for name, value in step.items():
        count = int(value.text) if value and re.fullmatch("[0-9]{1,6}", value.text) else 0
        if count and name in ("--ntasks-per-node", "--tasks-per-node"):
            request.tasks_per_node = count
        elif count and name in ("-n", "--ntasks") and count % request.nodes == 0:
            request.tasks_per_node = count // request.nodes
        elif count and name == "--gpus-per-task":
            request.has_gpu_per_task = count == 1
        elif not _STEP_AS_UNDER_CTK.fullmatch(name):
            text = f"srun {name} {value.text if value else ''}"
            request.left_out.append((line, text, "ctk starts the tasks; see --nodes and --procs"))


def _without_node_options(main: Call) -> list[Word]:
    """ctk tells a launcher about the nodes. Values that the script computes would not be there."""
    if not main.launcher:
        return list(main.words)
    end = main.script_position or len(main.words)
    kept, position = [], 0
    while position < end:
        word = main.words[position]
        name, equals, _ = word.text.replace("_", "-").partition("=")
        both = main.words[position : position + (1 if equals else 2)]
        is_computed = name in _ABOUT_PROCESSES and not all(each.is_known for each in both)
        if name in _ABOUT_NODES or is_computed:
            position += len(both)
        else:
            kept.append(word)
            position += 1
    return [*kept, *main.words[position:]]


def _reason_for(call: Call) -> str:
    reasons = (reason for names, reason in _REASONS.items() if call.program in names.split())
    return next(reasons, "a job has one command; put several in a shell script, and run that")


def _leave_out(call: Call, reason: str, request: Request) -> None:
    # Its words, not its source, which may set a secret.
    request.left_out.append((call.statement.line, " ".join(w.text for w in call.words), reason))


def _shortened(text: str) -> str:
    line = messages.harmless(" ".join(text.split()))
    return line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}..."
