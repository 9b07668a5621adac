"""Tries a script's imports in the image, and repeats none whose outcome cannot have changed.

Importing a framework takes seconds. So imports that have passed are not tried again when the image
has only gained packages that they never looked for, and a new import that loads no binary is tried
alone.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ctk.builds.preflight import container
from ctk.builds.preflight.cache import Cache, fingerprint
from ctk.builds.preflight.job import Job
from ctk.builds.preflight.survey import Survey
from ctk.common import messages
from ctk.images import store

_SECONDS_EACH = 90
_PACKAGE_KEYS = ("pip", "requirements", "extras", "groups")
_SYSTEM_LAYERS = ("layers/base-", "layers/apt-", "layers/run-")


class Step(NamedTuple):
    module: str
    names: tuple[str, ...] = ()
    only_find: bool = False

    @property
    def key(self) -> str:
        return " ".join((self.module, *self.names, "-m" if self.only_find else ""))


class Outcome(NamedTuple):
    """See `_explain` in scripts/probe.py."""

    error: str = ""  # the exception's class, "Timeout" or "Crash"
    messages: Sequence[str] = ("",)  # the exception's, and those of its causes
    name: str = ""  # of the module, for an ImportError
    is_direct: bool = False  # whether the statement itself failed, and not a library's
    is_plain: bool = False
    may_be_defined: bool = False
    library_is_in: str = ""
    libraries: Sequence[str] = ()  # the binaries that it loaded
    asked: Sequence[str] = ()  # the modules and packages that it looked for


class Trials:
    """The imports of one script. `label` tells it from the project's other scripts."""

    def __init__(self, job: Job, survey: Survey, python: str, label: str, cache: Cache) -> None:
        self._job, self._survey, self._python, self._cache = job, survey, python, cache
        self._key = (job.variables, python, label)

    def outcomes(self, steps: Sequence[Step]) -> list[Outcome]:
        earlier = self._cache.load("imports", *self._key)
        found = self._building_on(earlier, steps) if earlier else None
        if found is None:
            with messages.step("Trying the script's imports in the image"):
                found = self._try(steps, only_python=False)
        record = {
            "image": self._job.image.digest,
            "system": self._system(),
            "packages": {n: each["checksum"] for n, each in self._survey.distributions.items()},
            "names": self._survey.names,
            "outcomes": {step.key: each for step, each in zip(steps, found, strict=True)},
        }
        if not earlier or record["image"] != earlier["image"] or not _is_same(earlier, steps):
            self._cache.save(record, "imports", *self._key)
        return found

    def _building_on(self, earlier: dict[str, Any], steps: Sequence[Step]) -> list[Outcome] | None:
        """Return the outcomes, if the earlier ones still hold and the new steps can do without."""
        known = {key: Outcome(*values) for key, values in earlier["outcomes"].items()}
        is_same_image = earlier["image"] == self._job.image.digest
        if is_same_image and _is_same(earlier, steps):
            return list(known.values())
        added = set() if is_same_image else self._added_names(earlier)
        if added is None:
            return None
        passed = {key: each for key, each in known.items() if not _is_absent(each)}
        asked = {name for each in passed.values() for name in each.asked}
        if added & asked or any(each.error for each in passed.values()):
            return None
        # Which binary is loaded first decides whether others clash, so their order must hold.
        loaders = [step.key for step in steps if step.key in passed and passed[step.key].libraries]
        if loaders != [key for key, each in passed.items() if each.libraries]:
            return None

        rest = [step for step in steps if step.key not in passed]
        if any(s.key not in known or added.intersection(known[s.key].asked) for s in rest):
            loaded = {library for each in passed.values() for library in each.libraries}
            for step, outcome in zip(rest, self._try(rest, only_python=True), strict=True):
                # A new failure counts only in the script's order: an earlier import may cure it.
                is_as_before = step.key in known and _is_absent(outcome)
                if (outcome.error and not is_as_before) or not loaded.issuperset(outcome.libraries):
                    return None
                known[step.key] = outcome._replace(libraries=())
        outcomes = [known[step.key] for step in steps]
        # What a removed import looked for stays on record, since the others did not have to.
        for position, outcome in enumerate(outcomes):
            if not outcome.error:
                outcomes[position] = outcome._replace(asked=sorted(asked.union(outcome.asked)))
                break
        return outcomes

    def _added_names(self, earlier: dict[str, Any]) -> set[str] | None:
        """Name the packages and modules that the image has gained, unless more has changed."""
        now = self._survey.distributions
        if earlier["system"] != self._system() or any(
            now.get(name, {}).get("checksum") != checksum
            for name, checksum in earlier["packages"].items()
        ):
            return None
        new = {name: each for name, each in now.items() if name not in earlier["packages"]}
        modules = {module for each in new.values() for module in each["modules"]}
        if any(each["has_plugins"] for each in new.values()) or modules & set(earlier["names"]):
            return None
        names = modules | (set(self._survey.names) - set(earlier["names"]))
        return {name.lower() for name in (*names, *(name.partition("-")[0] for name in new))}

    def _system(self) -> str:
        """Identify all of the image but its Python packages. Only a recipe's can be told apart."""
        image = self._job.image
        if image.recipe is None:
            return image.digest
        entry = store.entry_of(image.digest)
        layers = (
            [name for name in entry.made_from if name.startswith(_SYSTEM_LAYERS)] if entry else []
        )
        recipe = {key: value for key, value in image.recipe.items() if key not in _PACKAGE_KEYS}
        return fingerprint(self._survey.system, sorted(layers), recipe)

    def _try(self, steps: Sequence[Step], *, only_python: bool) -> list[Outcome]:
        """With `only_python`, the probe gives up at the first compiled module of a package."""
        request = {
            "steps": steps,
            "only_python": only_python,
            "seconds": container.SECONDS_FOR_IMPORTS,
            "seconds_each": _SECONDS_EACH,
        }
        with container.attempt(self._job, self._cache):
            reply = container.run(self._job, self._python, [], request)
            if "answer" not in reply:
                raise container.CannotRun("the image's Python ended without an answer")
        return [Outcome(**each) for each in json.loads(reply["answer"][0])]


def _is_same(earlier: dict[str, Any], steps: Sequence[Step]) -> bool:
    return list(earlier["outcomes"]) == [step.key for step in steps]


def _is_absent(outcome: Outcome) -> bool:
    """Say whether the image has no such package at all, so that nothing was run."""
    return outcome.error == "ModuleNotFoundError" and outcome.is_direct and "." not in outcome.name
