"""--service: a server that runs beside the job. lib/service.sh is the job's half."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ctk.common import messages, python_imports, userfiles
from ctk.common.errors import UsageError
from ctk.common.project import Project
from ctk.jobs import command as commands
from ctk.jobs.command import Command
from ctk.jobs.options import RunOptions

_PORT_VARIABLE = "CTK_SERVICE_PORT"
_OTHER_VARIABLE = re.compile(r"\$(?!\{?CTK_SERVICE_(HOST|PORT)\b)\{?[A-Za-z_]\w*\}?")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"[|&;<>`]+|\$\(|\n")
# What is left of HOST:PORT when the user's own shell has expanded the two variables.
_EMPTY_ADDRESS = re.compile(r"(.*=)?(\w+://)?:(/.*)?")
_IN_A_SHELL = "Put it in a script, or write --service \"bash -c '...'\"."
_USE_SINGLE_QUOTES = "Put single quotes around it, so that your own shell leaves it alone."


def resolve(options: RunOptions, flags: RunOptions, project: Project, cwd: Path) -> Command:
    """Turn the option's text into the server's command, which is empty if there is no server."""
    words = _split(options.service or "")
    if not words:
        return Command([], None)
    variables = list(itertools.takewhile(_ASSIGNMENT.match, words))
    words = words[len(variables) :]
    if not words:
        raise UsageError("--service sets variables, but names no program.", "Add the server's.")
    if "service" not in flags.model_fields_set:
        words = [_from_root(word, project.root, cwd) for word in words[:2]] + words[2:]
    try:
        command = commands.resolve(words, project, cwd)
    except UsageError as error:
        raise UsageError(f"--service: {error.cause}", error.next_step) from None
    return Command([*(["env", *variables] if variables else []), *command.words], command.script)


def for_clients(
    parameters: Mapping[str, str], service: Sequence[str], command: Sequence[str]
) -> dict[str, str]:
    """Leave out those of a task's parameters that only the server's command names."""

    def names(words: Sequence[str], key: str) -> bool:
        return any(f"{{{key}}}" in word for word in words)

    return {
        key: value
        for key, value in parameters.items()
        if not names(service, key) or names(command, key)
    }


def chooses_gpus(service: Sequence[str]) -> bool:
    """Whether the server names GPUs by their numbers. To hide them all is harmless."""
    return any(re.match(r"CUDA_VISIBLE_DEVICES=\d", word) for word in service)


def check_address(
    service: Sequence[str], command: Sequence[str], options: RunOptions, files: Iterable[Path]
) -> None:
    """Refuse a server that cannot learn its port. `files` are the project's."""
    for word in filter(_EMPTY_ADDRESS.fullmatch, [*service, *command]):
        messages.warn(
            f"'{word}' may have been $CTK_SERVICE_HOST:${_PORT_VARIABLE}. {_USE_SINGLE_QUOTES}"
        )
    is_given = any(_PORT_VARIABLE in text for text in (*service, *options.env.values()))
    if options.service_port or options.force or is_given or any(map(_reads_port, files)):
        return
    raise UsageError(
        f"ctk chooses the service's port, but its command and code have no {_PORT_VARIABLE}.",
        f"Pass it on, as in --service 'server.py --port ${_PORT_VARIABLE}', with single quotes. "
        "If the server has a port of its own, name that with --service-port.",
    )


def check_port(options: RunOptions, service: Sequence[str], *, has_tasks_at_once: bool) -> None:
    """Refuse a --service-port that has no server, or that several servers would need."""
    if not options.service_port:
        return
    if not service and options.service is None:
        raise UsageError("--service-port is the port of a --service.", "Name the server's command.")
    if service and has_tasks_at_once and options.max_parallel != 1 and not options.force:
        raise UsageError(
            f"each task has its own server, and two on one node cannot both have port "
            f"{options.service_port}.",
            f"Leave out --service-port and use ${_PORT_VARIABLE}, or pass --max-parallel 1. "
            "If each task takes whole nodes, pass --force.",
        )


def _split(text: str) -> list[str]:
    text = text.replace("\\\n", "").strip()
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--service: {str(error).lower()}.", "Quote it as in a shell.") from None
    if operator := _SHELL_OPERATOR.search(_QUOTED.sub("", text)):
        raise UsageError(
            f"--service is one command, so it cannot have {operator[0]!r}.", _IN_A_SHELL
        )
    if "-c" not in words and (variable := _OTHER_VARIABLE.search(text)):
        messages.warn(
            f"the service gets '{userfiles.excerpt(variable[0])}' as it is: no shell runs it. "
            + _IN_A_SHELL
        )
    return words


def _from_root(word: str, root: Path, cwd: Path) -> str:
    """ctk.toml names a script from its own folder, but the server starts where the job does."""
    is_script = word.endswith((".py", ".sh")) and os.path.isfile(root / word)  # noqa: PTH113  # any text
    return (
        os.path.relpath(root / word, cwd) if is_script and cwd != root and word[0] != "/" else word
    )


def _reads_port(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _PORT_VARIABLE.encode() in file.read(python_imports.MAX_SOURCE_BYTES)
    return False
