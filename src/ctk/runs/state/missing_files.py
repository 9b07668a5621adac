"""Explains a job's "No such file" where this machine has that file."""

from __future__ import annotations

import itertools
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial

from ctk.clusters.cluster import Cluster
from ctk.common.errors import CtkError
from ctk.jobs import snapshot
from ctk.jobs.unsent import Unsent
from ctk.runs.records import RunRecord

# How Python, the shell, and libraries such as NumPy, h5py and datasets say it.
_NOT_FOUND = re.compile(
    r"No such file|NotFound|not found|(n[o']t|non-?) ?exist|is not a (valid )?(file|dir|local)"
    r"|(can(no|')t|could(n't| not)|unable to|failed to) (find|open|read|load)",
    re.IGNORECASE,
)
_QUOTED_OR_WORD = re.compile(r"""(?<!\w)(['"`])(.+?)\1|([^\s'"`,()\[\]=]+)""")
_MOST_PATHS = 20

_explained: dict[tuple[str, int, str], tuple[str, str] | None] = {}  # a sweep's tasks fail alike


def explain(record: RunRecord, output: str) -> tuple[str, str] | None:
    """Return a cause, to follow the name of who failed, and the next step."""
    paths = list(dict.fromkeys(_paths_in(output)))[:_MOST_PATHS]
    key = (record.run.id, record.submission, "\0".join(paths))
    if paths and key not in _explained:
        with suppress(OSError, ValueError, CtkError):  # the run's state matters more than this
            _explained[key] = _first_explained(record, paths)
    return _explained.get(key)


def _first_explained(record: RunRecord, paths: list[str]) -> tuple[str, str] | None:
    job = record.job()
    if not job.experiment.project_root.is_dir():  # another laptop's run
        return None
    sent = partial(_names_in, tuple(job.experiment.code_layers))
    unsent = Unsent(job.experiment, Cluster(record.run.cluster), job.datasets, sent)
    for ask, path in itertools.product((unsent.why, unsent.why_no_folder), paths):
        if why := ask(path):
            link = ". This machine has it, but" if why.is_here else ":"
            return f"did not find {path}{link} {why.cause}", why.advice
    return None


def _paths_in(output: str) -> Iterator[str]:
    """Look at the last lines first. An indented line is source code, and a warning no cause."""
    for line in reversed(output.splitlines()):
        line = re.sub(r"^\[rank\d+\]: ", "", line)
        if (
            line.startswith("  ")
            or "warn" in line.partition(":")[0].lower()
            or not _NOT_FOUND.search(line)
        ):
            continue
        for _, quoted, word in _QUOTED_OR_WORD.findall(line[:2000]):
            word = word.rstrip(".:;!")
            if quoted or "/" in word or "." in word or f"{word}: No such file" in line:
                yield quoted or word


@lru_cache(maxsize=1)
def _names_in(layers: tuple[str, ...]) -> set[str] | None:
    names: set[str] = set()
    for layer in layers:
        try:
            with tarfile.open(snapshot.layer_path(layer)) as archive:
                names.update(archive.getnames())
        except (OSError, EOFError, tarfile.TarError):
            return None
    return names
