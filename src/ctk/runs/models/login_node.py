"""Downloads a model on the login node, with the huggingface_hub of the job's image."""

from __future__ import annotations

import json
import os
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ctk.builds import obtain, runtime
from ctk.clusters.host import script
from ctk.common import messages, process
from ctk.jobs.models import Model, ModelFile
from ctk.jobs.spec import JobSpec
from ctk.runs.models import hub

_IN_IMAGE = script(__file__, "download_in_image", login=True)
_PROGRAM = Path(__file__).with_name("scripts") / "download.py"
_MARK = "ctk-model "


class Piece(NamedTuple):
    """The end of a file, from `offset` on."""

    file: ModelFile
    offset: int

    @property
    def size(self) -> int:
        return self.file.size - self.offset


def download(spec: JobSpec, model: Model, folder: PurePosixPath, pieces: list[Piece]) -> bool:
    """Return whether the login node got all of the pieces. If not, this says why."""
    if obstacle := _obstacle(spec) or _try(spec, model, folder, pieces):
        messages.say_once(f"The login node of {spec.cluster.name} cannot download: {obstacle}")
    return not obstacle


def _obstacle(spec: JobSpec) -> str | None:
    if spec.image.packages and "huggingface-hub" not in spec.image.packages:
        return "the image has no huggingface_hub."
    if spec.cluster.facts and spec.cluster.facts.refusal:
        return "no container starts there."
    return None


def _try(spec: JobSpec, model: Model, folder: PurePosixPath, pieces: list[Piece]) -> str | None:
    """Return what went wrong."""
    cluster, facts = spec.cluster, spec.cluster.facts
    assert facts
    # A purge that took the model has probably taken these too.
    if cluster.was_uploaded(spec.image_path):
        obtain.send(spec.image, cluster)
    if spec.runtime.own:
        runtime.install(cluster)
    # The token is only ever in this pipe: in no file, variable or command line.
    order = {
        "token": hub.token(),
        "pieces": [(hub.url_of(model, each.file), each.file.blob, each.offset) for each in pieces],
    }

    def feed(pipe: IO[bytes]) -> None:
        pipe.write(json.dumps(order).encode())

    program, unpacks = _PROGRAM.read_text("utf-8"), "yes" if facts.mounts_hang else "no"
    arguments = (facts.runtime_source, spec.image_path, unpacks, folder, program)
    with cluster.host.stream(_IN_IMAGE, *arguments, *spec.image.wrapper, feed=feed) as output:
        said: list[str] = []

        def next_report() -> str | None:
            for line in map(os.fsdecode, output):
                if line.startswith(_MARK):
                    return line.removeprefix(_MARK).strip()
                said.append(line)
            return None

        if next_report() == "connected":
            title = f"Downloading {model} on the login node of {cluster.name}"
            with messages.transfer(title, sum(piece.size for piece in pieces)) as advance:
                while report := next_report():
                    if report == "done":
                        return None
                    advance(int(report))
    return hub.without_token(process.last_lines("".join(said), 1).strip())[:300] or "it stopped."
