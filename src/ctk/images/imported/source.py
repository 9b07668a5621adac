"""What every kind of imported source can do."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.request import Request


class ImportedSource(ABC):
    def __init__(self, request: Request) -> None:
        self.request = request
        self.label = request.source or ""  # for messages

    @abstractmethod
    def key(self) -> str:
        """Return a key that changes with the inputs. Each `ctk run` asks, so it is offline."""

    def identify(self) -> str:
        """Return a key that changes only with the result. It may take a build or a request."""
        return self.key()

    @abstractmethod
    def definition(self) -> str:
        """Return a definition file from which plain `apptainer build` makes the same image."""


class OciSource(ImportedSource):
    @abstractmethod
    def fetch(self, folder: Path) -> None:
        """Write the image as an OCI layout."""


def choose_context(request: Request, file: Path, sources: Collection[str]) -> Path:
    """Choose the folder to copy from: the file's own, or the project's if more is found there."""
    if request.context:
        if not userfiles.checked_path(request.context).is_dir():
            raise UsageError(f"the build context {request.context} is not a folder.")
        return request.context.resolve()

    def found_in(folder: Path) -> int:
        # Unlike pathlib, os.path answers for a name that is too long.
        return sum(os.path.exists(folder / source) for source in sources)  # noqa: PTH110

    return max((file.parent, request.project.root), key=found_in)
