"""What an image starts with, and whether a user's command can be run through it."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctk.common import messages, shell
from ctk.common.errors import CtkError
from ctk.images import apptainer, trial
from ctk.images.embedded import Embedded

RUNSCRIPT = "/.singularity.d/runscript"
SECONDS_FOR_TRIAL = 30

_NOTE_FOLDER = ["/bin/sh", "-c", 'export CTK_START_DIR="$PWD" && exec "$@"', "sh"]
_RETURN_TO_FOLDER = ["/bin/sh", "-c", 'cd "$CTK_START_DIR" && exec "$@"', "sh"]
# Only a program that really runs its arguments, unchanged, can print what `_TRIAL_REPLY` matches.
TRIAL = ["/bin/sh", "-c", 'printf "\\n<%s>" "$@" "$PWD" "$PATH"', "sh", "a  b", "$c *"]
_TRIAL_REPLY = re.compile(r"\n<a  b>\n<\$c \*>\n<(.*)>\n<(.*)>")


@dataclass(frozen=True)
class EntrypointBehaviour:
    wrapper: list[str]
    path_line: str = ""  # shell code that sets the PATH which commands get through it


def from_settings(settings: Mapping[str, Any]) -> Embedded:
    """Read how an image starts from its OCI `config`."""
    return Embedded(
        entrypoint=settings.get("Entrypoint") or [],
        cmd=settings.get("Cmd") or [],
        workdir=settings.get("WorkingDir") or None,
    )


def from_runscript(text: str) -> Embedded:
    """Read how an image starts from its runscript.

    Apptainer writes an OCI image's ENTRYPOINT and CMD there, quoted twice.
    """
    if "\nOCI_ENTRYPOINT=" not in text:
        return Embedded(entrypoint=[RUNSCRIPT] if "$@" in text else [])

    def words(variable: str) -> list[str]:
        match = re.search(rf"^{variable}=((?:'[^']*'|\"'\")+)$", text, re.MULTILINE)
        quoted = re.findall(r'"((?:[^"\\]|\\.)*)"', shlex.split(match[1])[0] if match else "")
        return [re.sub(r"\\(.)", r"\1", word) for word in quoted]

    return Embedded(entrypoint=words("OCI_ENTRYPOINT"), cmd=words("OCI_CMD"))


def trial_command(start: Embedded) -> list[str]:
    return [*_with_absolute_path(start), *TRIAL]


def has_replied(output: str) -> bool:
    return bool(_TRIAL_REPLY.search(output))


def parse_trial(start: Embedded, output: str) -> EntrypointBehaviour:
    """Work out from the trial's output whether the entrypoint passes commands on."""
    reply = _TRIAL_REPLY.search(output)
    if not reply:
        if start.entrypoint != [RUNSCRIPT]:
            messages.warn(
                f"`ctk run` skips the image's ENTRYPOINT ({shell.join(start.entrypoint)}), which "
                'did not run a trial command. If it sets up the environment, end it with exec "$@".'
            )
        return EntrypointBehaviour([])
    wrapper = _with_absolute_path(start)
    if reply[1] != apptainer.CONTAINED_FOLDER:  # it changes folder, and a job's command must not
        wrapper = [*_NOTE_FOLDER, *wrapper, *_RETURN_TO_FOLDER]
    return EntrypointBehaviour(wrapper, f"export PATH={_quote(reply[2])}\n")


def run_trial(start: Embedded, image: Path, scratch: Path) -> EntrypointBehaviour:
    """Run a trial command through the entrypoint of a SIF or an unpacked image."""
    if not start.entrypoint:
        return EntrypointBehaviour([])
    trial.here()  # raises an error with advice if no container starts
    program, output = apptainer.ensure(), ""
    command, flags = trial_command(start), apptainer.CONTAINED_FLAGS
    # A time-out means that it runs a program of its own.
    with messages.step("Trying the image's entrypoint"), suppress(CtkError):
        output = program.exec(
            image, command, scratch, flags=flags, timeout=SECONDS_FOR_TRIAL
        ).stdout
    return parse_trial(start, output)


def preserve(
    start: Embedded, behaviour: EntrypointBehaviour, settings: Mapping[str, Any], rootfs: Path
) -> None:
    """Make plain Apptainer honour what it drops: WORKDIR, and the PATH that an entrypoint sets."""
    folder = rootfs / ".singularity.d"
    if values := _exact_values(settings):
        _replace(folder / "env/09-exact-values.sh", values)
    if behaviour.path_line:
        _replace(folder / "env/91-entrypoint-path.sh", behaviour.path_line)
    move = _workdir_line(start, takes_commands=bool(behaviour.wrapper or not start.entrypoint))
    if move and os.path.lexists(rootfs / "bin/sh"):
        first_line, _, rest = (folder / "runscript").read_text().partition("\n")
        # Apptainer knows its own script by this line, and then runs it in a shell that ignores cd.
        rest = rest.replace("\neval ", "\n eval ")
        _replace(folder / "runscript", f"{first_line}\n{move}{rest}")


def _exact_values(settings: Mapping[str, Any]) -> str:
    """Return an environment script for the ENV values that Apptainer's own script garbles."""
    pairs = [entry.partition("=")[::2] for entry in settings.get("Env") or []]
    return "".join(
        f'[ -n "${{{name}-}}" ] || export {name}={_quote(value)}\n'
        for name, value in pairs
        if shell.is_variable_name(name)
        and (re.search(r'[$`"\\]', value) or not value.isprintable())
    )


def _workdir_line(start: Embedded, *, takes_commands: bool) -> str:
    """Return the runscript's line that moves to WORKDIR.

    The image's own command starts there. A user's command starts where the user is.
    """
    if start.workdir in (None, "/"):
        return ""
    move = f"cd {shell.quote(start.workdir)}\n"
    return f'[ "$#" -gt 0 ] || {move}' if takes_commands else move


def _with_absolute_path(start: Embedded) -> list[str]:
    """Make the path of the entrypoint's script absolute, since jobs start in another folder."""
    words = list(start.entrypoint)
    is_interpreted = len(words) > 1 and posixpath.basename(words[0]) in ("sh", "bash")
    script = words[is_interpreted]
    if ("/" in script or is_interpreted) and not script.startswith("-"):
        words[is_interpreted] = posixpath.normpath(posixpath.join(start.workdir or "/", script))
    return words


def _quote(value: str) -> str:
    """Quote for an environment script, whose shell misreads the escapes of `shell.quote`."""
    return shlex.quote(value)


def _replace(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # it could be a link that leaves the image
    path.write_bytes(os.fsencode(text))
    path.chmod(0o755)
