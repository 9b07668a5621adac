"""What a project's uv.lock files pin for the image, as uv itself reads them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker

from ctk.common import process, userfiles
from ctk.images import build_folder, gpus, tools
from ctk.images.recipes import torch_family
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.python import torch_builds
from ctk.images.recipes.python.torch_builds import Wheel
from ctk.images.requirements import markers, pip_lines, uv_lock
from ctk.images.requirements.model import Requirements, without_credentials

_TORCH_INDEX_SIGN = "/whl/"  # in the address of PyTorch's index, and of most mirrors of it


@dataclass
class Locked:
    requirements: Requirements
    wheels: list[Wheel] = field(default_factory=list)  # those that come from PyTorch's index


def read(plan: BuildPlan, python: str) -> Locked:
    locked = Locked(Requirements(plan.requirements.root))
    for path in plan.requirements.uv_locks:
        text = uv_lock.read_text(path)
        uses_torch_index = _TORCH_INDEX_SIGN in text
        extra = _torch_extra(plan, path) if uses_torch_index and "\nconflicts = " in text else []
        pip_lines.read_text(locked.requirements, _export(path, *extra), path)
        if uses_torch_index:
            pylock = _export(path, *extra, "--format=pylock.toml")
            locked.wheels += _torch_wheels(pylock, python, plan.request.target.arch)
    return locked


def _export(path: Path, *more: str) -> str:
    options = ("--frozen", "--offline", "--no-cache", "--no-dev", "--no-emit-local", *more)
    command = [str(tools.uv_executable()), "export", *options, "--project", str(path.parent)]
    with build_folder.private() as folder:
        env = {"TMPDIR": str(folder), "UV_PYTHON_DOWNLOADS": "never"}
        return process.run(command, what=f"reading {path}", env=env).stdout


def _torch_wheels(pylock: str, python: str, arch: str) -> list[Wheel]:
    image, found = markers.values(python, arch), []
    for package in userfiles.parse_toml(pylock, where="what uv exported").get("packages", []):
        address, marker = package.get("index", "").rstrip("/"), package.get("marker")
        if _TORCH_INDEX_SIGN not in address or (marker and not Marker(marker).evaluate(image)):
            continue
        # The real index goes by its tag alone, so that CTK_TORCH_INDEX can name a mirror.
        index = without_credentials(address).removeprefix(f"{torch_builds.DEFAULT_INDEX}/")
        for file in package.get("wheels", []):
            digest = file.get("hashes", {}).get("sha256")
            link = file.get("url", "") + (f"#sha256={digest}" if digest else "")
            found.append(
                torch_builds.suitable(link, index, python=image["python_version"], arch=arch)
            )
    return [wheel for wheel in found if wheel]


def _torch_extra(plan: BuildPlan, path: Path) -> list[str]:
    """Return the option for the extra that suits the target, if each torch build is one."""
    extras: dict[str, str] = {}  # by the tag of their build
    for extra, address in uv_lock.torch_indexes(path):
        if _TORCH_INDEX_SIGN in address:
            extras.setdefault(address.rpartition("/")[2], extra)

    def fitness(tag: str) -> tuple[bool, ...]:
        is_for_gpus = tag.startswith("cu")
        runs = is_for_gpus and gpus.cuda_runs(f"{tag[2:-1]}.{tag[-1]}", plan.request.target)
        return tag == torch_family.tag_for(plan.cuda), runs, is_for_gpus

    return [f"--extra={extras[max(extras, key=fitness)]}"] if extras else []
