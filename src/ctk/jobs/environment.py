"""The variables that the user gives a job: values, env files and secrets."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ctk.common import shell, userfiles
from ctk.common.errors import UsageError
from ctk.jobs import passing

# dotenv would read "C:\temp" with a tab, and 'a\\b' with one backslash. So it is given stand-ins
# for each backslash and each escaped quote. These two characters cannot occur in decoded text.
_HIDE = str.maketrans('\\"', "\ud800\ud801")
_SHOW = str.maketrans("\ud800\ud801", '\\"')
# The only escapes, and they hold only between double quotes.
_ESCAPES = {"n": "\n", '"': '"', "\\": "\\"}


def read_env_file(path: Path) -> dict[str, str]:
    """Read NAME=VALUE lines, as in a .env file. Nothing in a value is expanded or run."""
    from dotenv.parser import parse_stream

    text = re.sub(r'\\["\\]?', lambda escape: escape[0].translate(_HIDE), userfiles.read_text(path))
    variables = {}
    for name, value, (source, line), is_broken in parse_stream(io.StringIO(text)):
        if name and value is not None and shell.is_variable_name(name):
            value = value.translate(_SHOW)
            is_double_quoted = source.partition("=")[2].lstrip().startswith('"')
            variables[name] = _unescape(value) if is_double_quoted else value
        elif name or is_broken:
            line += source.removesuffix(source.lstrip()).count("\n")  # blank lines come with it
            # The line is not shown, since it may hold a password.
            raise UsageError(
                f"{path}, line {line}: this is not NAME=VALUE.", "Is a quote left open?"
            )
    return variables


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if not shell.is_variable_name(name):
            raise UsageError(
                f"'{name.partition('=')[0]}' is not just a variable's name.",
                "A name has letters, digits and '_'. --secret takes the name alone.",
            )
        if name in ("HOME", "PWD"):
            raise UsageError(f"Apptainer does not let ${name} be set.", "Leave it out.")


def read_secrets(names: Iterable[str]) -> dict[str, str]:
    secrets = {}
    for name in names:
        check_names([name])  # first, since NAME=VALUE would be shown with its value
        if name not in os.environ:
            raise UsageError(f"secret {name} is not set.", f"Run `export {name}=...` first.")
        secrets[name] = os.environ[name]
        passing.check_variable(name, secrets[name])
    return secrets


def secrets_that_are_set(names: Iterable[str]) -> dict[str, str]:
    """A dry run needs none of them."""
    return {name: os.environ[name] for name in names if name in os.environ}


def _unescape(value: str) -> str:
    return re.sub(r"\\(.)", lambda pair: _ESCAPES.get(pair[1], pair[0]), value)
