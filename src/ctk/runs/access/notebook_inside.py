"""JupyterLab as a visit to a running job. It ends with its connection, and the job goes on."""

from __future__ import annotations

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import IO

from ctk.builds import targets
from ctk.builds.obtain import obtain, send
from ctk.clusters.host import script
from ctk.common import messages, process
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.images.request import Request
from ctk.runs import lookup, projects
from ctk.runs.access import edits, jupyter, visit
from ctk.runs.access.jupyter import Notebook
from ctk.runs.access.visit import Visit

_ADD_NEED = script(__file__, "add_need")
_SECONDS_BETWEEN_LOOKS = 0.3
_SECONDS_TO_STOP = 10
_LINES_SHOWN = 8


@contextmanager
def opened(found: Visit) -> Iterator[Notebook]:
    record, cluster = found.record, found.cluster
    run_id, token = record.run.id, secrets.token_hex(24)
    flags = ["visit", *(["allocation"] if record.is_allocation else [])]
    command = found.command(jupyter.command(cluster, *flags), image=_other_image(found))
    edits.send_once(record, cluster)
    with _started(command, token) as server:
        with messages.step(f"Starting JupyterLab in run {run_id}"):
            port = server.read_port()
        with cluster.host.tunnel(cluster.scheduler.address_of(found.node), port) as address:
            with messages.step("Waiting for JupyterLab to answer"):
                danger = jupyter.find_danger(address, server.pause, "Try again.")
            if danger:
                raise CtkError(
                    f"{danger} It has been stopped, and run {run_id} goes on.", jupyter.OPEN_ADVICE
                )
            messages.say(
                f"Ctrl-C ends JupyterLab and its kernels, but not run {run_id}. "
                f"`ctk fetch {run_id}` brings the notebooks home."
            )
            with edits.kept_fresh(record, cluster), server.watched():
                yield Notebook.at(address, token, run_id)


def _other_image(found: Visit) -> PurePosixPath | None:
    """Return the project's image plus JupyterLab, or None if the job's own will have to do."""
    record, cluster = found.record, found.cluster
    job = lookup.job_of(record)
    experiment = job.experiment
    if jupyter.PACKAGE in experiment.image.packages or not experiment.image.packages:
        return None  # where the packages are not known, the start shows whether it is there
    # An allocation gets today's code, so it needs today's packages too.
    is_as_submitted = projects.is_here(experiment.project_root) and not record.is_allocation
    project = experiment.project if is_as_submitted else Project.find(projects.folder_of(record))
    options, python_script = experiment.options(cluster.name), experiment.python_script
    request = Request(
        options.image,
        project,
        targets.for_job(cluster, job.resources),
        script=python_script if python_script and projects.is_here(python_script) else None,
        extra_pip=(jupyter.PACKAGE,),
        asked_by="run",
    )
    image = obtain(request, cluster, run_options=options)
    jupyter.require_in(image)
    # The store spares an image for as long as the ctk that took it runs.
    if cluster.is_local or image.in_place:
        return PurePosixPath(image.path)
    path = cluster.image_path(image.digest)
    cluster.host.call(_ADD_NEED, record.run.folder, path)
    send(image, cluster)
    return path


@dataclass(frozen=True)
class _Server:
    child: subprocess.Popen[bytes]
    errors: IO[bytes]

    def read_port(self) -> int:
        assert self.child.stdout
        for line in self.child.stdout:
            if found := jupyter.PORT_LINE.search(line):
                return int(found[1])
        raise self._failure()

    def pause(self) -> None:
        if process.ends_within(self.child, _SECONDS_BETWEEN_LOOKS):
            raise self._failure()

    def watched(self) -> AbstractContextManager[None]:
        """Tell the user if JupyterLab ends before the block does."""
        has_told = False

        def look() -> None:
            nonlocal has_told
            if not has_told and self.child.poll() is not None:
                has_told = True
                messages.warn(str(self._failure()))

        return messages.every(_SECONDS_BETWEEN_LOOKS, look)

    def _failure(self) -> CtkError:
        if self.child.wait() == 0:
            return CtkError("JupyterLab has ended.")
        self.errors.seek(0)
        said = process.last_lines(os.fsdecode(self.errors.read()), _LINES_SHOWN)
        return CtkError(f"JupyterLab has ended with exit code {self.child.returncode}:\n{said}")


@contextmanager
def _started(command: list[str], token: str) -> Iterator[_Server]:
    """The token goes in on stdin, since `ps` shows a command line to everyone."""
    pipe = process.PIPE
    with (
        TemporaryFile("a+b") as errors,
        process.start(command, stdin=pipe, stdout=pipe, stderr=errors, detached=True) as child,
    ):
        assert child.stdin and child.stdout
        try:
            # A start-up file of the login could read the token, if it were sent before the marker.
            if visit.skip_greeting(child.stdout):
                with suppress(BrokenPipeError):
                    os.write(child.stdin.fileno(), f"{token}\n".encode())
            yield _Server(child, errors)
        finally:
            child.stdin.close()  # at which JupyterLab stops its kernels, and ends
            process.ends_within(child, _SECONDS_TO_STOP)
