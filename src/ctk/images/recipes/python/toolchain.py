"""The root filesystem in which packages are built from source. None of it reaches the image."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from ctk.images import build_folder
from ctk.images.recipes import step_runner, steps
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.state import BuildState

COMPILERS = ["g++", "gcc", "git", "libc6-dev", "make", "ninja-build", "pkg-config"]


@dataclass
class Toolchain:
    """The image's system and Python with tools added, unpacked when a package first needs it."""

    state: BuildState
    system: Future[list[Layer]]
    python: Layer
    apt_steps: Sequence[Sequence[str]] = ()
    on_top: Sequence[Layer] = ()
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)
    _tree: Path | None = field(default=None, init=False)

    def layers(self) -> list[Layer]:
        stack = self.system.result()
        if not self.state.plan.has_own_base:
            stack = steps.apt(self.state, stack, [names for names in self.apt_steps if names])
        return [*stack, self.python, *self.on_top]

    def tree(self) -> Path:
        with self._lock:
            if self._tree is None:
                stack = self.layers()
                build_folder.require_space(3 * sum(layer.file.stat().st_size for layer in stack))
                self._tree = self.state.layers.stack(stack)
                step_runner.copy_hosts(self._tree)
            return self._tree
