"""Makes a recipe's plan fit to be built on another machine, with the same result."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ctk.builds.bundle import Bundle, request_there
from ctk.builds.order import BuildFolder, Order
from ctk.common import trees, userfiles
from ctk.common.errors import UsageError
from ctk.common.project import project_key
from ctk.images.recipes import own_packages
from ctk.images.recipes.indexes import Indexes
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.python import uv_locks
from ctk.images.recipes.python_choice import PYTHONS
from ctk.images.requirements import pyproject
from ctk.images.requirements.model import Requirements

_FILE_URL = re.compile(r"file:///[^\s;\[]+")
_ONLY_FOR_THIS_MACHINE = re.compile(r"(?i).*_proxy|UV_.*_DIR|UV_CONCURRENT_.*|UV_KEYRING_PROVIDER")
# pip takes an empty variable for unset. With a space, the cluster's own value does not count.
_NOTHING = " "


def make(plan: BuildPlan, name: str, folder: BuildFolder, builder_home: Path) -> Bundle:
    if plan.base.startswith(("docker-daemon:", "oci-archive:")):
        raise UsageError(
            f"the cluster cannot reach the base {plan.base}, which is on this machine.",
            "Push it to a registry, or make a SIF of it: ctk build SOURCE -o base.sif",
        )
    indexes = Indexes.of_user(plan.request.project.root)
    if torch_index := os.environ.get("CTK_TORCH_INDEX"):
        indexes.variables["CTK_TORCH_INDEX"] = torch_index
    # The builder remembers by this path which of the project's tests have passed.
    project = builder_home / "projects" / project_key(plan.request.project.root)
    moved = replace(
        plan,
        request=request_there(plan.request, root=project),
        requirements=_moved(plan.requirements, folder),
        own_packages=[
            replace(
                package, folder=folder.copy_of(package.folder), root=folder.copy_of(package.root)
            )
            for package in plan.own_packages
        ],
        lock_path=folder.path / folder.LOCK,
        base=str(folder.copy_of(Path(plan.base))) if plan.base.startswith("/") else plan.base,
    )
    environ = _package_sources(indexes, folder)
    bundle = Bundle(
        Order(kind="recipe", name=name, request=moved.request, plan=moved, environ=environ)
    )
    for path in filter(Path.exists, _files_read(plan, indexes)):
        bundle.add(path)
    if plan.lock_path.exists():
        text = userfiles.read_text(plan.lock_path, max_bytes=userfiles.MAX_GENERATED_BYTES)
        bundle.files[folder.LOCK] = folder.urls_there(text).encode()
    return bundle


def _moved(requirements: Requirements, folder: BuildFolder) -> Requirements:
    return replace(
        requirements,
        root=folder.copy_of(requirements.root),
        copied_to=folder.copy_of(Path("/")),
        pip=list(map(folder.urls_there, requirements.pip)),
        constraints=list(map(folder.urls_there, requirements.constraints)),
        options=list(map(folder.urls_there, requirements.options)),
        uv_locks=list(map(folder.copy_of, requirements.uv_locks)),
        own_code={folder.copy_of(path): extras for path, extras in requirements.own_code.items()},
        locked_code=list(map(folder.copy_of, requirements.locked_code)),
        notes=[],  # this machine says them
    )


def _package_sources(indexes: Indexes, folder: BuildFolder) -> dict[str, str]:
    """This machine says which packages are meant, and the cluster how to reach the network.

    Some sites point pip at wheels of their own, which run only outside a container.
    """
    variables = {
        name: str(folder.copy_of(Path(value))) if _is_path(value) else folder.urls_there(value)
        for name, value in indexes.variables.items()
        if not _ONLY_FOR_THIS_MACHINE.fullmatch(name)
    }
    constraints = " ".join(str(folder.copy_of(path.absolute())) for path in indexes.constraints)
    if indexes.uv_config:
        variables["UV_CONFIG_FILE"] = str(folder.copy_of(indexes.uv_config))
    return {
        "PIP_FIND_LINKS": _NOTHING,
        "PIP_NO_INDEX": _NOTHING,
        "PIP_CONSTRAINT": constraints or _NOTHING,
        **variables,
    }


def _files_read(plan: BuildPlan, indexes: Indexes) -> Iterator[Path]:
    requirements = plan.requirements
    yield requirements.root
    yield from (path.absolute() for path in indexes.constraints)
    if indexes.uv_config:
        yield indexes.uv_config
    if plan.base.startswith("/"):
        yield Path(plan.base)
    for lock in requirements.uv_locks:
        yield from (lock, lock.with_name(pyproject.NAME))
    roots = set()  # the packages in a project share one
    for package in plan.own_packages:
        yield package.folder / pyproject.NAME
        if package.is_installable or not pyproject.is_static(pyproject.read(package.folder)):
            roots.add(package.root)
    for root in sorted(roots):
        yield from own_packages.build_files(root)
    locked = uv_locks.read(plan, plan.python or PYTHONS[0]).requirements
    lines = [*requirements.pip, *requirements.constraints, *requirements.options, *locked.pip]
    urls = _FILE_URL.findall(" ".join([*lines, *indexes.variables.values()]))
    named = [unquote(urlsplit(url).path) for url in urls]
    for path in map(Path, [*named, *filter(_is_path, indexes.variables.values())]):
        yield path
        # The pages of an index in simple/ point at files beside that folder.
        yield from map(Path, trees.entries_under(path.parent if path.name == "simple" else path))


def _is_path(value: str) -> bool:
    return value.startswith("/") and Path(value).exists()
