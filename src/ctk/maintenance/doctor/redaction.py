"""Keeps secrets out of the doctor's report, which users paste into tickets.

A check that passed holds only what ctk chose to report. One that did not may quote any program.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ctk.clusters.cluster import Cluster
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.jobs import combining, environment
from ctk.jobs.options import RunOptions
from ctk.maintenance.doctor.check import Check

HIDDEN = "[hidden]"
_SHORTEST = 4  # a shorter value, such as 1 or ib0, is in too many other words
_SECRET_WORD = r"token|secret|passw(?:or)?d|passphrase|credential|api[_-]?key|access[_-]?key"
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}|(?:^|_)(?:key|pass|pat|auth)$", re.IGNORECASE)
_USER_IN_URL = re.compile(r"(?<=://)\S+(?=@)")
_SETUP_FAILED = "The profile's setup command failed."
# The arguments of these are names of modules and files, which an error has to be able to name.
_PLAIN_COMMANDS = ("module", "ml", "source", ".", "unset")
_IN_QUOTED_OUTPUT = [
    re.compile(pattern)
    for pattern in (
        r"(\w://[^/\s]+/)[^\s'\"]+",  # some package indexes have their token in the path
        r"(\b[A-Z][A-Z0-9_]+=)(?!\d\b)(?:\"[^\"\n]*\"|'[^'\n]*'|\S+)",
        r"(?i)(authorization['\"]?: *).+",
        r"(?i)(\bbearer +)\S+",
        rf"(?i)((?:{_SECRET_WORD})\w*['\"]? ?[=:] ?)\S+",
        r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-|sk-|AKIA|eyJ)[\w.-]{16,}",
    )
]


@dataclass(frozen=True)
class Redactor:
    secrets: set[str]  # hidden everywhere
    values: set[str]  # hidden where a program's output is quoted

    @classmethod
    def of(cls, project: Project, cluster: Cluster) -> Redactor:
        """Collect what this machine, the project and the cluster's profile hold."""
        options = RunOptions()
        with suppress(CtkError):  # the doctor also has to work in a project with a mistake
            options = combining.combine(options, project, cluster.name)
        variables = dict(options.env)
        for path in options.env_file:
            with suppress(CtkError, OSError):
                variables |= environment.read_env_file(Path(path))
        setup = cluster.profile.setup
        assigned = dict(_assignments(setup))
        secrets = {
            secret
            for table in (os.environ, variables, assigned)
            for secret in _secrets_among(table, options.secret)
        }
        return cls(secrets, {*variables.values(), *assigned.values(), *_pieces(setup)})

    def clean(self, check: Check) -> Check:
        detail = check.detail
        if _SETUP_FAILED in detail:  # what it printed can hold secrets that only the cluster knows
            detail = f"{_SETUP_FAILED} `ctk cluster add {check.where}` shows its output."
        detail = _hide(detail, self.secrets if check.ok else self.secrets | self.values)
        for pattern in [] if check.ok else _IN_QUOTED_OUTPUT:
            detail = pattern.sub(rf"\g<1>{HIDDEN}", detail)
        remedy = check.remedy and _hide(check.remedy, self.secrets)
        return check.model_copy(update={"detail": detail, "remedy": remedy})


def _secrets_among(variables: Mapping[str, str], declared: list[str]) -> Iterator[str]:
    for name, value in variables.items():
        if name in declared or _SECRET_NAME.search(name):
            yield from (value, *value.splitlines())
        for user in _USER_IN_URL.findall(value):
            password = user.split(":", 1)[-1]
            yield from (password, unquote(password))


def _assignments(setup: str) -> Iterator[tuple[str, str]]:
    for words in _commands(setup):
        for word in words:
            name, _, value = word.partition("=")
            if value:
                yield name, value


def _pieces(setup: str) -> Iterator[str]:
    """The shell quotes a whole line in a syntax error, and a program may quote one argument."""
    yield from setup.splitlines()
    for words in _commands(setup):
        yield " ".join(words)
        if words[0] not in _PLAIN_COMMANDS:
            yield from words[1:]


def _commands(setup: str) -> Iterator[list[str]]:
    for command in re.split(r"[\n;]|&&|\|\|?", setup):
        try:
            words = shlex.split(command)
        except ValueError:
            words = [word.strip("'\"") for word in command.split()]
        if words:
            yield words


def _hide(text: str, values: Iterable[str]) -> str:
    text = _USER_IN_URL.sub(HIDDEN, text)
    stripped = {value.strip() for value in values}
    wanted = sorted((value for value in stripped if len(value) >= _SHORTEST), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, wanted)), HIDDEN, text) if wanted else text
