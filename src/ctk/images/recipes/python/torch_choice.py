"""Resolves a recipe's packages with the build of PyTorch that suits the target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.images import gpus
from ctk.images.recipes import torch_family
from ctk.images.recipes.lock import PipPin
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.python import torch_builds, uv_locks
from ctk.images.recipes.python.build_failures import NeedsBuild
from ctk.images.recipes.python.torch_search import Search
from ctk.images.recipes.python.uv import Uv
from ctk.images.recipes.python_choice import PYTHONS
from ctk.images.requirements import markers

_FIRST_CUDA_FOR_AMPERE = 11  # GPUs that are not known are most likely that new


def resolve(runner: Uv, previous: list[PipPin], more: Sequence[str] = ()) -> list[PipPin]:
    """Resolve the recipe's requirements, and these `more`."""
    plan, python = runner.state.plan, runner.python.version
    locked = uv_locks.read(plan, python)
    lines = [*plan.requirements.pip, *locked.requirements.pip, *more]
    lines = markers.applying(lines, python, plan.request.target.arch)
    search = Search(
        replace(runner, hashes=runner.hashes | locked.requirements.hashes), lines, previous
    )
    if locked.wheels:
        return search.with_locked_wheels(locked.wheels)
    if tag := torch_family.asked_tag(lines):
        return search.with_asked_build(tag)
    # PyTorch's index is asked only once it is known that the default build will not do.
    tag = torch_family.tag_for(plan.cuda)
    is_known = tag in ("cpu", torch_family.build_of(previous))
    tries_first = is_known and "torch" in plan.requirements.mentioned
    if tries_first and (pins := search.with_other_build(tag)):
        return pins
    pins = search.with_default_build()
    if not (torch := torch_family.torch_in(pins)):
        return pins
    if _suits(plan, torch.version, torch_family.cuda_of(pins, plan.request.target.arch)):
        # An index of the user's own may have torch, and lack the latest release of a companion.
        build = torch_family.build_of(pins)
        return (
            search.with_asked_build(build) if torch_family.from_other_builds(pins, build) else pins
        )
    other = None if tries_first else search.with_other_build(tag)
    other = other or _with_earlier_build(search, torch.version)
    return other or _fall_back_to_default(runner, pins, torch.version)


def _with_earlier_build(search: Search, release: str) -> list[PipPin] | None:
    """Try the builds of a pinned release that came before the target's version of CUDA."""
    plan = search.runner.state.plan
    if not plan.cuda_is_auto or plan.cuda == "none":
        return None
    for cuda in gpus.torch_builds_that_run(release, plan.request.target):
        is_earlier = gpus.numbers(cuda) < gpus.numbers(plan.cuda)
        if is_earlier and (pins := search.with_other_build(torch_family.tag_for(cuda))):
            return pins
    return None


def _suits(plan: BuildPlan, release: str, cuda: str) -> bool:
    if not plan.cuda_is_auto or "none" in (cuda, plan.cuda):
        return cuda == plan.cuda
    if gpus.numbers(cuda)[0] < _FIRST_CUDA_FOR_AMPERE and not gpus.capabilities(
        plan.request.target
    ):
        return False
    needs_no_newer_driver = gpus.numbers(cuda)[0] <= gpus.numbers(plan.cuda)[0]
    return needs_no_newer_driver and gpus.torch_runs(release, cuda, plan.request.target)


def _fall_back_to_default(runner: Uv, pins: list[PipPin], release: str) -> list[PipPin]:
    plan = runner.state.plan
    cuda = torch_family.cuda_of(pins, plan.request.target.arch)
    if runner.wheels_only and _older_python_has_builds(runner):
        raise NeedsBuild
    members = ", ".join(pin.name for pin in pins if torch_family.must_match(pin.name, ""))
    missing = (
        f"found no build of PyTorch for {_in_words(plan.cuda)} that has {members} and suits Python "
        f"{runner.python.minor} and the recipe's packages"
    )
    runs = cuda != "none" and gpus.torch_runs(release, cuda, plan.request.target)
    if plan.cuda == "none" or (plan.cuda_is_auto and runs):
        driver = f"needs driver {gpus.oldest_driver(cuda)} to use a GPU"
        messages.warn(f"{missing}. Using {release} for CUDA {cuda}, which {driver}.")
        return pins
    raise CtkError(
        f"{missing}. The default build of {release} is for {_in_words(cuda)}.",
        f"Loosen their versions, or {torch_builds.CHECK_THE_INDEX}.",
    )


def _older_python_has_builds(runner: Uv) -> bool:
    plan, indexes = runner.state.plan, runner.state.indexes
    tag = torch_family.tag_for(plan.cuda)
    return bool(torch_builds.look_for(plan, indexes, tag, python=PYTHONS[0], names=["torch"]))


def _in_words(cuda: str) -> str:
    return "the CPU" if cuda == "none" else f"CUDA {cuda}"
