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
        extras, groups = uv_lock.chosen(plan.requirements, path)
        if uses_torch_index and "\nconflicts = " in text:
            extras += _torch_extra(plan, path, extras)
        chosen = [*(f"--extra={it}" for it in extras), *(f"--group={it}" for it in groups)]
        chosen += [] if "dev" in groups else ["--no-dev"]
        exported = _applying(_export(path, *chosen), python, plan.request.target.arch)
        pip_lines.read_text(locked.requirements, exported, path)
        if uses_torch_index:
            pylock = _export(path, *chosen, "--format=pylock.toml")
            locked.wheels += _torch_wheels(pylock, python, plan.request.target.arch)
    return locked


def _export(path: Path, *more: str) -> str:
    options = ("--frozen", "--offline", "--no-cache", "--no-emit-local")
    command = [str(tools.uv_executable()), "export", *options, *more, "--project", str(path.parent)]
    with build_folder.private() as folder:
        env = {"TMPDIR": str(folder), "UV_PYTHON_DOWNLOADS": "never"}
        return process.run(command, what=f"reading {path}", env=env).stdout


def _applying(exported: str, python: str, arch: str) -> str:
    """Take the hashes off the pins for other machines. They would bind this one's version too."""
    entries = []
    for entry in exported.replace("\\\n", "").splitlines():
        line = entry.partition("--hash")[0].strip()
        entries.append(entry if markers.applying([line], python, arch) else line)
    return "\n".join(entries)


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


def _torch_extra(plan: BuildPlan, path: Path, chosen: list[str]) -> list[str]:
    """Return the extra that suits the target, if each torch build is one and none is chosen."""
    extras: dict[str, str] = {}  # by the tag of their build
    for extra, address in uv_lock.torch_indexes(path):
        if extra in chosen:
            return []
        if _TORCH_INDEX_SIGN in address:
            extras.setdefault(address.rpartition("/")[2], extra)

    def fitness(tag: str) -> tuple[bool, ...]:
        is_for_gpus = tag.startswith("cu")
        runs = is_for_gpus and gpus.cuda_runs(f"{tag[2:-1]}.{tag[-1]}", plan.request.target)
        return tag == torch_family.tag_for(plan.cuda), runs, is_for_gpus

    return [extras[max(extras, key=fitness)]] if extras else []
