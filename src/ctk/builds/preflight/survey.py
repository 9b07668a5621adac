"""What one Python of an image can import, as the probe has found it without importing anything."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctk.builds.preflight import container
from ctk.builds.preflight.cache import Cache
from ctk.builds.preflight.job import Job
from ctk.images.recipes.python.built_modules import BUILT
from ctk.jobs.command import WORKSPACE


@dataclass(frozen=True)
class Survey:
    folder: str  # where a command starts, after the image's entrypoint
    path: str
    programs: dict[str, str]  # the places of those that were asked for and found
    python: str = ""  # its place, if the image has it
    version: str = ""  # empty if that Python did not answer
    first_names: list[str] = field(default_factory=list)  # modules that nothing can hide
    names: list[str] = field(default_factory=list)
    python_path: str = ""
    library_path: str = ""
    absent_folders: list[str] = field(default_factory=list)  # that .pth files name
    own_folders: list[str] = field(default_factory=list)  # of the workspace, after the image's
    own_modules: dict[str, str] = field(default_factory=dict)  # that an editable finder maps
    has_own_finder: bool = False  # one that may supply more than those
    built: list[str] = field(default_factory=list)  # as paths of the workspace
    distributions: dict[str, dict[str, Any]] = field(default_factory=dict)  # by metadata folder
    system: int = 0  # a checksum of all but the Python packages

    def holder_of(self, module: str) -> str:
        """Name the package that has a module, with its version."""
        top = module.partition(".")[0]
        holders = [name for name, each in self.distributions.items() if top in each["modules"]]
        if len(holders) != 1:
            return f"the image's {top}" if holders or self.distributions else top
        return holders[0].rpartition(".")[0].replace("-", " ")

    def module_of_script(self, program: str) -> str | None:
        """Name the module behind a console script of the project's own package."""
        scripts = (each.get("scripts", {}) for each in self.distributions.values())
        return next((each[program] for each in scripts if program in each), None)


def take(job: Job, python: str, programs: Sequence[str], cache: Cache) -> Survey:
    key = (job.image.digest, job.variables, python, programs)
    found = cache.load("survey", *key)
    if found is None:
        with container.attempt(job, cache):
            reply = container.run(job, python, programs, {"workspace": WORKSPACE, "built": BUILT})
        found = {key: reply.get(key, [""])[0] for key in ("folder", "path", "python")}
        found["programs"] = {
            program: line.removeprefix(f"{program} ")
            for line in reply.get("program", [])
            for program in programs
            if line.startswith(f"{program} ")
        }
        found |= json.loads(reply.get("answer", ["{}"])[0])
        cache.save(found, "survey", *key)
    return Survey(**found)
