"""Refuses arguments and variables that would not reach the user's program as they are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from ctk.common import messages, userfiles
from ctk.common.errors import UsageError

# Linux takes 128 KiB for one argument, or for one NAME=VALUE with Apptainer's prefix.
MAX_STRING_BYTES = 131_000
# Apptainer hands them all to its starter in 1 MiB of JSON, with its own settings and Slurm's.
MAX_TOTAL_BYTES = 900_000
# Each task's command is written out and sent.
MAX_SWEEP_BYTES = 200_000_000

_BYTES_AROUND_EACH = 10  # for the quotes and the comma in JSON, or the pointer that exec needs
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # Apptainer would replace bytes that are not UTF-8
_ESCAPED_IN_SIX_BYTES = re.compile("[<>&\x01-\x08\x0b\x0c\x0e-\x1f\u2028\u2029]")
_USE_A_FILE = "Put it in a file, and pass the file's name."


def check(commands: Iterable[list[str]], variables: Mapping[str, str]) -> None:
    """Check a job's variables, with its command or with that of each task."""
    for name, value in variables.items():
        check_variable(name, value)
    variable_bytes = _bytes_in_json([f"{name}={value}" for name, value in variables.items()])
    all_command_bytes = 0
    for command in commands:
        command_bytes = _checked_size(command)
        if command_bytes + variable_bytes > MAX_TOTAL_BYTES:
            raise UsageError(
                f"the arguments and variables take {messages.size(command_bytes + variable_bytes)} "
                f"together, and Apptainer has room for {messages.size(MAX_TOTAL_BYTES)}.",
                "Put the longest in files, and pass the files' names.",
            )
        all_command_bytes += command_bytes
        if all_command_bytes > MAX_SWEEP_BYTES:
            raise UsageError(
                f"the commands of this sweep take more than {messages.size(MAX_SWEEP_BYTES)}.",
                "Put what the tasks share in a file, or split the sweep into several runs.",
            )


def check_variable(name: str, value: str) -> None:
    """The value is never shown, since it may be a secret."""
    subject = f"the value of {userfiles.excerpt(name)}"
    if not is_text(value):
        raise _not_text(subject, "Encode it, for example with base64, or pass a file's name.")
    if len(f"{name}={value}".encode()) > MAX_STRING_BYTES:
        raise _too_long(subject)


def is_text(value: str) -> bool:
    return not _NOT_TEXT.search(value)


def _checked_size(command: list[str]) -> int:
    whole = "".join(command)
    # Looking at each word of a large sweep would be slow. A character has at most four bytes.
    if len(whole) * 4 > MAX_STRING_BYTES or not is_text(whole):
        for word in command:
            subject = f"the argument {userfiles.excerpt(word)!a}"
            if not is_text(word):
                raise _not_text(subject, _USE_A_FILE)
            if len(word.encode()) + word.count("$") > MAX_STRING_BYTES:
                raise _too_long(subject)
    return _bytes_in_json(command) + whole.count("$")  # each $ is doubled for torchrun


def _bytes_in_json(strings: list[str]) -> int:
    """Count as Go does, in which Apptainer is written."""
    text = "".join(strings)
    escapes = 5 * len(_ESCAPED_IN_SIX_BYTES.findall(text)) + sum(map(text.count, '"\\\n\r\t'))
    return len(text.encode()) + escapes + _BYTES_AROUND_EACH * len(strings)


def _not_text(subject: str, next_step: str) -> UsageError:
    cause = f"{subject} is not UTF-8 text, so it would not reach the script unchanged."
    return UsageError(cause, next_step)


def _too_long(subject: str) -> UsageError:
    cause = f"{subject} is longer than {MAX_STRING_BYTES:,} bytes, which Linux gives no program."
    return UsageError(cause, _USE_A_FILE)
