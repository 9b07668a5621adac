"""Builds a recipe: the system and the packages side by side, then one image from their layers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from ctk.common import messages, process, stored
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.common.target import this_architecture
from ctk.images import build_folder, store, tools, trial
from ctk.images.embedded import EMBEDDED_PATH, Embedded
from ctk.images.recipes import (
    assembly,
    base,
    definition,
    gcc_libraries,
    layers,
    lock,
    startup,
    step_runner,
    steps,
    tested,
)
from ctk.images.recipes.indexes import Indexes
from ctk.images.recipes.layers import Layer, Layers
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.pool import BuildPool
from ctk.images.recipes.python import environment, packages
from ctk.images.recipes.state import BuildState
from ctk.images.sif import header, packing, squashtools

_LEAST_ROOM_BYTES = 1_000_000_000


@dataclass(frozen=True)
class _Parts:
    system: list[Layer]  # the base first
    python: list[Layer]  # with the conda packages
    packages: list[Layer]
    variant: lock.Variant
    site_packages: str | None


def build(plan: BuildPlan, name: str, compression: str) -> Image:
    with _started(plan, compression, only_downloads=False) as state:
        parts = _system_and_packages(state)
        variant, stack = parts.variant, [*parts.system, *parts.python, *parts.packages]
        plan = plan.with_needs(variant)
        state = replace(state, plan=plan)
        start_files = _start_files(state, parts)
        cached = list(stack)
        if plan.run:
            inputs = [plan.run, plan.env, plan.files, plan.activate, state.updated]
            cached.append(steps.run_steps(state, stack, start_files, inputs))
        test_cache = tested.TestCache(plan, cached)
        image = assembly.assemble(
            state,
            [*stack, start_files, *cached[len(stack) :], _metadata(state, parts)],
            name=name,
            definition=definition.render(plan, variant, mirrors=False),
            tests=test_cache.still_to_run(),
        )
        test_cache.record_pass()
        if not plan.request.locked:
            variant.apt = _system_packages(image.path)
            lock.update(plan.lock_path, variant)
        return store.add(image.path, image, made_from=[layer.file.parent for layer in cached])


def download(plan: BuildPlan, compression: str) -> BuildPlan:
    """Do the part of a build that needs the network. Return the plan that `build` then takes."""
    with _started(plan, compression, only_downloads=True) as state:
        variant = _system_and_packages(state).variant
        if not plan.request.locked:
            lock.update(plan.lock_path, variant)
    request = replace(plan.request, update=False)
    return replace(plan, request=request, possible_pythons=[], is_downloaded=True)


@contextmanager
def _started(plan: BuildPlan, compression: str, *, only_downloads: bool) -> Iterator[BuildState]:
    _check_this_machine(plan)
    for note in plan.requirements.notes:
        messages.say(note)
    old = _previous(plan)
    updated = datetime.now(timezone.utc).isoformat("T", "seconds") if plan.request.update else None
    with build_folder.private(_LEAST_ROOM_BYTES) as scratch, BuildPool() as pool:
        yield BuildState(
            plan,
            pool,
            Layers(compression, this_architecture(), scratch),
            step_runner.StepRunner(scratch, pool.show),
            Indexes.of_user(plan.request.project.root),
            updated or (old.updated if old else None),
            old,
            only_downloads,
        )


def _system_and_packages(state: BuildState) -> _Parts:
    old, pool = state.previous, state.pool
    bottom = base.start(state, old.base if old else None)
    system = pool.start(_system, state, bottom)
    python = environment.make(state, bottom, system)
    variant = python.variant(state, bottom.pin)
    needed = state.plan.with_needs(variant).apt_steps[len(state.plan.apt_steps) :]
    whole_system = pool.start(lambda: steps.apt(state, system.result(), needed))
    installed = packages.install(python)
    variant.built_last = installed.built_last
    (system_layers,) = pool.finish([whole_system], "Installing the system packages")
    site_packages = python.runner.python.site_packages if python.runner else None
    return _Parts(system_layers, python.layers, installed.layers, variant, site_packages)


def _check_this_machine(plan: BuildPlan) -> None:
    tools.require_linux("Apptainer")
    if (arch := plan.request.target.arch) != this_architecture():
        raise CtkError(
            f"this machine is {this_architecture()}, and cannot build for {arch}.",
            "Build on the cluster with `ctk build --remote`.",
        )
    trial.here()  # raises an error with advice if no container starts


def _previous(plan: BuildPlan) -> lock.Variant | None:
    """Return the pins to keep: this machine's, or else those for another choice of CUDA."""
    if plan.request.update:
        lock.remove_if_damaged(plan.lock_path)
        return None
    return plan.locked() or next(iter(plan.variants()), plan.inherited)


def _system(state: BuildState, bottom: base.Base) -> list[Layer]:
    layer = bottom.layer.result()
    return steps.apt(state, [layer], base.system_steps(state.plan, layer))


def _start_files(state: BuildState, parts: _Parts) -> Layer:
    plan, tree, bottom = state.plan, state.layers.new_folder(), parts.system[0]
    packing.add_mount_points(tree)
    (tree / ".singularity.d/libs").mkdir(parents=True)
    # The base may be an image of ctk's, whose scripts must stay and run first.
    listing = squashtools.list_paths(bottom.file, offset=0) if plan.has_own_base else ""
    depth = listing.count("/.singularity.d/env/92-ctk")
    files = {
        f"env/92-ctk-{depth}.sh": startup.environment_script(plan),
        f"env/99-ctk-{depth}.sh": startup.activation_script(plan),
        "env/99-base.sh": startup.BASE_SCRIPT,
        "runscript": startup.RUNSCRIPT,
    }
    for path, text in files.items():
        startup.write(tree, f".singularity.d/{path}", text)
    (tree / startup.GRAPHICS_FOLDER[1:]).mkdir()
    for library in startup.graphics_libraries(plan):
        (tree / startup.GRAPHICS_FOLDER[1:] / Path(library).name).symlink_to(library)
    for path, text in plan.files.items():
        startup.write(tree, path, text)
    if parts.site_packages and plan.own_packages:
        lines = "".join(f"{package.import_path}\n" for package in plan.own_packages)
        startup.write(tree, f"{parts.site_packages}/ctk-workspace.pth", lines)
    layers.fix_times(tree)
    return state.layers.pack(tree)


def _metadata(state: BuildState, parts: _Parts) -> Layer:
    tree = state.layers.new_folder()
    # In the top layer, since ldconfig would put the system's links back in a `run` step.
    if parts.variant.conda:
        gcc_libraries.write_links(tree, [*parts.system, *parts.python])
    stored.save(tree / EMBEDDED_PATH, Embedded(recipe=state.plan.redacted_recipe))
    startup.write(tree, ".singularity.d/labels.json", "{}\n")
    test = f"#!/bin/bash\nset -e\n{startup.test_script(state.plan)}"
    startup.write(tree, ".singularity.d/test", test)
    layers.fix_times(tree)
    return state.layers.pack(tree)


def _system_packages(image: Path) -> dict[str, str]:
    command = squashtools.read_command(
        image, ["var/lib/dpkg/status"], offset=header.FILESYSTEM_OFFSET
    )
    status = process.run(command, check=False).stdout
    entry = r"(?m)^Package: (\S+)\n(?:.+\n)*?Status: install ok installed\n(?:.+\n)*?Version: (\S+)"
    return dict(sorted(re.findall(entry, status)))
