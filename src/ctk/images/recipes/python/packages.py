"""The conda and Python packages of one build: pinned from the lock or resolved, then installed."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.images import build_folder
from ctk.images.recipes import base, lock, step_runner, steps
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.python import interpreter, resolver, torch_builds, torch_choice, wheels
from ctk.images.recipes.python.interpreter import BaseFacts, Interpreter
from ctk.images.recipes.python.uv import NeedsBuild, Uv
from ctk.images.recipes.python_choice import fitting_python
from ctk.images.recipes.state import BuildState

# For packages that have no wheel. These stay out of the image.
_BUILD_TOOLS = ["g++", "gcc", "git", "libc6-dev", "make", "pkg-config"]
# Started first, so that the other cores are not left idle at the end.
_LARGE = ("torch", "tensorflow", "jax", "nvidia", "triton", "sympy", "scipy")
_ROOM_BYTES = {"nvidia": 500_000_000, "torch": 2_000_000_000, "tensorflow": 3_000_000_000}


@dataclass
class Installed:
    layers: list[Layer] = field(default_factory=list)
    python: Interpreter | None = None
    conda_specs: list[str] = field(default_factory=list)
    conda: list[lock.CondaPin] = field(default_factory=list)
    pip: list[lock.PipPin] = field(default_factory=list)

    def variant(self, state: BuildState, base_pin: str) -> lock.Variant:
        plan = state.plan
        follows_cuda = plan.follows_cuda or any(pin.name == "torch" for pin in self.pip)
        return lock.Variant(
            arch=state.layers.arch,
            cuda=plan.cuda if follows_cuda else None,
            inputs=plan.package_inputs(),
            base=base_pin,
            updated=state.updated,
            conda_specs=self.conda_specs,
            conda=self.conda,
            pip=self.pip,
            apt_names=plan.apt_names(),
        )


def install(
    state: BuildState, old: lock.Variant | None, bottom: base.Base, system: Future[list[Layer]]
) -> Installed:
    plan = state.plan
    if not (plan.python or plan.requirements.wants_pip or plan.requirements.conda):
        return Installed()
    if plan.newer_python:
        older, plan.python = plan.python, plan.newer_python
        with suppress(NeedsBuild, resolver.NoSolution):
            return _install(state, old, bottom, system, wheels_only=True)
        messages.say(
            f"Not every package has a wheel for Python {plan.python}, so ctk takes {older}."
        )
        plan.python = older
    return _install(state, old, bottom, system, wheels_only=False)


def _install(
    state: BuildState,
    old: lock.Variant | None,
    bottom: base.Base,
    system: Future[list[Layer]],
    *,
    wheels_only: bool,
) -> Installed:
    plan, installed = state.plan, Installed()
    if plan.has_own_base:
        facts = interpreter.describe_base(state, bottom.layer.result())
    else:
        facts = BaseFacts(base.DEBIAN_GLIBC[plan.base.removeprefix("debian:")])
    if plan.python or plan.requirements.conda or not facts.python:
        _install_conda(state, old, facts.glibc, installed)
    else:
        installed.python = interpreter.of_base(state, bottom.layer.result(), facts)
        installed.layers.append(installed.python.layer)
    if not installed.python:
        return installed
    toolchain = _Toolchain(state, system, installed.python.layer)
    options = [*state.indexes.options, *plan.requirements.options]
    if any(option.startswith("--extra-index-url") for option in options):
        state.indexes.variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    runner = Uv(
        state, installed.python, toolchain.get, options, plan.requirements.hashes, wheels_only
    )
    if old and old == plan.fresh_pins():
        installed.pip = old.pip
    else:
        installed.pip = _resolve(runner, _to_keep(old, installed, bottom.pin))
    installed.layers += _install_wheels(runner, installed.pip)
    return installed


def _resolve(runner: Uv, previous: list[lock.PipPin]) -> list[lock.PipPin]:
    pool = runner.state.pool
    resolving = pool.start(torch_choice.resolve, runner, previous)
    (pins,) = pool.finish([resolving], "Resolving the Python packages")
    if runner.wheels_only and any(pin.needs_build for pin in pins):
        raise NeedsBuild
    return pins


def _to_keep(old: lock.Variant | None, new: Installed, base_pin: str) -> list[lock.PipPin]:
    """List the pins to keep. On another Python or base, the versions hold but not the hashes."""
    if old is None or (old.conda, old.base) == (new.conda, base_pin):
        return old.pip if old else []
    return [pin.model_copy(update={"hashes": []}) for pin in old.pip]


def _install_conda(
    state: BuildState, old: lock.Variant | None, glibc: str, installed: Installed
) -> None:
    plan, pool = state.plan, state.pool
    version = plan.python or (
        fitting_python(plan.requirements) if plan.requirements.wants_pip else None
    )
    installed.conda_specs = [*([f"python={version}"] if version else []), *plan.requirements.conda]
    is_same_machine = old == plan.locked() or not plan.requirements.conda
    if old and old.conda_specs == installed.conda_specs and is_same_machine:
        installed.conda = old.conda
    else:
        solving = pool.start(interpreter.solve, state, installed.conda_specs, glibc)
        installed.conda = pool.finish([solving], f"Resolving {_abbreviate(installed.conda_specs)}")[
            0
        ]
    making = pool.start(interpreter.from_conda, state, installed.conda, glibc)
    installed.layers += pool.finish([making], f"Installing {_abbreviate(installed.conda_specs)}")
    if version:
        exact = next(pin.version for pin in installed.conda if pin.name == "python")
        installed.python = interpreter.of_conda(state, installed.layers[0], exact, glibc)


def _install_wheels(runner: Uv, pins: list[lock.PipPin]) -> list[Layer]:
    pool = runner.state.pool
    missing = [pin for pin in pins if not wheels.cached(runner, pin)]
    missing.sort(key=lambda pin: [not pin.name.startswith(name) for name in _LARGE])
    build_folder.require_space(sum(_ROOM_BYTES.get(pin.name.split("-")[0], 0) for pin in missing))
    making = {pool.start(_install_wheel, runner, pin): pin.name for pin in missing}
    verb = "Downloading" if runner.state.only_downloads else "Installing"
    pool.finish(list(making), f"{verb} {_abbreviate(list(making.values()))}", names=making)
    if runner.state.only_downloads:
        return []
    # Largest first: then a small change moves few bytes, and little has to be shipped.
    layers = [wheels.layer(runner, pin) for pin in pins]
    layers.sort(key=lambda layer: -layer.file.stat().st_size)
    return [*wheels.replaced(runner, pins), *layers]


def _install_wheel(runner: Uv, pin: lock.PipPin) -> object:
    state, found = runner.state, []
    if state.plan.is_downloaded:
        return wheels.layer(runner, pin)
    # ctk reads PyTorch's index itself first: uv stops at a page that it cannot read, even if the
    # user's own folder or index has the file.
    if index := torch_builds.with_index(pin).index:
        python, names = runner.python.minor, [pin.name]
        found = torch_builds.look_for(state.plan, state.indexes, index, python=python, names=names)
    links = torch_builds.links_for(state.plan, found)
    try:
        get = wheels.download if state.only_downloads else wheels.layer
        return get(replace(runner, options=[*runner.options, *links]), pin)
    except CtkError as error:
        if found or not index:
            raise
        raise CtkError(
            error.cause, f"Try again later, or {torch_builds.CHECK_THE_INDEX}."
        ) from None


def _abbreviate(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 4 else ""
    return ", ".join(names[:3] if more else names) + more


class _Toolchain:
    """The image's system with a compiler added, unpacked when a package first needs it."""

    def __init__(self, state: BuildState, system: Future[list[Layer]], python: Layer) -> None:
        self._context, self._system, self._python = state, system, python
        self._lock = threading.Lock()
        self._tree: Path | None = None

    def get(self) -> Path:
        with self._lock:
            if self._tree is None:
                stack = self._system.result()
                if not self._context.plan.has_own_base:
                    stack = steps.apt(self._context, stack, [_BUILD_TOOLS])
                self._tree = self._context.layers.stack([*stack, self._python])
                step_runner.copy_hosts(self._tree)
            return self._tree
