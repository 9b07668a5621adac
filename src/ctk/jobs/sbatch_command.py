"""Turns the main command of a job script into one that `ctk run` starts."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from ctk.common.shell_scripts import Word
from ctk.jobs import calls, own_launchers
from ctk.jobs.calls import Call
from ctk.jobs.sbatch_lines import Request

SET_BY_CTK = re.compile(r"MASTER_(ADDR|PORT)|(LOCAL_|NODE_)?RANK|WORLD_SIZE|CUDA_VISIBLE_DEVICES")
# What the container has of the variables that a job script can use.
_IN_CONTAINER = re.compile(r"SLURM\w+|SCRATCH|PROJECT|WORK|HOME|USER|TMPDIR|PWD|RANDOM")
_ABOUT_NODES = {*own_launchers.NODE_COUNT, *own_launchers.NODE_RANK, *own_launchers.ADDRESS}
_ABOUT_NODES |= {"--master-port", "--main-process-port", "--rdzv-id", "--rdzv-backend"}
_ABOUT_NODES |= {"--hostfile", "--machinefile"}
_ABOUT_PROCESSES = ("--nproc-per-node", "--num-processes", "--num-gpus", "-n", "-np")
_STEP_AS_UNDER_CTK = re.compile(
    r"-[cKluW]|--(cpus-per|gres-flags|jobid|kill|label|mpi|unbuf|wait).*"
)


def read(main: Call, request: Request) -> list[str]:
    """Return the command for ctk.toml. The request gets the options that start it as before."""

    def leave_out(text: str, reason: str) -> None:
        request.left_out.append((main.statement.line, text, reason))

    _choose_launcher(main, request)
    if "apptainer exec" in main.wrappers:
        options = (word.text for word in main.wrappers["apptainer exec"])
        leave_out(" ".join(["apptainer exec", *options]), "see --image and --bind")
    if main.statement.is_conditional:
        leave_out("the branch or loop around the command", "the command always runs, once")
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
        elif not _IN_CONTAINER.fullmatch(name) and not SET_BY_CTK.fullmatch(name):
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
