"""Joins layers into a SIF, tests it and stores it. Writing, hashing and testing overlap."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ctk.common import chunks, process, stored, units
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.images import build_folder, digests, trial
from ctk.images.recipes import startup, steps
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.state import BuildState
from ctk.images.sif import header, inspection, packing, splicing, squashfs


def assemble(
    state: BuildState, layers: Sequence[Layer], *, name: str, definition: str, tests: list[str]
) -> Image:
    """Return the image, inspected and tested, still in the build's folder."""
    pool, path = state.pool, state.layers.scratch / f"{name.replace('/', '-')}.sif"
    with pool.step("Writing the image"):
        pieces = squashfs.join([layer.file for layer in layers])
        size = sum(map(len, pieces))
        text = definition.encode()
        head = header.make(arch=state.layers.arch, filesystem_bytes=size, definition=text)
        pieces = [head, *pieces, text]
        build_folder.require_space(size)
        hashing = pool.start(digests.of_pieces, splicing.content(pieces))
        indexing = pool.start(splicing.chunk_index, pieces)
        splicing.write(path, pieces)
    runnable = _runnable(state, path) if tests else path
    testing = {pool.start(_test, state, runnable, test): steps.title(test) for test in tests}
    image = inspection.inspect(path, name=name, digest="")
    pool.finish(list(testing), "Testing the image", names=testing)
    (digest,) = pool.finish([hashing], "Hashing the image")
    stored.write_atomically(chunks.index_path(digest), indexing.result())
    return image.model_copy(update={"digest": digest})


def _runnable(state: BuildState, image: Path) -> Path:
    """Return the image as a job on this machine would run it."""
    if not trial.here().mounts_hang:
        return image
    with state.pool.step("Unpacking the image for its tests"):
        build_folder.require_space(3 * image.stat().st_size)
        packing.unpack(image, tree := state.layers.new_folder())
    return tree


def _test(state: BuildState, image: Path, script: str) -> None:
    what, seconds = f"test `{steps.title(script)}`", state.plan.test_seconds
    try:
        state.step_runner.as_user(image, startup.bash_strict(script), what=what, timeout=seconds)
    except process.TimedOut as error:
        longer = units.duration(3 * seconds)
        advice = f'If it needs longer, set test_timeout = "{longer}" under [image] in ctk.toml.'
        raise CtkError(error.cause, advice) from None
