"""The builder on a cluster: `python -m ctk.builds.worker download|build FOLDER NODE_DISK`.

The login node runs `download`, which does all that needs the network. A job then runs `build`.
"""

from __future__ import annotations

import os
import random
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

from ctk.builds.order import BuildFolder, Order, Outcome
from ctk.common import chunks, messages, stored
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.images import apptainer, build_folder, compressions, garbage, repacking, store
from ctk.images.imported import convert, sif_file
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.source import OciSource
from ctk.images.recipes import builder, definition
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.step_runner import StepRunner

_CORES_ON_A_LOGIN_NODE = 2
_EXIT_CANNOT_START = 3  # build_image.sh knows it


def main(action: str, folder: BuildFolder, node_disk: str) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a cancelled job cleans up
    order = stored.load(Order, folder.path / folder.ORDER)
    os.environ.update(order.environ)
    try:
        if action == "download":
            outcome = _download(order, folder)
        else:
            outcome = _build(order, folder, node_disk)
    except CtkError as error:
        cannot_start = isinstance(error, apptainer.CannotStart)
        outcome = Outcome(cause=error.cause, next_step=error.next_step, cannot_start=cannot_start)
    except OSError as error:
        outcome = Outcome(cause=str(error))
    except KeyboardInterrupt:
        outcome = Outcome(cause="it was stopped, by a user or by its time limit.")
    outcome.is_from_job = "SLURM_JOB_ID" in os.environ
    (folder.path / folder.OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")
    return _EXIT_CANNOT_START if outcome.cannot_start else 1 if outcome.cause else 0


def _download(order: Order, folder: BuildFolder) -> Outcome:
    assert order.plan
    _leave_room_for_others()
    _check_that_root_starts()
    garbage.discard_old_caches()
    order.plan = builder.download(order.plan, _compression(order))
    stored.save(folder.path / folder.ORDER, order)
    return Outcome()


def _leave_room_for_others() -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, random.sample(cores, min(len(cores), _CORES_ON_A_LOGIN_NODE)))
    os.nice(10)


def _build(order: Order, folder: BuildFolder, node_disk: str) -> Outcome:
    if order.plan and _root_starts():
        if not order.plan.is_downloaded:
            garbage.discard_old_caches()
        image = builder.build(order.plan, order.name, _compression(order))
    else:
        # These keep no layers, and parallel filesystems refuse the owners that `%post` gives files.
        os.environ["CTK_HOME"] = node_disk
        image = _imported(order, folder)
    _hand_over(image, folder)
    lock = folder.path / folder.LOCK
    return Outcome(image=image, lock=lock.read_text("utf-8") if lock.exists() else None)


def _imported(order: Order, folder: BuildFolder) -> Image:
    request, path = order.request, Path(order.request.source or "")
    if order.plan:
        return _from_definition_of(order.plan, _compression(order))
    if order.kind == "definition":
        return convert.convert(DefinitionFile(request, path, order.definition), _compression(order))
    if order.kind == "oci":
        return convert.convert(_SentImage(order, folder), _compression(order))
    return repacking.for_target(_describe(path), request)


def _from_definition_of(plan: BuildPlan, compression: str) -> Image:
    """A setuid Apptainer needs no user namespace for this, and Singularity can do it too."""
    text = definition.render(plan, None if plan.request.update else plan.fresh_pins(), mirrors=True)
    file = DefinitionFile(replace(plan.request, context=Path("/")), Path("recipe.def"), text)
    image = convert.convert(file, compression)
    messages.warn(
        "this node's runtime cannot build in layers, so the image was built from a definition "
        "file. Such a build starts from nothing each time, and writes no lock."
    )
    return image


def _root_starts() -> bool:
    try:
        _check_that_root_starts()
    except apptainer.CannotStart as error:
        messages.detail(error.cause)
        return False
    return True


def _check_that_root_starts() -> None:
    with build_folder.private() as scratch:
        StepRunner(scratch, messages.detail).check_that_root_starts()


def _compression(order: Order) -> str:
    return compressions.choose(order.request.compression, order.request.target)


def _describe(sif: Path) -> Image:
    with build_folder.private() as scratch:
        (link := scratch / sif.name).symlink_to(sif)
        return sif_file.describe(link, f"sha256:{sif.stem}").model_copy(update={"path": sif})


def _hand_over(image: Image, folder: BuildFolder) -> None:
    """Take a new image out of the builder's store, so that the cluster holds it only once."""
    if image.path.parent != store.folder():
        return
    (built := folder.path / folder.BUILT).mkdir(exist_ok=True)
    if (index := chunks.index_path(image.digest)).exists():
        shutil.move(index, built / f"{image.path.name}.chunks")
    shutil.move(image.path, built / image.path.name)
    store.remove(image)


class _SentImage(OciSource):
    def __init__(self, order: Order, folder: BuildFolder) -> None:
        super().__init__(order.request)
        self._layout = folder.path / folder.LAYOUT

    def key(self) -> str:
        return str(self._layout)

    def fetch(self, folder: Path) -> None:
        shutil.copytree(self._layout, folder)  # a job that is preempted needs it again

    def definition(self) -> str:
        return f"Bootstrap: oci\nFrom: {self._layout}\n"


if __name__ == "__main__":
    status = main(sys.argv[1], BuildFolder(Path(sys.argv[2])), sys.argv[3])
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down
