"""Installs one build's pinned Python packages and the project's own, each as a layer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.images.recipes import lock
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.own_packages import OwnPackage
from ctk.images.recipes.python import own_install, wheels
from ctk.images.recipes.python.build_failures import NeedsPackages
from ctk.images.recipes.python.environment import Environment
from ctk.images.recipes.python.last_builds import LastBuilds
from ctk.images.recipes.python.toolchain import COMPILERS
from ctk.images.recipes.python.uv import Uv

Source = lock.PipPin | OwnPackage  # what has to be built


@dataclass
class Installed:
    layers: list[Layer] = field(default_factory=list)
    built_last: list[str] | None = field(default_factory=list)  # as in the lock


def install(environment: Environment) -> Installed:
    if not environment.runner:
        return Installed()
    runner, pins = environment.runner, environment.pip
    plan = runner.state.plan
    headers = plan.needs_of([pin.name for pin in pins if pin.needs_build]).headers
    runner = replace(runner, toolchain=replace(runner.toolchain, apt_steps=[COMPILERS, headers]))
    return _Installer(runner, LastBuilds(runner, pins, environment.conda)).install(pins)


@dataclass
class _Installer:
    runner: Uv
    last: LastBuilds
    has_spared_an_old_project: bool = False

    def install(self, pins: list[lock.PipPin]) -> Installed:
        runner, state = self.runner, self.runner.state
        own = [package for package in state.plan.own_packages if package.is_installable]
        sources: list[Source] = [*(pin for pin in pins if pin.needs_build), *own]
        late = [source for source in sources if self._is_known_to_be_late(source)]
        building = {
            state.pool.start(self._build_alone, source): source
            for source in sources
            if source not in late
        }
        binary = [pin for pin in pins if not pin.needs_build]
        layers = wheels.layers_of(runner, binary, only_download=state.only_downloads)
        names = {future: _name(source) for future, source in building.items()}
        title = f"Building {messages.abbreviated(list(names.values()))}"
        built = state.pool.finish(list(building), title, names=names)
        for source, outcome in zip(building.values(), built, strict=True):
            late += [source] if outcome is None else []
            layers += outcome or []
        replaced = wheels.replaced(runner, pins)
        if state.only_downloads:
            self._download_for(late)
        else:
            layers += self._build_last(late, [*replaced, *layers])
        # Largest first: then a small change moves few bytes, and little has to be shipped.
        layers.sort(key=lambda layer: (-layer.file.stat().st_size, layer.key))
        # Only the job finds out whether an old project has to be spared.
        stays_old = self.has_spared_an_old_project or (
            state.only_downloads and self._is_from_before
        )
        built_last = None if stays_old else sorted(map(_name, late))
        return Installed([*replaced, *layers], built_last)

    @property
    def _is_from_before(self) -> bool:
        """Such a lock is of an image that never had the own extensions, and must still build."""
        old = self.runner.state.previous
        return old is not None and old.built_last is None

    def _is_known_to_be_late(self, source: Source) -> bool:
        old = self.runner.state.previous
        is_locked_so = old and _name(source) in (old.built_last or [])
        return bool(is_locked_so or _cached(self.last.keyed(), source))

    def _build_alone(self, source: Source) -> list[Layer] | None:
        """Build with only what the package asks for. Return None if it needs the others too."""
        runner = self.runner
        if isinstance(source, OwnPackage) and not source.is_compiled:
            runner = replace(runner, toolchain=replace(runner.toolchain, apt_steps=[]))
        try:
            return [_layer(runner, source)]
        except NeedsPackages:
            return None
        except CtkError as error:
            self._go_on_without(source, error)
            return []

    def _download_for(self, late: list[Source]) -> None:
        missing = [source for source in late if not _cached(self.last.keyed(), source)]
        if missing:
            with self.runner.state.pool.step("Downloading the compilers"):
                self.last.download()
        for source in missing:
            if isinstance(source, lock.PipPin):
                wheels.download_source(self.last.keyed(), source)

    def _build_last(self, late: list[Source], others: list[Layer]) -> list[Layer]:
        runner, pool, layers = self.last.keyed(), self.runner.state.pool, []
        if not all(_cached(runner, source) for source in late):
            with pool.step("Unpacking the packages, for a build that imports them"):
                runner = self.last.ready(others)
        gpus = runner.variables.get("TORCH_CUDA_ARCH_LIST")
        for source in late:  # one after another, since each uses all the cores
            title = f"Compiling {_name(source)}" + (f" for the GPUs {gpus}" if gpus else "")
            try:
                layers += pool.finish([pool.start(_layer, runner, source)], title)
            except CtkError as error:
                self._go_on_without(source, self.last.explained(error))
        return layers

    def _go_on_without(self, source: Source, error: CtkError) -> None:
        """Warn of an own package that jobs can still import from the workspace, or else fail."""
        if not isinstance(source, OwnPackage) or (source.is_compiled and not self._is_from_before):
            raise error
        self.has_spared_an_old_project |= source.is_compiled
        messages.warn(
            f"{error}\nJobs can import the code of {source.label}, but the image has none of its "
            "metadata, scripts or extensions. `ctk build --update` tries again."
        )


def _name(source: Source) -> str:
    return source.name if isinstance(source, lock.PipPin) else source.label


def _cached(runner: Uv, source: Source) -> Layer | None:
    if isinstance(source, OwnPackage):
        return own_install.cached(runner, source)
    return wheels.cached(runner, source)


def _layer(runner: Uv, source: Source) -> Layer:
    if isinstance(source, OwnPackage):
        return own_install.layer(runner, source)
    return wheels.layer(runner, source)
