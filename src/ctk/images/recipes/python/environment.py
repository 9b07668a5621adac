"""The Python and the conda packages of one build, and the pins of its Python packages."""

from __future__ import annotations

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ctk.common import messages
from ctk.common.errors import NoSolution
from ctk.images.recipes import base, lock
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.python import install_list, interpreter, own_sources, pinning
from ctk.images.recipes.python.build_failures import NeedsBuild
from ctk.images.recipes.python.interpreter import BaseFacts, Interpreter
from ctk.images.recipes.python.python_search import AnotherSuitsBetter, PythonSearch
from ctk.images.recipes.python.toolchain import COMPILERS, Toolchain
from ctk.images.recipes.python.uv import Uv
from ctk.images.recipes.python_choice import NEWER_PYTHON, fitting_python
from ctk.images.recipes.state import BuildState
from ctk.images.requirements.conda import loosening


@dataclass
class Environment:
    layers: list[Layer] = field(default_factory=list)  # all but the Python packages
    conda_specs: list[str] = field(default_factory=list)
    conda: list[lock.CondaPin] = field(default_factory=list)
    runner: Uv | None = None  # None: the image has no Python
    pip: list[lock.PipPin] = field(default_factory=list)

    def variant(self, state: BuildState, base_pin: str) -> lock.Variant:
        plan, names = state.plan, [pin.name for pin in self.pip]
        follows_cuda = plan.follows_cuda or "torch" in names or plan.needs_of(names).gpu_builds
        return lock.Variant(
            arch=state.layers.arch,
            cuda=plan.cuda if follows_cuda else None,
            inputs=plan.package_inputs(),
            own_inputs=plan.own_inputs(),
            base=base_pin,
            updated=state.updated,
            conda_specs=self.conda_specs,
            conda=self.conda,
            pip=self.pip,
            apt_names=plan.apt_names(),
        )


def make(state: BuildState, bottom: base.Base, system: Future[list[Layer]]) -> Environment:
    """Install a Python that the packages suit, and pin them. It becomes the plan's Python."""
    plan = state.plan
    if not (plan.python or plan.requirements.wants_pip or plan.requirements.conda):
        return Environment()
    if plan.request.update:
        own_sources.forget_metadata(plan)
    if plan.has_own_base:
        facts = interpreter.describe_base(state, bottom.layer.result())
    else:
        facts = BaseFacts(base.DEBIAN_GLIBC[plan.base.removeprefix("debian:")])
    options = [*state.indexes.options, *plan.requirements.options]
    if any(option.startswith("--extra-index-url") for option in options):
        state.indexes.variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    search = PythonSearch(state, facts.glibc, options, list(plan.possible_pythons))
    maker = _Maker(state, bottom, system, facts, search)
    return maker.with_any_python() if len(search.remaining) > 1 else maker.with_planned_python()


@dataclass(frozen=True)
class _Maker:
    state: BuildState
    bottom: base.Base
    system: Future[list[Layer]]
    facts: BaseFacts
    search: PythonSearch

    def with_any_python(self) -> Environment:
        plan, search = self.state.plan, self.search
        usual = search.remaining[0]
        if not self.state.previous:
            search.consider(install_list.named_directly(plan))
            if not plan.requirements.conda and NEWER_PYTHON in search.remaining:
                usual = NEWER_PYTHON
                if found := self._with_newer_python():
                    return found
        failures: list[NoSolution] = []
        while search.remaining:
            plan.python = search.best()
            try:
                found = self.with_planned_python()
            except AnotherSuitsBetter:
                continue
            except NoSolution as error:
                failures.append(error)
                search.remaining.remove(plan.python)
                if "python" not in error.cause.partition(":")[2].lower().split():
                    break
            else:
                if plan.python != usual:
                    messages.say(f"The packages suit Python {plan.python} better than {usual}.")
                return found
        raise failures[0]

    def _with_newer_python(self) -> Environment | None:
        search, plan = self.search, self.state.plan
        others = [python for python in search.remaining if python != NEWER_PYTHON]
        if own_sources.unknown(plan, NEWER_PYTHON):
            return None
        if replace(search, remaining=[NEWER_PYTHON, *others]).best() == NEWER_PYTHON:
            plan.python = NEWER_PYTHON
            with suppress(NeedsBuild, NoSolution):
                return self.with_planned_python(wheels_only=True)
        return None

    def with_planned_python(self, *, wheels_only: bool = False) -> Environment:
        state, old, plan, found = self.state, self.state.previous, self.state.plan, Environment()
        if plan.python or plan.requirements.conda or not self.facts.python:
            python = self._install_conda(found)
        else:
            python = interpreter.of_base(state, self.bottom.layer.result(), self.facts)
            found.layers.append(python.layer)
        if not python:
            return found
        toolchain = Toolchain(state, self.system, python.layer, [COMPILERS])
        found.runner = Uv(state, python, toolchain, self.search.options, plan.requirements.hashes)
        if old and old == plan.fresh_pins():
            found.pip = old.pip
            return found

        def before_building(packages: list[str]) -> None:
            if wheels_only:
                raise NeedsBuild
            if len(self.search.remaining) > 1:
                self.search.require_best(python.minor, packages)

        runner = replace(found.runner, wheels_only=wheels_only, before_building=before_building)
        found.pip = pinning.resolve(runner, self._to_keep(found), found.conda)
        return found

    def _to_keep(self, new: Environment) -> list[lock.PipPin]:
        """List the pins to keep. On another Python or base the versions hold, not the hashes."""
        old = self.state.previous
        if old is None or (old.conda, old.base) == (new.conda, self.bottom.pin):
            return old.pip if old else []
        return [pin.model_copy(update={"hashes": []}) for pin in old.pip]

    def _solve_conda(self, version: str | None) -> list[lock.CondaPin]:
        looser_python, specs = self._fitted_conda
        python = [looser_python or f"python={version}"] if version else []
        return interpreter.solve(self.state, [*python, *specs], self.facts.glibc)

    @cached_property
    def _fitted_conda(self) -> tuple[str | None, list[str]]:
        plan = self.state.plan
        pythons = plan.possible_pythons or list(filter(None, [plan.python]))
        solve = partial(interpreter.solve, self.state, glibc=self.facts.glibc)
        return loosening.fitted(plan.requirements, pythons, solve)

    def _install_conda(self, found: Environment) -> Interpreter | None:
        state, old, glibc = self.state, self.state.previous, self.facts.glibc
        plan, pool = state.plan, state.pool
        wants_pip = plan.requirements.wants_pip
        version = plan.python or (fitting_python(plan.requirements) if wants_pip else None)
        found.conda_specs = [*([f"python={version}"] if version else []), *plan.requirements.conda]
        shown = messages.abbreviated(found.conda_specs)
        is_same_machine = old == plan.locked() or not plan.requirements.conda
        if old and old.conda_specs == found.conda_specs and is_same_machine:
            found.conda = old.conda
        else:
            solving = pool.start(self._solve_conda, version)
            (found.conda,) = pool.finish([solving], f"Resolving {shown}")
        making = pool.start(interpreter.from_conda, state, found.conda, glibc)
        found.layers += pool.finish([making], f"Installing {shown}")
        if not version:
            return None
        exact = next(pin.version for pin in found.conda if pin.name == "python")
        return interpreter.of_conda(state, found.layers[0], exact, glibc)
