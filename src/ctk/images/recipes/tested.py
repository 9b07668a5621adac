"""Remembers on which layers the built-in tests passed, since importing a framework is slow."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ctk.common import paths, stored
from ctk.images import digests
from ctk.images.recipes import torch_family
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.plan import BuildPlan


class PassedOn(stored.Record):
    keys: list[str]


class TestCache:
    """Says which tests one build still has to run."""

    def __init__(self, plan: BuildPlan, layers: Sequence[Layer]) -> None:
        self._plan, self._keys = plan, sorted(layer.key for layer in layers)
        # One of these layers can break what passed, by merely being added.
        labels = ("base", "apt", "run", *torch_family.MEMBERS)
        system = [key for key in self._keys if key.rpartition("-")[0] in labels]
        setting = [plan.built_in_tests, plan.env, plan.files, plan.activate, system]
        project = str(plan.request.project.root)
        self._path = paths.cache_dir() / "tested" / digests.of_data(project, setting)[:32]

    def still_to_run(self) -> list[str]:
        """List the recipe's own tests, and the built-in ones unless packages were only added."""
        with suppress(FileNotFoundError, stored.Unreadable):
            if set(stored.load(PassedOn, self._path).keys) <= set(self._keys):
                return self._plan.own_tests
        return self._plan.tests

    def record_pass(self) -> None:
        if self.still_to_run() != self._plan.own_tests:
            stored.save(self._path, PassedOn(keys=self._keys))
