"""Turns an import that does not work into a problem: its cause, its cure, and how certain it is."""

from __future__ import annotations

import posixpath
import re
import sys
from functools import cached_property

from packaging.utils import canonicalize_name

from ctk.builds.preflight import effects, failures, left_out
from ctk.builds.preflight.job import Job
from ctk.builds.preflight.outline import ALWAYS
from ctk.builds.preflight.problem import Problem
from ctk.builds.preflight.survey import Survey
from ctk.builds.preflight.trials import Outcome
from ctk.builds.preflight.walk import BRANCH_IMPORT, Import, Walk
from ctk.builds.preflight.workspace import Workspace, join
from ctk.common.errors import CtkError
from ctk.images.requirements import optional, packages
from ctk.images.requirements.model import name_of
from ctk.jobs.command import WORKSPACE

_MAY_ADD_MODULES = {effects.ANYTHING, effects.NEW_MODULES}
_NO_NAME = re.compile(
    r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"
    r"|module '(?P<owner>[\w.]+)' has no attribute '(?P<attribute>\w+)'"
)


class Causes:
    def __init__(self, job: Job, survey: Survey | None, workspace: Workspace, walk: Walk) -> None:
        """Without a survey, no container could start."""
        self._job, self._survey, self._workspace, self._walk = job, survey, workspace, walk

    def of_own_module(self, lack: Import) -> Problem | None:
        """Explain a module that a package of the project does not have."""
        folders, name = lack.looked_in or (), lack.module.rpartition(".")[2]
        start = _imports(lack)
        is_certain = _runs(lack) and not lack.effects & _MAY_ADD_MODULES
        if lack.is_relative_in_script:
            if f"{effects.SETS}__package__" in lack.effects:
                return None
            module = lack.file.removesuffix(".py").replace("/", ".").removeprefix("src.")
            cause = f"{start}, but a script cannot import relative to itself."
            return _unless_excused(lack, cause, is_certain, f"Run it as `python -m {module}`.")
        hidden = left_out.module(self._job, name, folders)
        has_init = [each for each in folders if join(each, "__init__.py") in self._job.files]
        if lack.may_be_a_name and (not hidden or any(self._may_define(f, name) for f in has_init)):
            return None
        if not has_init and (effects.OWN_FOLDERS in lack.effects or lack.module[0] == "."):
            is_certain = False  # a folder without __init__.py may have more parts elsewhere
        if not self._survey:  # the image may have built it, or have a package of the same name
            is_certain &= bool(hidden and hidden.is_folder and has_init)
        elif self._survey.has_own_finder and not hidden:
            is_certain = False
        if hidden:
            cause = f"{start}, but {hidden.cause}."
            return Problem(lack.module, cause, is_certain, hidden.advice)
        place = join(folders[0], name) if folders else lack.module.replace(".", "/")
        return _unless_excused(lack, f"{start}, but the project has no {place}.py.", is_certain)

    def of_absent_module(self, lack: Import) -> Problem | None:
        """Explain a module of which the image has no part."""
        top, start = lack.module.partition(".")[0], _imports(lack)
        path = self._walk.path
        elsewhere = self._workspace.folders_with(top)
        is_certain = bool(self._survey) and _runs(lack) and effects.ANYTHING not in lack.effects
        is_sure_of_names = is_certain and effects.NEW_MODULES not in lack.effects
        has_more_folders = effects.OWN_FOLDERS in lack.effects
        folders = [*path.before, *path.after, *map(posixpath.dirname, path.mapped.values())]
        if hidden := left_out.module(self._job, top, [*folders, *([""] * has_more_folders)]):
            return Problem(top, f"{start}, but {hidden.cause}.", is_sure_of_names, hidden.advice)

        requirement, is_known = packages.providing(lack.module)
        requirement = failures.pin_for(top) or requirement
        if choice := self._choice_with(requirement, top):
            kind = choice[0].removesuffix("s")
            cause = f"{start}, which is in the {kind} '{choice[1]}', and that is not chosen."
            is_certain &= not (elsewhere and not is_sure_of_names)
            return _lacking(lack, cause, is_certain, choice)
        # A package's module of the same name is seldom the one that is meant.
        outside = [f for f in elsewhere if not f or f"{f}/__init__.py" not in self._job.files]
        if outside and not is_known:
            if not self._survey or (self._survey.has_own_finder and not path.mapped):
                return None
            folder = posixpath.join(WORKSPACE, outside[0]).rstrip("/")
            cause = f"{start}, which is in {outside[0] or 'the top folder'}, "
            cause += "and Python does not look there."
            return _unless_excused(lack, cause, is_sure_of_names, f"Pass --env PYTHONPATH={folder}")
        if not is_known and (empty := left_out.empty_submodules(self._job)):
            cause = f"{start}, which the image lacks, and the git submodule {empty[0]} is empty."
            advice = "Run `git submodule update --init --recursive`."
            return _unless_excused(lack, cause, is_sure_of_names, advice)
        if not self._survey:
            listed = self._job.image.packages
            is_lacking = is_known and listed and name_of(requirement) not in listed
            cause = f"{start}, and the image has no package {name_of(requirement)}."
            return _lacking(lack, cause, False, ("pip", requirement)) if is_lacking else None
        if top in sys.stdlib_module_names and not failures.pin_for(top):
            cause = f"{start}, which the image's Python {self._survey.version} does not have."
            advice = "Choose another version with `python` under [image]."
            return _unless_excused(lack, cause, is_certain, advice)

        cause = f"{start}, which the image does not have."
        if not is_known:
            cause += f" That its package is '{requirement}' is a guess: check whose that is."
        is_certain = is_sure_of_names or (is_certain and is_known and not elsewhere)
        return _lacking(lack, cause, is_certain, ("pip", requirement))

    def of_failure(self, lack: Import, outcome: Outcome) -> Problem | None:
        """Explain an import that failed in the probe. Return None if a job may well manage it."""
        assert self._survey
        top, start = lack.module.partition(".")[0], _imports(lack)
        if outcome.error in ("Timeout", "Crash"):
            what = "took too long" if outcome.error == "Timeout" else "ended Python"
            cause = f"importing {lack.module} {what}"
            return Problem(top, cause, is_certain=False, is_unchecked=True)
        if outcome.error == "ModuleNotFoundError" and outcome.name:
            return self._of_missing_module(lack, outcome)
        is_certain = _runs(lack) and effects.ANYTHING not in lack.effects
        text, said = "\n".join(outcome.messages), _first_line(outcome.messages[0])
        if outcome.error == "ImportError" and outcome.is_direct and (found := _NO_NAME.match(said)):
            return self._of_missing_name(lack, outcome, found)
        if failures.needs_a_job(_without_paths(text), has_gpus=self._job.has_gpus):
            return None

        # Only a variable, or a binary that is loaded earlier, can make a library load another one.
        is_certain &= outcome.is_plain or effects.VARIABLES not in lack.effects
        if library := re.search(r"([^\s/'\"]+): cannot open shared object file", text):
            return self._of_missing_library(lack, outcome, library[1], is_certain)
        if clash := failures.clash(text):
            is_certain &= BRANCH_IMPORT not in lack.effects
            is_certain &= outcome.is_plain or not self._job.has_gpus
            holder = self._survey.holder_of(top)
            evidence = re.search(f"(?:{clash['error']})\\S*", text)
            cause = (
                f"{start}, which fails because {clash['cause']} ({evidence and evidence[0][:100]})."
            )
            advice = clash.get("advice", "").format(
                module=lack.module,
                package=holder.removeprefix("the image's ").partition(" ")[0],
                prefix=posixpath.dirname(posixpath.dirname(self._survey.python)),
            )
            addition = ("pip", clash["pip"]) if "pip" in clash else None
            return Problem(clash["cause"] + top, cause, is_certain, advice, addition)
        if found := _NO_NAME.match(said):
            return self._of_missing_name(lack, outcome, found)
        return Problem(top, f"{start}, which fails here with {outcome.error}: {said}", False)

    def _of_missing_module(self, lack: Import, outcome: Outcome) -> Problem | None:
        assert self._survey
        name, start = outcome.name, _imports(lack)
        top = name.partition(".")[0]
        if self._walk.is_own(name):  # the probe has none of the project's code
            return None
        if outcome.is_direct and name == top:
            return self.of_absent_module(lack)
        is_certain = _runs(lack) and outcome.is_plain and not lack.effects & _MAY_ADD_MODULES
        if self._workspace.folders_with(top) and effects.OWN_FOLDERS in lack.effects:
            return None  # the project's folder may come first on the path
        if outcome.is_direct and self._walk.is_own(top):
            parent = name.rpartition(".")[0].replace(".", "/")
            folders = [join(each, parent) for each in self._walk.path.before]
            if hidden := left_out.module(self._job, name.rpartition(".")[2], folders):
                return Problem(name, f"{start}, but {hidden.cause}.", is_certain, hidden.advice)
        if not outcome.is_direct:
            start += f", which imports {name}"
        requirement, is_known = packages.providing(name)
        is_installed = name_of(requirement) in self._job.image.packages
        pin = failures.pin_for(name)
        if name == top or (is_known and not is_installed and not pin):
            guess = "" if is_known or pin else f" That its package is '{requirement}' is a guess."
            cause = f"{start}, which the image does not have.{guess}"
            return Problem(name, cause, is_certain, addition=("pip", pin or requirement))
        cause = f"{start}, which {self._survey.holder_of(top)} does not have."
        return _other_version(name, cause, is_certain)

    def _of_missing_name(
        self, lack: Import, outcome: Outcome, found: re.Match[str]
    ) -> Problem | None:
        assert self._survey
        module, name = found["module"] or found["owner"], found["name"] or found["attribute"]
        top = module.partition(".")[0]
        if self._walk.is_own(module) or (outcome.may_be_defined and self._job.has_gpus):
            return None
        if self._workspace.folders_with(top) and effects.OWN_FOLDERS in lack.effects:
            return None
        changes = {effects.ANYTHING, effects.SETS_ANY, effects.SETS + name}
        changes |= {effects.VARIABLES, BRANCH_IMPORT} if outcome.may_be_defined else set()
        if lack.effects & changes:
            return None
        is_certain = _runs(lack) and outcome.is_plain and effects.NEW_MODULES not in lack.effects
        is_standard = top in sys.stdlib_module_names
        holder = f"Python {self._survey.version}" if is_standard else self._survey.holder_of(top)
        start = _imports(
            lack._replace(module=f"{name} from {module}") if outcome.is_direct else lack
        )
        start += "" if outcome.is_direct else f", which uses {module}.{name}"
        return _other_version(
            f"{module}.{name}", f"{start}, which {holder} does not have.", is_certain
        )

    def _of_missing_library(
        self, lack: Import, outcome: Outcome, library: str, is_certain: bool
    ) -> Problem:
        cause = f"{_imports(lack)}, which needs the library {library}"
        if package := failures.debian_package(library):
            cause += ", and the image does not have it."
            return Problem(library, cause, is_certain, addition=("apt", package))
        is_certain &= BRANCH_IMPORT not in lack.effects
        is_certain &= outcome.is_plain or not self._job.has_gpus
        if holder := outcome.library_is_in:
            is_certain &= not lack.effects & _MAY_ADD_MODULES and not self._job.has_gpus
            advice = f"The package of {holder} has it: import that first."
            return Problem(library, f"{cause}, and does not find it.", is_certain, advice)
        cause += ", and the image does not have it."
        return Problem(library, cause, is_certain, failures.advice_for_library(library))

    def _may_define(self, package: str, name: str) -> bool:
        path = self._job.path_of(join(package, "__init__.py"))
        text = path.read_text(encoding="utf-8", errors="replace")
        text = re.sub(rf"from\s+\.\s+import\s+{name}\b", "", text)
        return bool(re.search(rf"\b({name}|__getattr__|globals|setattr)\b|import \*", text))

    def _choice_with(self, requirement: str, top: str) -> tuple[str, str] | None:
        """Find the smallest extra or group that has this package, among those not chosen."""
        names = {name_of(requirement), canonicalize_name(top)}
        if names & self._job.image.packages.keys():
            return None
        names |= {name.removesuffix("-headless") for name in names}
        offers = [each for each in self._choices if names & each.packages]
        best = min(offers, key=lambda each: len(each.packages), default=None)
        return (best.key, best.name) if best else None

    @cached_property
    def _choices(self) -> list[optional.Choice]:
        try:
            found = optional.choices(self._job.experiment.project_root)
        except CtkError:  # an image from elsewhere does not need these files to be right
            found = []
        # Only the package's metadata in the image knows the extras of a setup.py.
        extras: dict[str, set[str]] = {}
        for each in self._survey.distributions.values() if self._survey else ():
            for package, extra in each.get("extras", ()):
                extras.setdefault(extra, set()).add(canonicalize_name(package))
        return found + [optional.Choice("extras", n, frozenset(p)) for n, p in extras.items()]


def _runs(lack: Import) -> bool:
    return lack.when == ALWAYS and not lack.is_optional


def _imports(lack: Import) -> str:
    if not lack.file:
        return f"The command needs the module {lack.module}"
    return f"{lack.file}, line {lack.line}, imports {lack.module}"


def _unless_excused(lack: Import, cause: str, is_certain: bool, advice: str = "") -> Problem | None:
    """Say nothing where the code has probably seen to it, or may never get there."""
    if not _runs(lack) or effects.ANYTHING in lack.effects:
        return None
    return Problem(lack.module, cause, is_certain, advice)


def _lacking(lack: Import, cause: str, is_certain: bool, addition: tuple[str, str]) -> Problem:
    top = lack.module.partition(".")[0]
    return Problem(top, cause, is_certain, addition=addition, is_in_branch=lack.when != ALWAYS)


def _other_version(name: str, cause: str, is_certain: bool) -> Problem:
    if pin := failures.pin_for(name):
        return Problem(name, cause, is_certain, addition=("pip", pin))
    return Problem(name, cause, is_certain, "Pin the version that the code was written for.")


def _first_line(message: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", message.partition("\n")[0])[:200]  # without its colours


def _without_paths(message: str) -> str:
    """A folder's name, such as gpu/, says nothing about the error."""
    return re.sub(r"/\S*/", "", message)
