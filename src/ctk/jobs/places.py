"""Where a dataset appears in the container.

A dataset's name is a word, for /data/NAME, or a path. Such a path is made absolute as the options
are read, so that one place has one name in flags, in ctk.toml and in a run's record.
"""

from __future__ import annotations

import itertools
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.jobs.command import WORKSPACE

NODE_SCRATCH = "/tmp"  # the container's $SLURM_TMPDIR
QUOTING_ADVICE = (
    "If you typed $SLURM_TMPDIR, your shell has replaced it with nothing. "
    "Put it in single quotes: '$SLURM_TMPDIR/data=SOURCE'"
)

_WORD = re.compile(r"\w[\w.-]*", re.ASCII)
_SCRATCH_VARIABLE = re.compile(r"\$((SLURM_)?TMPDIR|\{(SLURM_)?TMPDIR\})(?=/|\Z)")
_OWN = re.compile(r"/(workspace|tmp|shared|(outputs|\.ctk|tmp/\.ctk|workspace/\.git)(/.*)?)")
_OF_THE_SYSTEM = re.compile(
    r"/(bin|etc|home|lib|lib64|opt|sbin|usr(/(bin|lib|local))?|var)"
    r"|/(dev|proc|sys|\.singularity\.d)(/.*)?"
)


def read_name(text: str, start: Callable[[], str] = lambda: ".") -> str:
    """Check a dataset's name. `start` gives the project's folder in which it was written."""
    if _WORD.fullmatch(text):
        return text
    shown = userfiles.excerpt(text)
    if not text.strip("/"):
        raise UsageError(f"a dataset needs a name or a path, not '{shown}'.", QUOTING_ADVICE)
    if not text.isprintable() or not _has_length_of_a_path(text.encode()):
        raise UsageError(f"{shown!a} cannot name a dataset, since it cannot be a job's path.")

    if scratch := _scratch_prefix(text):
        place = _below(NODE_SCRATCH, text.removeprefix(scratch), shown, outside="$SLURM_TMPDIR")
    elif text.split("/")[0] in (".", ".."):
        place = _below(WORKSPACE, f"{start()}/{text}", shown, outside="the project")
    elif text.startswith("/"):
        place = posixpath.normpath(f"/{text.lstrip('/')}")
    else:
        raise UsageError(f"'{shown}' cannot name a dataset.", _advice_on_spelling(shown))

    if place == "/" or _OWN.fullmatch(place) or _OF_THE_SYSTEM.fullmatch(place):
        owner = "ctk's own" if _OWN.fullmatch(place) else "the system's"
        raise UsageError(
            f"a dataset cannot be put at {shown}: in the job, {place} is {owner}.",
            "Choose a path of its own, such as ./data, /data/mine or '$SLURM_TMPDIR/data'.",
        )
    return place


def place_of(name: str) -> str:
    return name if name.startswith("/") else f"/data/{name}"


def is_within(path: str, place: str) -> bool:
    return f"{path}/".startswith(f"{place.rstrip('/')}/")


def may_be_real(place: str) -> bool:
    """Whether the job may see the cluster's own folder there, as it does in the home folder."""
    return not any(is_within(place, own) for own in (WORKSPACE, NODE_SCRATCH, "/data"))


def in_project(names: Iterable[str], root: Path) -> list[Path]:
    """The project's files and folders that these datasets cover, which are not sent."""
    return [
        root / name.removeprefix(f"{WORKSPACE}/") for name in names if is_within(name, WORKSPACE)
    ]


def check_folders(name: str, root: Path) -> None:
    """Refuse a place that leads through a file of the project."""
    for path in in_project([name], root):
        if file := next(filter(os.path.isfile, path.parents), None):
            raise UsageError(f"a dataset cannot be put at {name}, since {file} is a file.")


def check_overlaps(is_writable: Mapping[str, bool], binds: Collection[str]) -> None:
    """Refuse datasets, given by their names, whose mount points could not be made."""
    for inner, outer in itertools.permutations(is_writable, 2):
        if place_of(inner) == place_of(outer):
            cause = f"datasets '{inner}' and '{outer}' would both be at {place_of(inner)}."
            raise UsageError(cause, "Leave out one of them.")
        if is_within(place_of(inner), place_of(outer)) and not is_writable[outer]:
            raise UsageError(
                f"dataset '{inner}' would be inside dataset '{outer}', which is read-only.",
                f"Put the parts side by side, or stage the outer one: --stage {outer}=SOURCE:rw",
            )
    for name, bind in itertools.product(is_writable, binds):
        if name.startswith("/") and is_within(name, posixpath.normpath(bind)):
            cause = f"the --bind at {bind} would cover dataset '{name}'."
            raise UsageError(cause, "Bind only the folders beside the dataset.")


def _scratch_prefix(text: str) -> str | None:
    """On a node of a cluster, the user's shell may have put in the variable's value there."""
    if variable := _SCRATCH_VARIABLE.match(text):
        return variable[0]
    value = os.getenv("SLURM_TMPDIR", "").rstrip("/")
    return value if value.startswith("/") and is_within(text, value) else None


def _has_length_of_a_path(path: bytes) -> bool:
    return len(path) <= 1024 and max(map(len, path.split(b"/"))) <= 255


def _below(top: str, path: str, shown: str, *, outside: str) -> str:
    place = posixpath.normpath(f"{top}/{path}")
    if not is_within(place, top):
        raise UsageError(
            f"a dataset cannot be put at {shown}, which is outside {outside}.",
            f"In the job that is {place}. Write it so, if the code looks there.",
        )
    return place


def _advice_on_spelling(shown: str) -> str:
    if shown.startswith(("~", "$")):
        return "Before the '=', a path starts with ./, / or $SLURM_TMPDIR/, and no other variable."
    if "/" in shown or "\\" in shown:
        return "For that path of the project, write ./" + shown.replace("\\", "/").lstrip("./")
    return "Write NAME=SOURCE, with letters, digits, '.', '-' and '_' in NAME, or ./PATH=SOURCE."
