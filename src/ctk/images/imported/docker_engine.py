"""Docker. Its client builds, because the SDK cannot drive BuildKit; the SDK does the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ctk.common import messages, process
from ctk.common.errors import CtkError, UsageError
from ctk.images import build_folder
from ctk.images.imported import layout
from ctk.images.imported.engine import DefinitionBase, on_path

if TYPE_CHECKING:
    import docker

_SETTINGS = ("User", "Env", "Entrypoint", "Cmd", "WorkingDir", "Labels")
_FIRST_CLIENT_WITHOUT_BUILDKIT = 23
_SECONDS_OF_SILENCE = 600
_ROOM_PER_IMAGE_BYTE = 3  # the export, Apptainer's copy of it, and the unpacked files


def find() -> Docker:
    program = on_path("docker")
    # The client knows which engine is meant: Docker Desktop and Colima are reached by a context.
    template = "{{.Endpoints.docker.Host}}"
    context = process.run([program, "context", "inspect", "--format", template], check=False)
    if not context.ok:
        raise CtkError(process.last_lines(context.stderr, 1).strip())
    engine = Docker(program, os.environ.get("DOCKER_HOST") or context.stdout.strip())
    with engine.connect() as client:
        client.ping()
    return engine


@dataclass(frozen=True)
class Docker:
    program: str
    host: str
    name: str = "docker"

    def environ(self) -> dict[str, str]:
        # Attestations hold the time, so they would give every build a new image id.
        return {**os.environ, "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}

    def build_command(self, *, ignore: Path | None, pull: bool) -> list[str]:
        options = ["--pull"] if pull else []
        if process.run([self.program, "buildx", "version"], check=False).ok:
            return [self.program, "buildx", "build", "--load", "--progress=plain", *options]
        version = re.search(r"\d+", process.run([self.program, "--version"]).stdout)
        if version and int(version[0]) < _FIRST_CLIENT_WITHOUT_BUILDKIT:
            return ["env", "DOCKER_BUILDKIT=1", self.program, "build", "--progress=plain", *options]
        messages.warn("this Docker has no BuildKit. For RUN --mount and the like, install buildx.")
        return ["env", "DOCKER_BUILDKIT=0", self.program, "build", "--force-rm", *options]

    def image_id(self, tag: str) -> str:
        return str(self._inspect(tag)["Id"])

    def _inspect(self, image: str) -> dict[str, Any]:
        from docker.errors import NotFound

        with self.connect() as client:
            try:
                return dict(client.images.get(image).attrs)
            except NotFound:
                raise UsageError(
                    f"Docker has no image '{image}'.", "`docker images` lists those it has."
                ) from None

    def export(self, image: str, folder: Path) -> None:
        """Export one flat layer. From `docker save`, Apptainer would first gzip every layer."""
        facts = self._inspect(image)
        build_folder.require_space(_ROOM_PER_IMAGE_BYTE * facts["Size"])
        settings = {key: value for key, value in facts["Config"].items() if key in _SETTINGS}
        with self.connect() as client:
            # It never starts; Docker only insists on some command.
            container = client.containers.create(facts["Id"], ["true"], network_disabled=True)
            try:
                tar = cast("Iterator[bytes]", container.export())
                layout.write_flat(
                    folder, tar, architecture=facts["Architecture"], settings=settings
                )
            finally:
                container.remove(v=True, force=True)

    def definition_base(self, tag: str, archive: Path) -> DefinitionBase:
        return DefinitionBase("docker-daemon", tag)

    @contextmanager
    def connect(self) -> Iterator[docker.DockerClient]:
        import docker
        import requests

        try:
            client = docker.from_env(
                environment={**os.environ, "DOCKER_HOST": self.host},
                timeout=_SECONDS_OF_SILENCE,
                use_ssh_client=True,
            )
            with closing(client):
                yield client
        except docker.errors.APIError as error:
            raise CtkError(f"Docker answered: {error.explanation}") from None
        except (docker.errors.DockerException, requests.RequestException) as error:
            is_denied = "Permission denied" in str(error)
            problem = "is closed to your user" if is_denied else "does not answer"
            raise CtkError(f"the Docker engine at {self.host} {problem}.") from None
