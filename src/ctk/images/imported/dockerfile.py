"""A Dockerfile, built by a real engine."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path

from ctk.common import messages, paths, process, shell, userfiles
from ctk.images import build_folder, digests
from ctk.images.imported import (
    context,
    context_choice,
    dockerfile_text,
    engine_choice,
    fingerprint,
    layout,
    source,
)
from ctk.images.imported.engine import Engine
from ctk.images.request import Request

_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_PULL_FAILED = re.compile(r"> \[internal\] load metadata for|pull access denied")


class Dockerfile(source.OciSource):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.path = Path(self.label)
        self.label = self.path.name
        self.text = userfiles.read_text(self.path)
        self.sources = dockerfile_text.context_sources(self.text)
        self.context = context_choice.choose(request, self.path, self.text, self.sources)
        self.ignore = context.ignore_file(self.context, self.path)

    def key(self) -> str:
        files = context.files(self.context, self.sources, self.ignore)
        copied = fingerprint.of_files(self.context, files, reader=str(self.path))
        return digests.of_data(self.text, copied, dict(self.request.build_args), self.request.stage)

    def identify(self) -> str:
        return self._image_id

    def fetch(self, folder: Path) -> None:
        image_id = self._image_id
        with messages.step(f"Taking the image out of {self._engine.name}"):
            self._engine.export(image_id, folder)

    def definition(self) -> str:
        archive = paths.cache_dir() / "downloads" / f"{self._tag.rpartition(':')[2]}.tar"
        base = self._engine.definition_base(self._tag, archive)
        commands = [*base.before_build, self._command(self.path, pull=False), *base.after_build]
        return (
            f"Bootstrap: {base.bootstrap}\nFrom: {base.origin}\n\n"
            "%pre\n    # Runs on this machine, since only an engine can read a Dockerfile.\n"
        ) + "".join(f"    {shell.join(command)}\n" for command in commands)

    @cached_property
    def _engine(self) -> Engine:
        return engine_choice.find()

    @property
    def _tag(self) -> str:
        """The engine's tag. Each way to build the file has its own, so pruning keeps the latest."""
        request = self.request
        variant = (request.stage, dict(request.build_args), request.target.arch)
        place = digests.of_data(str(self.path), str(self.context), variant)
        return f"localhost/ctk:{place[:16]}"

    @cached_property
    def _image_id(self) -> str:
        root = self.request.project.root
        if dockerfile_text.WHOLE_CONTEXT in self.sources and self.context == root:
            messages.warn(
                f"{self.path.name} copies the whole project, so every edit rebuilds the image. "
                "`ctk run` brings the code along: copy only the files that installing needs."
            )
        try:
            return self._build(pull=self.request.update)
        except process.CommandFailed as failure:
            if not (self.request.update and _PULL_FAILED.search(failure.result.stdout)):
                raise
        messages.warn("a base image could not be pulled, so the engine's own copy is used.")
        return self._build(pull=False)

    def _build(self, *, pull: bool) -> str:
        title = f"Building {self.path.name} with {self._engine.name}"
        with build_folder.private() as folder, messages.step(title) as show:
            # On stdin where it can be, since Docker as a snap cannot read ctk's hidden folders.
            file = Path("-")
            if self.ignore and self._engine_would_misread(self.ignore):
                file = self._copy_to(folder, self.ignore)
            command, text = self._command(file, pull=pull), self.text.encode()
            process.run(command, what=title, input=text, env=self._engine.environ(), on_line=show)
        return self._engine.image_id(self._tag)

    def _engine_would_misread(self, ignore: Path) -> bool:
        """Say whether the engine by itself would miss or misread these ignore rules."""
        if ignore != self.context / ".dockerignore":
            return True
        return ignore.read_bytes().split() != userfiles.read_text(ignore).encode().split()

    def _copy_to(self, folder: Path, ignore: Path) -> Path:
        """Copy the Dockerfile and its ignore rules as UTF-8, which every engine reads."""
        copy = folder / self.path.name
        copy.write_text(self.text, encoding="utf-8")
        Path(f"{copy}.dockerignore").write_text(userfiles.read_text(ignore), encoding="utf-8")
        return copy

    def _command(self, file: Path, *, pull: bool) -> list[str | Path]:
        request = self.request
        # By name only: the engine reads the value, which may hold a password, and stores none.
        proxies = [name for low in _PROXIES for name in (low, low.upper()) if name in os.environ]
        arguments = [*proxies, *(f"{name}={value}" for name, value in request.build_args.items())]
        return [
            *self._engine.build_command(ignore=self.ignore, pull=pull),
            *(f"--file={file}", f"--tag={self._tag}"),
            f"--platform=linux/{layout.oci_architecture(request.target.arch)}",
            "--network=host",  # as in Apptainer's own builds, so a VPN or a local proxy works
            *(f"--build-arg={argument}" for argument in arguments),
            *([f"--target={request.stage}"] if request.stage else []),
            self.context,
        ]
