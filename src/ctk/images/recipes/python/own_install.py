"""Installs a project's own package as `pip install -e` does: the layer holds none of its code.

The package is built at the path where jobs will see it. The layer gets its metadata and scripts,
and the modules that the build made: compiled extensions, or a _version.py.
"""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from ctk.common import trees
from ctk.images import build_folder
from ctk.images.apptainer import Mount
from ctk.images.recipes import startup
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.own_packages import WORKSPACE, OwnPackage
from ctk.images.recipes.python import built_modules, interpreter, own_sources, wheels
from ctk.images.recipes.python.uv import Uv
from ctk.images.requirements.model import without_credentials

_LABEL = "own-package"
_MODULE = re.compile(r".*\.(py|so(\.\d+)*)")
_WORK_FOLDERS = {"build", "target", ".eggs", ".git"}


def cached(runner: Uv, package: OwnPackage) -> Layer | None:
    return runner.state.layers.cached(_LABEL, _inputs(runner, package))


def layer(runner: Uv, package: OwnPackage) -> Layer:
    state, python = runner.state, runner.python

    def fill(tree: Path) -> None:
        folder, workspace = state.layers.new_folder(), state.layers.new_folder()
        is_beside = package.root == package.folder
        own_sources.copy(state.plan, package, workspace / (package.place if is_beside else ""))
        before = _modules(workspace)
        runner.in_container(
            [
                *("install", "--no-deps", "--no-sources", "--quiet", "--prefix", folder / "target"),
                *("--editable", str(WORKSPACE / package.place)),
            ],
            what=f"installing {package.label}",
            folder=folder,
            mounts=[Mount(workspace, str(WORKSPACE), writable=True)],
        )
        # Its origin is the workspace, by which pip and the check before the queue know it.
        wheels.move(folder / "target", tree, python, keep_origin=True)
        site = tree / python.site_packages[1:]
        info = next(site.glob("*.dist-info"))
        own_sources.remember_metadata(package, python.minor, info)
        # A dependency's address may hold a token, and images are pushed to registries.
        text = without_credentials((info / "METADATA").read_text(encoding="utf-8"))
        startup.write(info, "METADATA", text)
        if made := _modules(workspace) - before:
            _keep(made, workspace, tree, site)
        for used in (folder, workspace):
            build_folder.remove(used)
        interpreter.compile_bytecode(state, tree, python)

    return state.layers.get(_LABEL, _inputs(runner, package), fill)


def _inputs(runner: Uv, package: OwnPackage) -> object:
    state, python = runner.state, runner.python
    system = wheels.system_inputs(runner) if package.is_compiled else runner.built_beside
    return [package.place, package.build_key, python.minor, system, state.updated]


def _modules(workspace: Path) -> set[Path]:
    found = (entry for entry in trees.entries_under(workspace) if _MODULE.fullmatch(entry.name))
    names = {Path(entry).relative_to(workspace) for entry in found if entry.is_file()}
    return {name for name in names if _WORK_FOLDERS.isdisjoint(name.parts)}


def _keep(modules: set[Path], workspace: Path, tree: Path, site: Path) -> None:
    for name in modules:
        (kept := tree / built_modules.BUILT[1:] / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(workspace / name, kept)
    startup.write(site, "_ctk_built.py", Path(built_modules.__file__).read_text(encoding="utf-8"))
    startup.write(site, "ctk-built.pth", "import _ctk_built; _ctk_built.install()\n")
