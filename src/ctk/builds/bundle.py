"""An order for the builder on a cluster, with the files of this machine that it reads."""

from __future__ import annotations

import gzip
import os
import stat
import tarfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from ctk.builds.order import BuildFolder, Order
from ctk.clusters import transfer
from ctk.common import stored
from ctk.common.project import Config, Project
from ctk.images import built_ins
from ctk.images.imported import convert
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.source import OciSource
from ctk.images.request import Request
from ctk.images.sources import Source

_PACKAGE = Path(__file__).parents[1]
_PASSED_ON = (
    "CTK_BASE_SOURCE",
    "CTK_REGISTRY_MIRROR",
    "CTK_REGISTRY_PLAIN_HTTP",
    "CTK_VERBOSE",
)


@dataclass
class Bundle:
    order: Order
    files: dict[str, Path | bytes] = field(default_factory=dict)  # by their names in the folder
    links: set[str] = field(default_factory=set)  # those to be sent as links, not followed

    @classmethod
    def of_definition(cls, source: Source, file: DefinitionFile, folder: BuildFolder) -> Bundle:
        root = os.path.relpath("/", file.context)
        text = "".join(stage.relocated(root) for stage in file.stages)
        request = request_there(source.request, context=folder.copy_of(file.context))
        bundle = cls(Order(kind="definition", name=source.name, request=request, definition=text))
        bundle.add(file.context)
        for name, status in file.files():
            bundle.add(file.context / name, as_link=stat.S_ISLNK(status.st_mode))
        return bundle

    @classmethod
    def of_oci_image(cls, source: Source, image: OciSource, scratch: Path) -> Bundle:
        layout = scratch / BuildFolder.LAYOUT
        convert.fetch_settings(image, layout)
        order = Order(kind="oci", name=source.name, request=request_there(source.request))
        return cls(order, {str(path.relative_to(scratch)): path for path in layout.rglob("*")})

    @classmethod
    def of_sif(cls, source: Source, path_there: str) -> Bundle:
        request = replace(request_there(source.request), source=path_there)
        return cls(Order(kind="sif", name=source.name, request=request))

    def add(self, path: Path, *, as_link: bool = False) -> None:
        """Send a file, or a folder without what it holds."""
        self.files[name := f"{BuildFolder.FILES}{os.path.normpath(path)}"] = path
        if as_link:
            self.links.add(name)

    @property
    def size(self) -> int:
        paths = (path for path in self._everything().values() if isinstance(path, Path))
        return sum(path.stat().st_size for path in paths if path.is_file())

    def write(self, pipe: IO[bytes], advance: transfer.Advance) -> None:
        """Write the gzipped tar file that control_build.sh unpacks."""
        with (
            gzip.GzipFile(fileobj=pipe, mode="wb", compresslevel=1) as compressed,
            tarfile.open(fileobj=transfer.Counted(compressed, advance), mode="w|") as tar,
        ):
            for name, source in self._everything().items():
                if isinstance(source, bytes):
                    transfer.add(tar, name, source)
                else:
                    path = source if name in self.links else os.path.realpath(source)
                    tar.add(path, name, recursive=False)

    def _everything(self) -> dict[str, Path | bytes]:
        passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        order = self.order.model_copy(update={"environ": self.order.environ | passed_on})
        code = {
            f"{BuildFolder.CODE}/ctk/{path.relative_to(_PACKAGE)}": path
            for pattern in ("*.py", "*.toml")
            for path in _PACKAGE.rglob(pattern)
        }
        for name in built_ins.names():  # in a checkout, they lie outside the package
            code[f"{BuildFolder.CODE}/ctk/recipes/{name}.toml"] = built_ins.path(name)
        return {BuildFolder.ORDER: stored.to_bytes(order), **code, **self.files}


def request_there(
    request: Request, *, root: Path = Path("/"), context: Path | None = None
) -> Request:
    """Keep only what the builder reads. This machine has already applied the rest."""
    return Request(
        request.source,
        Project(root, Config()),
        request.target,
        compression=request.compression,
        locked=request.locked,
        update=request.update,
        context=context,
    )
