"""Warns of files that the job seems to read, and that stay on this machine.

Whether it really reads them is not known, so these are never a reason to refuse it.
"""

from __future__ import annotations

import itertools
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from ctk.builds.preflight.cache import Cache
from ctk.builds.preflight.job import Job
from ctk.common import messages, python_imports, userfiles
from ctk.common.errors import CtkError
from ctk.jobs import places
from ctk.jobs.command import WORKSPACE
from ctk.jobs.unsent import Unsent

_PATH_IN_QUOTES = re.compile(r"""(['"])([\w.-]*/[\w./-]+|[\w-][\w.-]*\.[A-Za-z]\w{0,11})\1""")
_FOR_WRITING = re.compile(
    r"""(?i:(?<![a-z])(out|log(?![io])|save|dump|writ|to_?[a-z]+\(|cache|result|makedirs|mkdir))"""
    r"""|['"][wax]b?\+?['"]|(?i:(checkpoint|ckpt|run|work)s?[-_]?dir)"""
)
_MOST_PATHS = 200
_MOST_FOLDERS = 200


def warn(job: Job, cache: Cache) -> None:
    """Warn once of each file. One warning is enough, since it names the file's neighbours too."""
    source = _source_of_script(job)
    _warn_of_lost_variable(job, source)
    unsent = Unsent(job.experiment, job.cluster, job.datasets, lambda: job.files)
    paths = [path for path in _paths_to_read(job, source) if _may_be_unsent(job, unsent, path)]
    warned = (cache.load("unsent") or []) if paths else []
    for path in (path for path in paths if path not in warned):
        with suppress(OSError, ValueError):
            if why := unsent.why(path):
                messages.warn(f"the job may need {path}, but {why.cause}.\n{why.advice}")
                cache.save(
                    [*warned, *(each for each in paths if _are_neighbours(each, path))], "unsent"
                )
                return


def _are_neighbours(one: str, other: str) -> bool:
    return one == other or ("/" in one and posixpath.dirname(one) == posixpath.dirname(other))


def _warn_of_lost_variable(job: Job, source: str) -> None:
    """Unquoted, `--stage $SLURM_TMPDIR/data=...` arrives as /data, which is a fine place too."""
    paths = [each.name for each in job.datasets if each.name.startswith("/")]
    if any(places.is_within(path, places.NODE_SCRATCH) for path in paths):
        return
    flags = job.experiment.flags
    typed = {*flags.get("data", ()), *flags.get("stage", ())}
    words = " ".join(job.experiment.command)
    for path in paths:
        is_suspect = path in typed and not places.is_within(path, WORKSPACE) and path not in words
        if is_suspect and "SLURM_TMPDIR" in source + words:
            cause = f"the code uses $SLURM_TMPDIR, but the dataset will be at {path}."
            messages.warn(f"{cause}\n{places.QUOTING_ADVICE}")


def _source_of_script(job: Job) -> str:
    scripts = (job.path_of(job.workdir) / word for word in job.experiment.command[:2])
    script = job.experiment.python_script or next((s for s in scripts if s.suffix == ".sh"), None)
    with suppress(OSError, CtkError):
        if script:
            limit = python_imports.MAX_SOURCE_BYTES
            return userfiles.read_text(script, max_bytes=limit, errors="replace")
    return ""


def _paths_to_read(job: Job, source: str) -> list[str]:
    in_source = [
        found[2]
        for line in source.splitlines()
        if not line.lstrip().startswith("#")
        for found in _PATH_IN_QUOTES.finditer(line)
        if not _FOR_WRITING.search(line)
    ][:_MOST_PATHS]
    # With a dataset or a bind, the folder that the code puts before a file's name may be that one.
    beside_code = [] if job.binds else _files_named(job, set(in_source))
    return list(dict.fromkeys([*_in_arguments(job.experiment.command), *in_source, *beside_code]))


def _in_arguments(command: list[str]) -> Iterator[str]:
    for before, word in itertools.pairwise(command[:_MOST_PATHS]):
        option, _, value = word.rpartition("=")
        if not option and before.startswith("-") and "=" not in before:
            option = before
        is_path = "/" in value or "." in value or re.search(r"dir|path|root|folder", option)
        if is_path and not _FOR_WRITING.search(option) and not value.endswith(".py"):
            yield value


def _files_named(job: Job, names: set[str]) -> Iterator[str]:
    """Find the likes of os.path.join(folder, "train.bin"), in the folders that have some code."""
    if not (names := {name for name in names if "/" not in name and not name.endswith(".py")}):
        return
    folders = {name.rpartition("/")[0] for name in job.files if not name.startswith(".git/")}
    for folder in sorted(folders - {""}, key=lambda each: (len(each), each))[:_MOST_FOLDERS]:
        with suppress(OSError):
            for name in sorted(names.intersection(os.listdir(job.path_of(folder)))):  # noqa: PTH208
                yield posixpath.relpath(f"/{folder}/{name}", f"/{job.workdir}")


def _may_be_unsent(job: Job, unsent: Unsent, path: str) -> bool:
    """A path outside the workspace may well be on the cluster too, unless it is the project's."""
    if name := unsent.name_of(path):
        is_mounted = any(places.is_within(f"{WORKSPACE}/{name}", bind) for bind in job.binds)
        return name not in job.files and not is_mounted and not name.endswith(".py")
    is_projects = places.is_within(path, str(job.experiment.project_root))
    return job.cluster.host.is_remote and (is_projects or path.startswith("../"))
