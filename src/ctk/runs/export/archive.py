"""Writes the archive."""

from __future__ import annotations

import io
import os
import re
import shutil
import tarfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from gzip import GzipFile
from pathlib import Path
from typing import IO, cast

from ctk.common import messages, selection, stored, userfiles
from ctk.common.api import public
from ctk.common.errors import CtkError, UsageError
from ctk.common.files import BLOCK_BYTES
from ctk.common.project import Project
from ctk.images import build_folder, names
from ctk.images.sif import header
from ctk.runs import lookup
from ctk.runs.export import code, parts, readme
from ctk.runs.export.job import ExportedJob
from ctk.runs.records import RunRecord, RunRef, SubmittedJob
from ctk.runs.results.ledger import RESULTS_FOLDER
from ctk.runs.secrets import Secrets
from ctk.runs.state import status

_ENDING = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)
_MOST_NAMED = 6


class Export(stored.Record):
    id: str  # the run's
    path: Path
    size: int
    image: str  # its digest
    datasets: list[str]  # which run.sh asks for, with --data
    runs: list[str]  # whose results run.sh asks for, with --run
    models: list[str]  # which run.sh looks for in the Hugging Face cache
    variables: list[str]  # which run.sh takes from the environment, as they may be secret
    left_out: list[str]  # files of the code that may hold secrets
    edited: list[str]  # files of the code from which a secret was removed


@public()
def export(run: RunRef = None, *, output: str | Path, force: bool = False) -> Export:
    """Write one archive that repeats a run under plain Apptainer. It holds no secret and no data.

    `output` ends in .tar or .tar.gz, or is a folder. Only `force` replaces a file.
    """
    record = status.current(run)
    job = ExportedJob(record.run, _job_to_export(record))
    image, git = job.experiment.image, job.experiment.git
    path = _destination(Path(output), record, image.size, force=force)
    image_file = parts.ImageFile(record, image)
    contents = image_file.header()
    _check_image(contents, job.secrets)
    with build_folder.private() as scratch, _writing(path, force=force) as archive:
        layers = parts.code_layers(record, job.experiment.code_layers, scratch)
        with messages.step("Looking for secrets in the code"), _readable(record):
            has_edits = bool(git and git.changed)
            changes = code.copy(layers, archive.add_code, job.secrets, has_edits=has_edits)
        archive.add_text("README.md", readme.render(job, changes))
        for name, text in job.files(contents.offset).items():
            archive.add_text(name, text)
        with (
            messages.transfer(f"Writing {path.name}", image.size) as advance,
            image_file.reading(advance) as stream,
        ):
            archive.add(tarfile.TarInfo("image.sif"), cast(IO[bytes], stream), image.size)
    result = Export(
        id=record.run.id,
        path=path,
        size=path.stat().st_size,
        image=image.digest,
        datasets=list(job.datasets.values()),
        runs=job.earlier_runs,
        models=list(map(str, job.experiment.models)),
        variables=list(job.secrets.wanted),
        left_out=sorted(changes.left_out),
        edited=sorted(changes.edited),
    )
    _tell(result, job)
    return result


def _job_to_export(record: RunRecord) -> SubmittedJob:
    job = lookup.job_of(record)
    if record.is_allocation or job.experiment.is_session:
        kind = "an allocation" if record.is_allocation else "a session"
        raise UsageError(
            f"run {record.run.id} is {kind}, which has no command to repeat.",
            "Name a run of `ctk run`. `ctk runs` lists them.",
        )
    return job


def _destination(output: Path, record: RunRecord, needed_bytes: int, *, force: bool) -> Path:
    path = userfiles.locate(output, Path.cwd())
    if path.is_dir():
        path /= f"{names.usable(record.run.name, 'run')}-{record.run.id}.tar"
    if not _ENDING.search(path.name):
        raise UsageError(
            f"{output} is neither a folder nor the name of a tar file.",
            "End the name with .tar or .tar.gz.",
        )
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"{path.parent} is not a folder that you can write to.")
    _check_is_free(path, force=force)
    if (free := shutil.disk_usage(path.parent).free) < needed_bytes:
        raise CtkError(
            f"the archive needs {messages.size(needed_bytes)}, "
            f"and {path.parent} has {messages.size(free)} free.",
            "Write it to another disk.",
        )
    return path


def _check_is_free(path: Path, *, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise UsageError(f"{path} exists.", "Choose another name, or pass --force to replace it.")


def _check_image(contents: header.Contents, secrets: Secrets) -> None:
    """An image cannot be edited, since it has to be the run's."""
    if secrets.found_in(os.fsdecode(contents.definition + b"\n" + contents.oci_config)):
        raise CtkError(
            "the run's image has a secret in its definition or its variables.",
            "`apptainer inspect --deffile --environment` shows them. Build the image without the "
            "secret, give that to the job with --secret, and export the new run.",
        )


class _Archive:
    """All of its files are in one folder, and none says who made it."""

    def __init__(self, tar: tarfile.TarFile, folder: str) -> None:
        self._tar, self._folder, self._time = tar, folder, int(time.time())
        top = tarfile.TarInfo("code")  # a project may have no files
        top.type, top.mode = tarfile.DIRTYPE, 0o755
        self.add(top, io.BytesIO(), 0)

    def add(self, like: tarfile.TarInfo, content: IO[bytes], size: int) -> None:
        member = tarfile.TarInfo(f"{self._folder}/{like.name}")
        member.type, member.mode, member.linkname = like.type, like.mode, like.linkname
        member.size, member.mtime = size, self._time
        self._tar.addfile(member, content)

    def add_code(self, name: str, like: tarfile.TarInfo, content: bytes) -> None:
        like.name = f"code/{name}"
        self.add(like, io.BytesIO(content), len(content))

    def add_text(self, name: str, text: str) -> None:
        member, content = tarfile.TarInfo(name), os.fsencode(text)
        member.mode = 0o755 if text.startswith("#!") else 0o644
        self.add(member, io.BytesIO(content), len(content))


@contextmanager
def _writing(path: Path, *, force: bool) -> Iterator[_Archive]:
    with stored.replacing(path) as partial, ExitStack() as files:
        file: IO[bytes] = files.enter_context(partial.open("wb"))
        if path.name.lower().endswith("gz"):  # the lowest level, since the image is packed already
            file = cast(IO[bytes], files.enter_context(GzipFile("", "wb", 1, file)))
        tar = files.enter_context(tarfile.TarFile(fileobj=file, mode="w", copybufsize=BLOCK_BYTES))
        yield _Archive(tar, _ENDING.sub("", path.name).lstrip(".") or "run")
        _check_is_free(path, force=force)  # a long time has passed


@contextmanager
def _readable(record: RunRecord) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise CtkError(f"the code of run {record.run.id} is damaged: {error}.") from None


def _tell(result: Export, job: ExportedJob) -> None:
    def listed(items: list[str]) -> str:
        return messages.first_of(items, _MOST_NAMED)

    if result.datasets:
        messages.say(f"Data is not included. run.sh asks for: {listed(result.datasets)}.")
    if result.runs:
        messages.say(f"run.sh asks for the results of these runs: {listed(result.runs)}.")
    if result.models:
        messages.say(f"Models are not included. run.sh asks for: {listed(result.models)}.")
    if not job.stands_for_all_nodes:
        messages.warn("the run had several nodes, and run.sh can only run its command as on one.")
    if result.variables:
        messages.say(f"These may be secret, so run.sh asks for them: {listed(result.variables)}.")
    if result.left_out:
        messages.say(f"These files may hold secrets, and are left out: {listed(result.left_out)}.")
    if result.edited:
        messages.warn(f"a secret was removed from the archive's copy of {listed(result.edited)}.")
    if paths := job.personal_paths:
        messages.warn(f"the run names paths that another machine will not have: {listed(paths)}.")
    root, path = Project.find().root, result.path.resolve()
    is_inside = path.is_relative_to(root) and RESULTS_FOLDER not in path.relative_to(root).parts
    if is_inside and not selection.ignoring_rule(root, str(path.relative_to(root))):
        messages.warn(
            f"{path.name} is in the project, so the next run would send it as code. "
            "Move it, or list it in .ctkignore."
        )
