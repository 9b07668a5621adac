"""Remembers that a command has passed, so that most edits need no new walk through its imports."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence

import xxhash

from ctk.builds.preflight import container, workspace
from ctk.builds.preflight.cache import Cache, fingerprint
from ctk.builds.preflight.job import Job
from ctk.builds.preflight.sources import Sources
from ctk.builds.preflight.starts import Start

_MODULE_ENDINGS = (".py", ".so")


class Verdict:
    def __init__(self, job: Job, starts: Sequence[Start], cache: Cache) -> None:
        self._job, self._starts, self._cache = job, starts, cache
        self._modules = [name for name in job.files if name.endswith(_MODULE_ENDINGS)]
        self._listing = xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(self._modules)))
        started = [
            workspace.inside(name, job.workdir) in job.files
            for start in starts
            for name in (start.program, start.target)
        ]
        setting = (job.variables, job.hidden_variables, job.has_gpus, job.workdir)
        self._inputs = fingerprint(
            job.image.digest, setting, job.binds, job.covered, started, container.obstacle(job)
        )

    def if_it_holds(self) -> list[str] | None:
        """Return what could not be checked then, or None if the job has to be examined."""
        saved = self._cache.load("verdict", self._starts)
        if not saved or saved["inputs"] != self._inputs:
            return None
        sources = Sources(self._job, self._cache)
        sources.looked_for.update(saved["looked_for"])
        has_same_modules = saved["listing"] == self._listing
        if not (has_same_modules or self._finds_the_same(saved["listing"], sources)):
            return None
        if not sources.are_unchanged(saved["files"]):
            return None
        unchecked: list[str] = saved["unchecked"]
        if not has_same_modules or sources.used != saved["files"]:
            self.save(sources, unchecked, has_same_modules=has_same_modules)
        return unchecked

    def save(
        self, sources: Sources, unchecked: list[str], *, has_same_modules: bool = False
    ) -> None:
        if not has_same_modules:  # a file of its own, since it is long and seldom needed
            self._cache.save([self._listing, self._modules], "modules")
        verdict = {
            "inputs": self._inputs,
            "listing": self._listing,
            "looked_for": sorted(sources.looked_for),
            "files": sources.used,
            "unchecked": unchecked,
        }
        self._cache.save(verdict, "verdict", self._starts)

    def _finds_the_same(self, listing: str, sources: Sources) -> bool:
        """Say whether no import has looked for a module that has come or gone since."""
        saved_listing, modules = self._cache.load("modules") or (None, [])
        changed = set(modules).symmetric_difference(self._modules)
        names = (posixpath.basename(each.removesuffix("/__init__.py")) for each in changed)
        return saved_listing == listing and sources.looked_for.isdisjoint(
            name.partition(".")[0] for name in names
        )
