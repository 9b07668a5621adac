"""Pins a recipe's Python packages, in as many rounds of resolving as they take."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ctk.common import messages
from ctk.common.errors import CtkError, NoSolution
from ctk.images import gpus
from ctk.images.recipes import package_needs, torch_family
from ctk.images.recipes.lock import CondaPin, PipPin
from ctk.images.recipes.python import torch_choice, wheels
from ctk.images.recipes.python.build_failures import NeedsPackages
from ctk.images.recipes.python.last_builds import LastBuilds
from ctk.images.recipes.python.uv import Uv
from ctk.images.requirements.model import name_of

# Resolves again, with these pins preferred and with more requirements.
_Round = Callable[[list[PipPin], Sequence[str]], list[PipPin]]


def resolve(runner: Uv, previous: list[PipPin], conda: Sequence[CondaPin]) -> list[PipPin]:
    try:
        pins, again = _first_round(runner, previous, conda)
    except NoSolution as error:
        raise _with_advice(runner, error) from None
    pins, limits = _within_limits(runner, pins, previous, again)
    known = {(pin.name, pin.version) for pin in previous}
    to_build = [pin for pin in pins if pin.needs_build and (pin.name, pin.version) not in known]
    if to_build:
        runner.before_building([f"{pin.name}=={pin.version}" for pin in to_build if not pin.url])
    return _with_gpu_builds(runner, pins, lambda kept, more: again(kept, [*limits, *more]))


def _first_round(
    runner: Uv, previous: list[PipPin], conda: Sequence[CondaPin]
) -> tuple[list[PipPin], _Round]:
    """Return the pins, and the way to resolve that has given them."""
    try:
        return _resolve(runner, previous), partial(_resolve, runner)
    except NeedsPackages as failure:
        return _resolve_beside_the_others(runner, previous, conda, failure)


def _within_limits(
    runner: Uv, pins: list[PipPin], previous: list[PipPin], again: _Round
) -> tuple[list[PipPin], list[str]]:
    """Hold back what is too new for an old release. Return the pins and their limits."""
    present = runner.python.versions

    def broken_by(some: list[PipPin]) -> list[str]:
        return package_needs.broken_limits(present | {pin.name: pin.version for pin in some})

    kept: list[str] = []
    tried = broken_by(previous) if previous else []  # a lock that has served stays as it is
    while limit := next((each for each in broken_by(pins) if each not in tried), None):
        tried.append(limit)
        with suppress(NoSolution):
            held = again(pins, [*kept, limit])
            if not any(pin.needs_build for pin in held if pin.name == name_of(limit)):
                pins, kept = held, [*kept, limit]
                messages.say(f"Keeping to {limit}, which another package needs.")
    return pins, kept


def _resolve(runner: Uv, previous: list[PipPin], more: Sequence[str] = ()) -> list[PipPin]:
    pool = runner.state.pool
    resolving = pool.start(torch_choice.resolve, runner, previous, more)
    return pool.finish([resolving], "Resolving the Python packages")[0]


def _resolve_beside_the_others(
    runner: Uv, previous: list[PipPin], conda: Sequence[CondaPin], failure: NeedsPackages
) -> tuple[list[PipPin], _Round]:
    """Some packages name their dependencies only once they can import torch. Install it first."""
    failures = [failure]
    while True:
        postponed = [each.package for each in failures]
        more = [each.module for each in failures if each.module in ("torch", "numpy")]
        try:
            others = _resolve(replace(runner, postponed=postponed), previous, more)
            break
        except NeedsPackages as another:
            if another.package in postponed:
                raise
            failures.append(another)
    last = LastBuilds(runner, others, conda)
    layers = wheels.layers_of(runner, [pin for pin in others if not pin.needs_build])
    with runner.state.pool.step("Unpacking the packages, for a setup.py that imports them"):
        beside = last.ready(layers)

    def again(kept: list[PipPin], lines: Sequence[str]) -> list[PipPin]:
        return _resolve(beside, kept, [*more, *lines])

    names = {pin.name for pin in others}
    try:
        return again([*others, *(pin for pin in previous if pin.name not in names)], []), again
    except NoSolution:
        raise
    except CtkError as error:
        raise last.explained(error) from None


def _with_gpu_builds(runner: Uv, pins: list[PipPin], again: _Round) -> list[PipPin]:
    """Give JAX or TensorFlow their CUDA libraries, unless that would change another package."""
    plan = runner.state.plan
    wishes = plan.needs_of([pin.name for pin in pins]).gpu_builds
    has_torch = torch_family.torch_in(pins) or "torch" in runner.python.present
    if plan.cuda == "none" or not wishes or has_torch or _has_cuda(pins) or plan.has_own_base:
        return pins
    name, lines = next(iter(wishes.items()))
    major = plan.cuda.partition(".")[0]
    same = [f"{pin.name}=={pin.version}" for pin in pins if not pin.url]
    for line in dict.fromkeys(line.replace("{cuda_major}", major) for line in lines):
        if gpus.numbers(line) <= (int(major),):
            with suppress(NoSolution):
                if _has_cuda(found := again(pins, [line, *same])):
                    return found
    version = next(pin.version for pin in pins if pin.name == name)
    messages.warn(
        f"found no CUDA libraries for {name} {version} that suit the other packages, so it will "
        "compute on the CPU. A later release may have them."
    )
    return pins


def _has_cuda(pins: Sequence[PipPin]) -> bool:
    return any(re.match(r"nvidia-cu|jax-cuda", pin.name) or "+cuda" in pin.version for pin in pins)


def _with_advice(runner: Uv, error: NoSolution) -> NoSolution:
    if "Python" not in error.cause.partition(":")[2]:
        return NoSolution(error.cause, "Check these names, or loosen one of the versions.")
    advice = f"The image has Python {runner.python.minor}. For another, set `python` under [image]"
    return NoSolution(error.cause, f"{advice} in ctk.toml.")
