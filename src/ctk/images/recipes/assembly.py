"""Joins layers into a SIF, tests it and stores it. Writing, hashing and testing overlap."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from ctk.common import chunks, draft, process, stored, units
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.images import build_folder, trial
from ctk.images.recipes import startup, steps
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.state import BuildState
from ctk.images.sif import hashing, header, indexing, inspection, packing, splicing, squashfs

_DEFINITION_STEP_BYTES = 8192


def assemble(
    state: BuildState, layers: Sequence[Layer], *, name: str, definition: str, tests: list[str]
) -> Image:
    """Return the image, inspected and tested, still in the build's folder."""
    pool, path = state.pool, state.layers.scratch / f"{name.replace('/', '-')}.sif"
    with pool.step("Writing the image"):
        pieces = _pieces(state, layers, definition)
        build_folder.require_space(sum(map(len, pieces)))
        index = pool.start(indexing.index, pieces)
        drafting = pool.start(_draft, pieces, index, draft.listener())
        splicing.write(path, pieces)
    runnable = _runnable(state, path) if tests else path
    testing = {pool.start(_test, state, runnable, test): steps.title(test) for test in tests}
    image = inspection.inspect(path, name=name, digest="")
    pool.finish(list(testing), "Testing the image", names=testing)
    (drafted,) = pool.finish([drafting], "Hashing the image")
    stored.write_atomically(chunks.index_path(drafted.digest), drafted.index)
    return image.model_copy(update={"digest": drafted.digest})


def _pieces(state: BuildState, layers: Sequence[Layer], definition: str) -> list[splicing.Piece]:
    filesystem = squashfs.join([layer.file for layer in layers])
    # The header holds this text's size, and the hash can be resumed only after the same header.
    text = definition.encode()
    text += b" " * (-len(text) % _DEFINITION_STEP_BYTES)
    size = sum(map(len, filesystem))
    head = header.make(arch=state.layers.arch, filesystem_bytes=size, definition=text)
    return [head, *(_lasting(piece, state.layers.scratch) for piece in filesystem), text]


def _lasting(piece: splicing.Piece, scratch: Path) -> splicing.Piece:
    """Read a layer that is not cached. It is small, and the draft may outlast its file."""
    if isinstance(piece, splicing.Extent) and piece.path.is_relative_to(scratch):
        return b"".join(splicing.content([piece]))
    return piece


def _draft(
    pieces: Sequence[splicing.Piece], index: Future[bytes], listener: draft.Listener | None
) -> draft.Draft:
    digest, size = hashing.digest(pieces), sum(map(len, pieces))
    drafted = draft.Draft(digest, size, index.result(), partial(splicing.content, pieces))
    if listener:
        listener(drafted)
    return drafted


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
