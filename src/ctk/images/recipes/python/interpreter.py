"""The image's Python: from conda-forge, with the recipe's conda packages, or the base's own."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from ctk.common import process
from ctk.common.errors import CtkError
from ctk.images import build_folder
from ctk.images.apptainer import Mount
from ctk.images.recipes import layers, lock, startup
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.startup import PREFIX
from ctk.images.recipes.state import BuildState

if TYPE_CHECKING:
    import rattler

_DESCRIBE_BASE = """
getconf GNU_LIBC_VERSION || exit 0
for python in python python3; do
    command -v $python > /dev/null && exec $python -c 'import json, platform, site, sys; print(
json.dumps([platform.python_version(), sys.executable, sys.prefix, site.getsitepackages()]))'
done
exit 0
"""
# No job imports the test suites that packages bring along.
_COMPILE = """
import compileall, re, sys
tree, *folders = sys.argv[1:]
skipped = re.compile(re.escape(tree) + ".*/(tests|idlelib|lib2to3|turtledemo)/")
for folder in folders:
    compileall.compile_dir(folder, 99, folder[len(tree):], rx=skipped, quiet=2)
"""


@dataclass(frozen=True)
class Interpreter:
    version: str
    glibc: str
    layer: Layer
    inside: str = f"{PREFIX}/bin/python"
    on_host: Path | None = None  # conda's Python runs anywhere; a base's needs its container
    base_tree: Path | None = None
    present: dict[str, Path] = field(default_factory=dict)  # packages, and their .dist-info

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the packages that are `present`."""
        return {name: path.stem.split("-")[1] for name, path in self.present.items()}

    @property
    def site_packages(self) -> str:
        return f"{PREFIX}/lib/python{self.minor}/site-packages"


@dataclass(frozen=True)
class BaseFacts:
    glibc: str
    tree: Path | None = None
    python: tuple[str, str, str, list[str]] | None = None  # version, program, prefix, packages


def describe_base(state: BuildState, base: Layer) -> BaseFacts:
    tree = state.layers.unpacked(base)
    script = ["/bin/sh", "-c", _DESCRIBE_BASE]
    lines = state.step_runner.as_user(tree, script, what="starting the base").splitlines()
    glibc = next((line.split()[1] for line in lines if line.startswith("glibc ")), None)
    if glibc is None:
        raise CtkError(
            f"the base {state.plan.base} has no glibc, which wheels and NVIDIA's driver need.",
            "Use a base from Debian, Ubuntu or Rocky Linux.",
        )
    python = next((json.loads(line) for line in lines if line.startswith('["')), None)
    return BaseFacts(glibc, tree, python)


def solve(state: BuildState, specs: list[str], glibc: str) -> list[lock.CondaPin]:
    return [
        lock.CondaPin(
            name=record.name.normalized,
            version=str(record.version),
            build=str(record.build),
            sha256=(record.sha256 or b"").hex(),
        )
        for record in sorted(
            _records(state, specs, glibc), key=lambda record: record.name.normalized
        )
    ]


def from_conda(state: BuildState, pins: list[lock.CondaPin], glibc: str) -> Layer:
    def fill(tree: Path) -> None:
        from ctk.images import conda

        records = _records(state, [pin.spec for pin in pins], glibc)
        if unknown_hashes := {(record.sha256 or b"").hex() for record in records} - {
            pin.sha256 for pin in pins
        }:
            raise CtkError(
                f"the channel offers {len(unknown_hashes)} conda package(s) with other hashes than "
                f"those in {state.plan.lock_path}.",
                "If you trust the channel, run `ctk build --update`.",
            )
        prefix = tree / PREFIX[1:]
        conda.install(records, prefix, final_prefix=Path(PREFIX))
        for name in ("conda-meta", "share/man", "share/doc", "man"):  # conda-meta has build paths
            build_folder.remove(prefix / name)
        for folder in list(prefix.rglob("__pycache__")):
            build_folder.remove(folder)
        python = prefix / "bin/python"
        compile_bytecode(state, tree, python if python.exists() else None)

    return state.layers.get("conda", [pin.sha256 for pin in pins], fill)


def of_conda(state: BuildState, layer: Layer, version: str, glibc: str) -> Interpreter:
    tree = state.layers.unpacked(layer)
    python = Interpreter(version, glibc, layer, on_host=tree / PREFIX[1:] / "bin/python")
    python.present.update(_distributions(tree, [python.site_packages]))
    return python


def of_base(state: BuildState, base: Layer, facts: BaseFacts) -> Interpreter:
    """Add a virtual environment for new packages, through which the base's stay importable."""
    assert facts.python and facts.tree
    version, program, prefix, sites = facts.python

    def fill(tree: Path) -> None:
        minor = ".".join(version.split(".")[:2])
        (tree / PREFIX[1:] / "bin").mkdir(parents=True)
        if prefix != PREFIX:
            for name in ("python", "python3", f"python{minor}"):
                (tree / PREFIX[1:] / "bin" / name).symlink_to(program)
            settings = f"home = {Path(program).parent}\ninclude-system-site-packages = true\n"
            startup.write(tree, f"{PREFIX}/pyvenv.cfg", f"{settings}version = {version}\n")
            lines = "".join(f"import site; site.addsitedir({site!r})\n" for site in sites)
            startup.write(tree, f"{PREFIX}/lib/python{minor}/site-packages/ctk-base.pth", lines)
        layers.fix_times(tree)

    layer = state.layers.get("venv", base.key, fill)
    present = _distributions(facts.tree, sites)
    return Interpreter(version, facts.glibc, layer, program, None, facts.tree, present)


def compile_bytecode(state: BuildState, tree: Path, python: Interpreter | Path | None) -> None:
    """Compile the tree's sources, since a read-only image cannot cache bytecode.

    The sources get their final times first. Bytecode that is checked against those stays valid,
    and unlike the unchecked kind it yields to a file that a user binds over its source.
    """
    layers.fix_times(tree)
    sources = [str(path) for path in tree.glob(f"{PREFIX[1:]}/lib/python3.*") if _is_folder(path)]
    if python is None or not sources:
        return
    # In one process and with a fixed seed, the same sources always give the same bytes.
    env = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = ["-S", "-s", "-W", "ignore", "-c", _COMPILE, str(tree), *sources]
    program = python if isinstance(python, Path) else python.on_host
    if program:
        process.run([program, *arguments], what="compiling bytecode", env=env, cwd=tree)
    elif isinstance(python, Interpreter) and python.base_tree:
        inside = [word.replace(str(tree), "/mnt") for word in arguments]
        command, mounts = [python.inside, *inside], [Mount(tree, "/mnt", writable=True)]
        what = "compiling bytecode"
        state.step_runner.as_user(python.base_tree, command, what=what, env=env, mounts=mounts)
    layers.fix_times(tree)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _distributions(tree: Path, sites: Sequence[str]) -> dict[str, Path]:
    found = (path for site in reversed(sites) for path in sorted(tree.glob(f"{site[1:]}/*-info")))
    return {
        canonicalize_name(path.name.partition("-")[0]): path for path in found if "-" in path.stem
    }


def _records(state: BuildState, specs: list[str], glibc: str) -> list[rattler.RepoDataRecord]:
    from ctk.images import conda

    plan = state.plan
    channels = list(dict.fromkeys([*plan.requirements.channels, conda.CHANNEL]))
    cuda = None if plan.cuda == "none" else plan.cuda
    return conda.solve(specs, arch=state.layers.arch, glibc=glibc, cuda=cuda, channels=channels)
