"""The Python packages of a definition file, as one call of `uv pip install` takes them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ctk.common.errors import CtkError
from ctk.images.recipes import lock, torch_family
from ctk.images.recipes.indexes import Indexes
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.python import torch_builds, torch_search, uv_locks
from ctk.images.recipes.python_choice import fitting_python
from ctk.images.requirements import markers, pyproject
from ctk.images.requirements.model import Requirements, without_credentials


@dataclass(frozen=True)
class InstallList:
    requirements: list[str]
    options: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    built_last: list[str] = field(default_factory=list)  # they import the others to build


def of_pins(plan: BuildPlan, variant: lock.Variant, *, mirror: bool) -> InstallList:
    """List the lock's packages.

    Where PyPI and PyTorch's index have a file of one name, uv goes by the pin's hash.
    """
    links = torch_builds.links_for(plan, map(torch_builds.with_index, variant.pip), mirror=mirror)
    lines = {pin.name: pin.requirement(plan.requirements.root) for pin in variant.pip}
    last = [lines.pop(name) for name in variant.built_last or [] if name in lines]
    return InstallList(list(lines.values()), ["--no-deps", *links], built_last=last)


def named_directly(plan: BuildPlan, locked: uv_locks.Locked | None = None) -> list[str]:
    """List the requirements that the recipe and the project's files state."""
    locked = locked or uv_locks.read(plan, plan.python or fitting_python(plan.requirements))
    return [*plan.requirements.pip, *locked.requirements.pip, *_own_dependencies(plan.requirements)]


def of_plan(plan: BuildPlan) -> InstallList:
    """List the packages of a recipe with no lock. uv resolves them where the image is built."""
    python = plan.python or fitting_python(plan.requirements)
    locked = uv_locks.read(plan, python)
    lines = named_directly(plan, locked)
    if plan.python:  # else it is the base's own, which only the build can see
        lines = markers.applying(lines, python, plan.request.target.arch)
    lines = [without_credentials(line) for line in dict.fromkeys(lines)]
    if locked.wheels or plan.requirements.mentioned.isdisjoint(
        ("torch", "torchvision", "torchaudio")
    ):
        return InstallList(lines, torch_builds.links_for(plan, locked.wheels), plan.constraints())
    return _with_torch_build(plan, lines, ".".join(python.split(".")[:2]))


def _with_torch_build(plan: BuildPlan, lines: list[str], python: str) -> InstallList:
    if not (tag := torch_family.asked_tag(lines)):
        tag, lines = torch_family.tag_for(plan.cuda), torch_family.without_cuda_libraries(lines)
    indexes = Indexes.of_user(plan.request.project.root)
    if wheels := [
        wheel for wheel in torch_builds.look_for(plan, indexes, tag, python=python) if wheel.index
    ]:
        bounds = torch_search.upper_bounds(torch_search.candidates(plan, wheels, lines))
        links = torch_builds.links_for(plan, wheels)
        return InstallList(lines, links, [*plan.constraints(), *bounds.values()])
    page = torch_builds.page(plan, tag, "torch")
    if page and not page.startswith(torch_builds.DEFAULT_INDEX):
        cause = f"{without_credentials(page)} lists no build of PyTorch for Python {python}."
        raise CtkError(cause, f"Choose another cuda, or {torch_builds.CHECK_THE_INDEX}.")
    # This machine cannot read the index, but the one that builds may, and uv knows its address.
    return InstallList(lines, [f"--torch-backend={tag}"] if page else [], plan.constraints())


def _own_dependencies(requirements: Requirements) -> list[str]:
    lines: list[str] = []
    for folder in [it for it in requirements.own_code if it not in requirements.locked_code]:
        table = pyproject.read(folder)
        if pyproject.is_static(table):
            lines += table["project"].get("dependencies", [])
            for extra in re.findall(r"[\w.-]+", requirements.own_code[folder]):
                lines += table["project"].get("optional-dependencies", {}).get(extra, [])
        else:
            lines.append(folder.as_uri())
    return lines
