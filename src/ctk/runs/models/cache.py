"""Fills the Hugging Face cache that a job will read. See scripts/cache.sh."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from ctk.clusters.host import Feed, read_reply, script
from ctk.common import locks, messages
from ctk.common.errors import CtkError
from ctk.jobs import models
from ctk.jobs.models import Model, ModelFile
from ctk.jobs.spec import JobSpec
from ctk.runs.models import formats, hub, login_node
from ctk.runs.models.login_node import Piece

_SURVEY = script(__file__, "survey", login=True)  # a login shell, for the user's HF_HOME
_CACHE = script(__file__, "cache")
_ONLY_IN_CONTAINERS = ("/tmp", "/outputs", "/workspace", "/data", "/shared")
_TRIES = 2


def provide(spec: JobSpec, before_download: Callable[[], None]) -> dict[str, str]:
    """Put the job's models in the cache. Return the files for the run's folder that say so."""
    wanted = [formats.narrow(model, spec.image.packages) for model in spec.experiment.models]
    cache = _Cache.survey(spec, wanted)
    if not all(map(cache.has, wanted)):
        before_download()
        lock = spec.cluster.state_dir / "locks" / "models"
        with locks.exclusive(lock, waiting_for="another ctk to download a model"):
            for whole, model in zip(spec.experiment.models, wanted, strict=True):
                if not cache.has(model):
                    _name_what_is_left_out(whole, model)
                    _fill(spec, model)
    return models.job_files(wanted, cache.path)


@dataclass(frozen=True)
class _Cache:
    path: PurePosixPath
    sizes: dict[str, int]  # of the files that the models have there, by their paths in the cache

    @classmethod
    def survey(cls, spec: JobSpec, wanted: list[Model]) -> _Cache:
        cluster = spec.cluster
        default = hub.own_cache() if cluster.is_local else cluster.root / "cache/huggingface/hub"
        words = (word for model in wanted for word in (model.folder, model.commit))
        reply = cluster.host.call(_SURVEY, _given_cache(spec), default, *words)
        path, *files = reply.split("\0")[:-1]
        pairs = (file.partition(" ") for file in files)
        return cls(PurePosixPath(path), {name: int(size) for size, _, name in pairs})

    def has(self, model: Model) -> bool:
        return not self.lacking(model)

    def lacking(self, model: Model) -> list[ModelFile]:
        return [file for file in model.files if self.sizes.get(model.path_of(file)) != file.size]

    def pieces_to_get(self, model: Model) -> list[Piece]:
        """Another revision may have brought a file, and a cut download the start of one."""
        pieces = []
        for file in {file.blob: file for file in self.lacking(model)}.values():
            blob = f"{model.folder}/blobs/{file.blob}"
            offset = self.sizes.get(f"{blob}.part", 0)
            if self.sizes.get(blob) != file.size and offset < file.size:
                pieces.append(Piece(file, offset))
        return pieces


def _given_cache(spec: JobSpec) -> str:
    """The cache that --env names, if it can be a folder of the cluster."""
    variables = spec.placement.variables
    home = variables.get("HF_HOME")
    path = PurePosixPath(variables.get("HF_HUB_CACHE") or (f"{home}/hub" if home else ""))
    is_of_cluster = path.is_absolute() and not any(map(path.is_relative_to, _ONLY_IN_CONTAINERS))
    return str(path) if is_of_cluster else ""


def _name_what_is_left_out(whole: Model, narrowed: Model) -> None:
    if names := [file.name for file in whole.files if file not in narrowed.files]:
        messages.say(f"Leaving out other formats of {whole}: {messages.abbreviated(names)}.")


def _fill(spec: JobSpec, model: Model) -> None:
    host, where = spec.cluster.host, spec.cluster.scheduler.where
    for _ in range(_TRIES):
        cache = _Cache.survey(spec, [model])
        if cache.has(model):
            return
        folder = cache.path / model.folder
        host.call(_CACHE, "begin", folder)
        pieces = cache.pieces_to_get(model)
        if pieces and host.is_remote:
            if login_node.download(spec, model, folder, pieces):
                pieces = []
            else:  # it may have got some
                pieces = _Cache.survey(spec, [model]).pieces_to_get(model)
        if pieces:
            _pass_through(spec, model, folder, pieces)
        files = [
            word for file in cache.lacking(model) for word in (file.name, file.blob, file.size)
        ]
        with messages.step(f"Checking {model} on {where}"):
            reply = host.call(_CACHE, "install", folder, model.commit, model.revision, *files)
        if not (damaged := read_reply(reply).get("damaged")):
            return
    raise CtkError(
        f"{messages.abbreviated(damaged or [])} of {model} did not arrive whole on {where}.",
        f"Check the network and the disk of {cache.path}, and run the same command again.",
    )


def _pass_through(spec: JobSpec, model: Model, folder: PurePosixPath, pieces: list[Piece]) -> None:
    """Send each byte on as it arrives, so that the model needs no room on this machine."""
    host = spec.cluster.host
    title = f"Downloading {model}"
    if host.is_remote:
        title = f"Sending {model} to {host.name} through this machine"
    words = [word for each in pieces for word in (each.file.blob, each.offset, each.size)]
    with messages.transfer(title, sum(piece.size for piece in pieces)) as advance:
        host.call(_CACHE, "receive", folder, *words, feed=_feed_of(model, pieces, advance))


def _feed_of(model: Model, pieces: list[Piece], advance: Callable[[int], None]) -> Feed:
    def feed(pipe: IO[bytes]) -> None:
        def write(data: bytes) -> None:
            pipe.write(data)
            advance(len(data))

        for piece in pieces:
            hub.download(model, piece.file, piece.offset, write)

    return feed
