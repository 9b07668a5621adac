"""What this machine asks of the builder on a cluster, and what it gets back.

Both sides run the same version of ctk, since its code travels with each order.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from ctk.common import stored
from ctk.common.image import Image
from ctk.images.recipes.plan import BuildPlan
from ctk.images.request import Request


class Order(stored.Record):
    kind: Literal["recipe", "definition", "oci", "sif"]
    name: str
    request: Request  # its paths are those on the cluster
    plan: BuildPlan | None = None  # of a recipe
    definition: str = ""
    environ: dict[str, str] = {}  # the user's settings that decide where packages come from


class Outcome(stored.Record):
    image: Image | None = None
    lock: str | None = None  # the text of the recipe's lock, with this build's pins
    cause: str = ""  # of a failure
    next_step: str = ""
    cannot_start: bool = False  # the failure is that no container starts
    is_from_job: bool = False


@dataclass(frozen=True)
class BuildFolder:
    """One build's folder on the cluster. The scripts in scripts/ use these names too."""

    path: Path

    ORDER = "order.json"
    OUTCOME = "outcome.json"
    LOCK = "recipe.lock"
    FILES = "files"  # stands for the root folder of the machine that sent the order
    LAYOUT = "layout"  # an OCI image
    CODE = "code"  # ctk itself
    BUILT = "built"  # the image under its digest, and its chunk index

    @classmethod
    def of(cls, root: PurePosixPath, key: str) -> BuildFolder:
        return cls(Path(root, "builds", key[:16]))

    def copy_of(self, path: Path) -> Path:
        """Where a file of the sending machine is."""
        return self.path / self.FILES / path.relative_to("/")

    def urls_there(self, text: str) -> str:
        return text.replace("file:///", f"{self.copy_of(Path('/')).as_uri()}/")

    def urls_here(self, text: str) -> str:
        return text.replace(f"{self.copy_of(Path('/')).as_uri()}/", "file:///")
