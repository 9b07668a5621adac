"""Has uv resolve so that torch and its companions all come from one given build."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from ctk.common import messages
from ctk.common.errors import CtkError, NoSolution, Unreachable
from ctk.images import gpus
from ctk.images.recipes import torch_family
from ctk.images.recipes.lock import PipPin
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.python import resolver, torch_builds
from ctk.images.recipes.python.torch_builds import Wheel
from ctk.images.recipes.python.uv import Uv
from ctk.images.recipes.torch_family import MEMBERS
from ctk.images.requirements.model import name_of


def candidates(plan: BuildPlan, wheels: list[Wheel], lines: list[str]) -> dict[str, list[Version]]:
    """List each member's versions among `wheels` that the recipe allows, the latest first."""
    asked = [Requirement(line) for line in lines if name_of(line) in MEMBERS]
    is_ours_to_choose = (
        plan.cuda_is_auto and plan.cuda != "none" and not torch_family.asked_tag(lines)
    )
    found: dict[str, list[Version]] = {}
    for wheel in sorted(wheels, key=lambda wheel: wheel.version, reverse=True):
        ranges = [
            requirement.specifier
            for requirement in asked
            if name_of(requirement.name) == wheel.name
        ]
        must_run = is_ours_to_choose and wheel.name == "torch"
        cuda = torch_family.cuda_in(wheel.version.local or "") or plan.cuda
        runs = not must_run or gpus.torch_runs(wheel.version.public, cuda, plan.request.target)
        if runs and all(wheel.version in allowed for allowed in ranges):
            found.setdefault(wheel.name, []).append(wheel.version)
    return found


def upper_bounds(versions: dict[str, list[Version]]) -> dict[str, str]:
    """Return constraints that keep uv from a later release on PyPI, built for another CUDA."""
    # torch names the release of triton that it needs, whichever index has it.
    return {
        name: f"{name}<={releases[0].public}"
        for name, releases in versions.items()
        if name != "triton"
    }


@dataclass(frozen=True)
class Search:
    runner: Uv
    lines: list[str]
    previous: list[PipPin]

    def with_default_build(self) -> list[PipPin]:
        return resolver.resolve(self.runner, self.lines, self._preferring(""))

    def with_locked_wheels(self, wheels: list[Wheel]) -> list[PipPin]:
        """Resolve with a uv.lock's wheels, whatever ctk's own lock says about those packages."""
        names = {wheel.name for wheel in wheels}
        others = [pin for pin in self.previous if pin.name not in names]
        return replace(self, previous=others)._with_wheels(wheels)

    def with_asked_build(self, tag: str) -> list[PipPin]:
        wheels, search = self._look_for(tag), replace(self, previous=self._preferring(tag))
        if pins := search._all_from(wheels, tag):
            return pins
        # This explains a conflict, or finds the build on an index of the user's own.
        pins = search._with_wheels(wheels)
        if wheels and (mismatched := torch_family.from_other_builds(pins, tag)):
            name, version = mismatched[0].name, mismatched[0].version
            raise CtkError(
                f"found no {tag} build of {name} that suits the recipe's packages, and "
                f"PyPI's {version} does not work with that build of the others.",
                f"Loosen the version of {name}, or take +{tag} off the versions.",
            )
        return pins

    def with_other_build(self, tag: str) -> list[PipPin] | None:
        """Resolve with this build, without the CUDA libraries and hashes that the project lists."""
        hashes = {
            name: digests for name, digests in self.runner.hashes.items() if name not in MEMBERS
        }
        lines = torch_family.without_cuda_libraries(self.lines)
        search = Search(replace(self.runner, hashes=hashes), lines, self._preferring(tag))
        return search._all_from(self._look_for(tag), tag)

    def _all_from(self, wheels: list[Wheel], tag: str) -> list[PipPin] | None:
        """Resolve with the latest releases that have this build and that the others allow."""
        versions = candidates(self.runner.state.plan, wheels, self.lines)
        bounds = upper_bounds(versions)
        while "torch" in versions:
            try:
                pins = self._with_wheels(wheels, list(bounds.values()))
            except NoSolution:
                return None
            if not (mismatched := torch_family.from_other_builds(pins, tag)):
                return pins
            # uv chose a release that lacks this build, or another build of one that has it.
            name, release = mismatched[0].name, Version(mismatched[0].version.partition("+")[0])
            earlier = [
                version for version in versions.get(name, []) if Version(version.public) <= release
            ]
            if not earlier or bounds[name] == f"{name}=={earlier[0]}":
                messages.detail(f"There is no {tag} build of {name} {release} or earlier.")
                return None
            bounds[name] = f"{name}=={earlier[0]}"
        return None

    def _with_wheels(self, wheels: list[Wheel], bounds: Sequence[str] = ()) -> list[PipPin]:
        """Resolve, and take from these wheels every package that they have."""
        runner, names = self.runner, {wheel.name for wheel in wheels}
        links = torch_builds.links_for(runner.state.plan, wheels)
        others = {name: digests for name, digests in runner.hashes.items() if name not in names}
        runner = replace(runner, options=[*runner.options, *links], hashes=others)
        pins = resolver.resolve(runner, self.lines, self.previous, bounds)
        locked = [pin for pin in self.previous if pin.hashes]
        new = [pin for pin in pins if pin.name in names and not pin.url and pin not in locked]
        return [self._among(wheels, pin) if pin in new else pin for pin in pins]

    def _among(self, wheels: list[Wheel], pin: PipPin) -> PipPin:
        """Give a pin the index and hashes of its wheel. PyPI has other files of the same names."""
        files = [
            wheel
            for wheel in wheels
            if (wheel.name, wheel.version) == (pin.name, Version(pin.version))
        ]
        hashes, required = (
            {wheel.hash for wheel in files if wheel.hash},
            self.runner.hashes.get(pin.name),
        )
        if not files or (required and hashes and hashes.isdisjoint(required)):
            return pin.model_copy(update={"hashes": sorted(required or pin.hashes)})
        return pin.model_copy(
            update={"index": files[-1].index, "hashes": sorted(hashes or pin.hashes)}
        )

    def _look_for(self, tag: str) -> list[Wheel]:
        state, old = self.runner.state, torch_family.torch_in(self.previous)
        python = self.runner.python.minor
        wheels = torch_builds.look_for(state.plan, state.indexes, tag, python=python)
        is_turned_off = torch_builds.page(state.plan, tag, "torch") is None
        if old and old.index == tag and old.hashes and not (wheels or is_turned_off):
            raise Unreachable(
                f"PyTorch's index lists no {tag} build, though the lock has torch {old.version}.",
                f"The lock is unchanged. Try again later, or {torch_builds.CHECK_THE_INDEX}.",
            )
        return wheels

    def _preferring(self, tag: str) -> list[PipPin]:
        """Move the lock's releases to this build, so that every cluster gets the same ones."""
        old_tag = torch_family.build_of(self.previous)
        mismatched = torch_family.from_other_builds(self.previous, old_tag)

        def in_this_build(pin: PipPin) -> PipPin:
            if pin.name not in MEMBERS or pin.url or (old_tag == tag and pin not in mismatched):
                return pin
            ending = f"+{tag}" if tag and pin.name not in torch_family.UNTAGGED else ""
            return PipPin(name=pin.name, version=pin.version.partition("+")[0] + ending)

        return [in_this_build(pin) for pin in self.previous]
