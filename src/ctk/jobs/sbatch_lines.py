"""Turns a job script's #SBATCH lines into the options of `ctk run`."""

from __future__ import annotations

import math
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from ctk.common import units
from ctk.common.errors import UsageError
from ctk.jobs.resources import GpuRequest, parse_gpus

_SHORT = {"A": "account", "a": "array", "C": "constraint", "c": "cpus-per-task", "D": "chdir"}
_SHORT |= {"d": "dependency", "e": "error", "G": "gpus", "J": "job-name", "M": "clusters"}
_SHORT |= {"N": "nodes", "n": "ntasks", "o": "output", "p": "partition", "q": "qos", "t": "time"}
_SHORT |= {"w": "nodelist", "x": "exclude", "W": "wait"}
_SAME = {"account": "account", "partition": "partition", "qos": "qos", "time": "time"}
_SAME |= {"job-name": "name", "mail-user": "mail"}
_SIZES = {"nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu"}
_SIZES |= {"gpus", "gpus-per-node", "gpus-per-task", "mem", "mem-per-cpu", "mem-per-gpu"}
_NOT_NEEDED = {
    "output error open-mode": "`ctk logs` shows the output",
    "chdir": "the job runs in a copy of the project",
    "export get-user-env": "the container has a clean environment; see --env",
    "mail-type": "--mail tells of the end or a failure",
    "no-requeue": "that is the default",
    "dependency": "use --after RUN",
    "clusters": "use --cluster",
    "wait": "use --follow",
    "wrap test-only parsable gpu-bind": "ctk starts the job",
}
_REQUEUES = 10  # Slurm has no limit, and ctk needs one


@dataclass(frozen=True)
class Directive:
    line: int
    name: str
    value: str | None

    def __str__(self) -> str:
        return f"--{self.name}" + ("" if self.value is None else f"={self.value}")


@dataclass
class Request:
    options: dict[str, Any] = field(default_factory=dict)
    left_out: list[tuple[int, str, str]] = field(default_factory=list)  # line, text and reason
    nodes: int = 1
    tasks_per_node: int = 1
    gpus_per_node: int = 0
    has_gpu_per_task: bool = False


def is_job_script(text: str) -> bool:
    return bool(re.search(r"(?m)^#SBATCH\s", text))


def read(text: str) -> Request:
    request, sizes = Request(), {}
    for directive in _directives(text, request):
        name, value = directive.name, directive.value or ""
        reason = next((why for names, why in _NOT_NEEDED.items() if name in names.split()), None)
        if "$" in value:
            reason = reason or "sbatch does not expand variables"
        if reason:
            request.left_out.append((directive.line, str(directive), reason))
        elif name in _SAME:
            request.options[_SAME[name]] = value
        elif name in _SIZES:
            sizes[name] = directive
        elif name == "gres":
            _read_gres(directive, sizes, request)
        elif name == "array":
            request.options["array"], _, most = value.partition("%")
            if most:
                request.options["max_parallel"] = _count(Directive(directive.line, name, most))
        elif name == "requeue":
            request.options["requeue"] = _REQUEUES
        elif name == "signal":
            _read_signal(value, request)
        else:
            request.options.setdefault("sbatch", []).append(str(directive))
    _read_sizes(sizes, request)
    return request


def _directives(text: str, request: Request) -> list[Directive]:
    found, has_had_code = [], False
    for number, line in enumerate(text.split("\n"), start=1):
        if not re.match(r"#SBATCH\s", line):
            has_had_code |= bool(line.strip()) and not line.lstrip().startswith("#")
            if re.match(r"\s+#SBATCH\s+-", line):
                request.left_out.append((number, line.strip(), "sbatch ignores an indented one"))
        elif has_had_code:
            request.left_out.append((number, line.strip(), "sbatch ignores it after a command"))
        else:
            found += _options_of_line(number, line)
    return found


def _options_of_line(number: int, line: str) -> list[Directive]:
    try:
        words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError as error:
        raise UsageError(f"line {number}: {str(error).lower()}.") from None
    found = []
    while words:
        word = words.pop(0)
        match = re.fullmatch(r"--([a-z][a-z-]*)(?:=(.*))?|-([A-Za-z])(.+)?", word, re.ASCII)
        if not match or (match[3] and match[3] not in _SHORT):
            raise UsageError(
                f"line {number}: '{word}' is not an option that ctk knows of sbatch.",
                "Write it in its long form, with two plain dashes and no space around '='.",
            )
        name, value = match[1] or _SHORT[match[3]], match[2] or match[4]
        if value is None and words and not words[0].startswith("-"):
            value = words.pop(0)
        found.append(Directive(number, re.sub("^tasks-", "ntasks-", name), value))
    return found


def _read_gres(directive: Directive, sizes: dict[str, Directive], request: Request) -> None:
    entries = (directive.value or "").split(",")
    for entry in entries:
        if entry.partition(":")[0] == "gpu":
            has_count = entry.rpartition(":")[2].isdecimal()
            gpus = entry.removeprefix("gpu:") if has_count else f"{entry}:1".removeprefix("gpu:")
            sizes["gpus-per-node"] = Directive(directive.line, "gres", gpus)
    if others := [entry for entry in entries if entry.partition(":")[0] != "gpu"]:
        request.options.setdefault("sbatch", []).append(f"--gres={','.join(others)}")


def _read_signal(value: str, request: Request) -> None:
    name, _, seconds = value.rpartition(":")[2].partition("@")
    numbers = {"1": "HUP", "2": "INT", "10": "USR1", "12": "USR2", "15": "TERM"}  # on Linux
    request.options["signal"] = numbers.get(name, name.removeprefix("SIG"))
    request.options["warn"] = f"{seconds or 60}s"


def _read_sizes(sizes: dict[str, Directive], request: Request) -> None:
    """Slurm counts for each task, GPU or node. ctk takes GPUs in total, and the rest per node."""

    def count(name: str) -> int:
        return _count(sizes[name]) if name in sizes else 0

    def gpus(name: str) -> GpuRequest:
        if name not in sizes:
            return GpuRequest(None, 0)
        try:
            return parse_gpus(sizes[name].value or "?")
        except UsageError:
            raise UsageError(f"line {sizes[name].line}: {sizes[name]} is not [TYPE:]N.") from None

    total, of_node, of_task = gpus("gpus"), gpus("gpus-per-node"), gpus("gpus-per-task")
    tasks, per_node = count("ntasks"), count("ntasks-per-node")
    nodes = count("nodes") or (math.ceil(tasks / per_node) if tasks and per_node else 1)
    per_node = math.ceil(tasks / nodes) if tasks else per_node
    gpus_per_node = of_node.total or total.total // nodes or of_task.total * (per_node or 1)
    per_node = per_node or count("ntasks-per-gpu") * gpus_per_node or 1
    if total.total and of_task.total and not (tasks or count("ntasks-per-node")):
        per_node = max(1, gpus_per_node // of_task.total)
    cpus = count("cpus-per-gpu") * gpus_per_node or count("cpus-per-task") * per_node

    options = request.options
    if gpus_per_node:
        kind = total.type or of_node.type or of_task.type
        options["gpus"] = f"{kind}:{gpus_per_node * nodes}" if kind else gpus_per_node * nodes
    if nodes > 1:
        options["nodes"] = nodes
    if cpus or (per_node > 1 and not gpus_per_node):
        options["cpus"] = cpus or per_node
    shares = {"mem": 1, "mem-per-cpu": cpus or per_node, "mem-per-gpu": gpus_per_node}
    for name in sizes.keys() & shares.keys():
        megabytes = units.parse_megabytes(sizes[name].value or "") * shares[name]
        if megabytes:
            options["mem"] = units.slurm_memory(megabytes)
        else:  # all of the node's
            options.setdefault("sbatch", []).append(str(sizes[name]))
    request.nodes, request.tasks_per_node, request.gpus_per_node = nodes, per_node, gpus_per_node
    request.has_gpu_per_task = of_task.total == 1 or count("ntasks-per-gpu") > 0


def _count(directive: Directive) -> int:
    match = re.fullmatch(r"([0-9]{1,6})(-[0-9]+)?", directive.value or "")  # --nodes may be a range
    if not match or not int(match[1]):
        raise UsageError(f"line {directive.line}: {directive} needs a number of 1 or more.")
    return int(match[1])
