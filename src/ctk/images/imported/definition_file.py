"""An Apptainer definition file, and the files of this machine that go into it."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import glob
from pathlib import Path

from ctk.common import messages, trees, userfiles
from ctk.common.errors import UsageError, suggest
from ctk.images import digests
from ctk.images.imported import definition_text, fingerprint, source
from ctk.images.request import Request

_MAX_SOURCES = 10_000
_MAX_PATH_PARTS = 200  # `glob` is recursive

_Found = tuple[str, os.stat_result, tuple[int, ...]]  # with the inodes of the folders above


class DefinitionFile(source.ImportedSource):
    def __init__(self, request: Request, path: Path, text: str) -> None:
        super().__init__(request)
        self.path, self.label = path, path.name
        self.text = _with_arguments(text, request.build_args, path)
        self.stages = definition_text.stages(self.text)
        if not self.stages:
            raise UsageError(f"{path} has no `Bootstrap:` line, so it is not a definition file.")
        self._bases = [stage.base_file for stage in self.stages if stage.base_file]
        self._copies = [copy for stage in self.stages for copy in stage.copies]
        sources = [*self._bases, *(pattern for pattern, _ in self._copies)]
        if len(sources) > _MAX_SOURCES:
            raise UsageError(f"{path} copies more than {_MAX_SOURCES:,} paths.", "Copy folders.")
        for name in sources:
            if "\0" in name or name.count("/") > _MAX_PATH_PARTS:
                raise UsageError(f"{path}: {userfiles.excerpt(name)!r} cannot name a file.")
        self.context = source.choose_context(request, path, sources)

    @classmethod
    def read(cls, request: Request) -> DefinitionFile:
        path = Path(request.source or "")
        return cls(request, path, userfiles.read_text(path))

    def key(self) -> str:
        copied = fingerprint.of_files(self.context, self.files(), reader=str(self.path))
        return digests.of_data(self.text, copied)

    def definition(self) -> str:
        return self.text

    def files(self) -> Iterator[fingerprint.File]:
        """Yield the local files that the build copies. Relative paths start at `context`."""
        for name in self._bases:
            yield from _walk(self.context, name, follow_links=False)
        for pattern in dict(self._copies):
            # Apptainer gives each source to a shell, which has no variables.
            if re.search(r"[{$`]", pattern):
                pattern = re.sub(r"(?<![^/])[^/]*[{$`].*", "", pattern) or "."
            for name in glob(pattern, root_dir=self.context):  # noqa: PTH207 (may be absolute)
                yield from _walk(self.context, name, follow_links=True)  # as `cp -rL`

    def warn_about_surprises(self) -> None:
        for name in ("pre", "setup"):
            if any(name in stage.sections for stage in self.stages):
                messages.warn(
                    f"%{name} runs on the building machine itself, where it can change your files. "
                    "ctk does not see what it reads: after a change to that, pass --update."
                )
        if any(re.match(r"(/var)?/tmp(/|$)", destination) for _, destination in self._copies):
            messages.warn("%files copies into /tmp, which neither %post nor a job sees. Use /opt.")


def _with_arguments(text: str, arguments: Mapping[str, str], path: Path) -> str:
    """Fill in the build arguments.

    Apptainer's `--build-arg` splits values at commas, and older versions lack it.
    """
    known = definition_text.argument_names(text)
    for name, value in arguments.items():
        if name not in known:
            raise UsageError(f"{path} has no build argument '{name}'.", suggest(name, known))
        if "\n" in value:
            raise UsageError(f"the build argument '{name}' cannot hold a line break.")
    return definition_text.fill(text, arguments)


def _walk(root: Path, top: str, *, follow_links: bool) -> Iterator[fingerprint.File]:
    """Skip what cannot be read, which Apptainer reports. A loop of links is entered once."""

    def found(names: Iterable[str], above: tuple[int, ...]) -> Iterator[_Found]:
        for name in names:
            with suppress(OSError):
                yield name, (root / name).stat(follow_symlinks=follow_links or not above), above

    def below(parent: _Found) -> Iterator[_Found]:
        name, status, above = parent
        if stat.S_ISDIR(status.st_mode) and status.st_ino not in above:
            with suppress(OSError):
                children = [f"{name}/{child}" for child in os.listdir(root / name)]  # noqa: PTH208
                yield from found(children, (*above, status.st_ino))

    return ((name, status) for name, status, _ in trees.descend(found([top], ()), below))
