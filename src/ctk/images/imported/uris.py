"""Images that are named by a URI."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from ctk.common import messages, userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.imported import docker_engine, layout, source
from ctk.images.registry.reference import Reference
from ctk.images.request import Request


class InRegistry(source.ImportedSource):
    """oras://NAME, a SIF. Its tag is looked up every time, since CI moves it with each build."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.reference = Reference.parse(self.label)

    def key(self) -> str:
        return str(self.reference)

    def identify(self) -> str:
        return str(self.pinned)

    def definition(self) -> str:
        scheme, _, address = str(self.reference).partition("://")
        return f"Bootstrap: {scheme}\nFrom: {address}\n"

    @cached_property
    def pinned(self) -> Reference:
        from ctk.images.registry import client

        with client.connect(self.reference) as repository:
            return self.reference.pinned(repository.manifest(self.reference.version).digest)


class DockerImage(InRegistry, source.OciSource):
    """docker://NAME. As under Docker, a tag is looked up once, and again on --update."""

    def fetch(self, folder: Path) -> None:
        from ctk.images.registry import client

        label, arch = str(self.reference), self.request.target.arch
        with client.connect(self.reference) as repository:
            top = repository.manifest(self.pinned.digest).fields
            manifest = layout.choose_manifest(
                top, lambda digest: [repository.manifest(digest).raw], arch=arch, label=label
            )
            layout.copy(folder, manifest, repository.blob, title=f"Downloading {label}")


class InDocker(source.OciSource):
    """docker-daemon:NAME[:TAG]"""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.image = self.label.removeprefix("docker-daemon:").removeprefix("//")

    def key(self) -> str:
        return self._id

    def fetch(self, folder: Path) -> None:
        with messages.step(f"Taking {self.image} out of docker"):
            docker_engine.find().export(self._id, folder)

    def definition(self) -> str:
        tag = "" if ":" in self.image.rpartition("/")[2] else ":latest"
        return f"Bootstrap: docker-daemon\nFrom: {self.image}{tag}\n"

    @cached_property
    def _id(self) -> str:
        return docker_engine.find().image_id(self.image)


class InArchive(source.OciSource):
    """oci-archive:PATH[:TAG]"""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        text = self.label.removeprefix("oci-archive:")
        path, self.tag = (
            (text, "") if userfiles.locate(text, Path.cwd()).is_file() else text.partition(":")[::2]
        )
        self.path = userfiles.locate(path, Path.cwd())
        if not self.path.is_file():
            raise UsageError(f"there is no file {self.path}.")

    def key(self) -> str:
        return digests.of_large_file(self.path) + self.tag

    def fetch(self, folder: Path) -> None:
        layout.copy_archive(folder, self.path, tag=self.tag, arch=self.request.target.arch)

    def definition(self) -> str:
        return f"Bootstrap: oci-archive\nFrom: {self.path}{self.tag and ':'}{self.tag}\n"
