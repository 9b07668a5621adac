"""Examines each program that a job starts: is it there, and do its imports work?"""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

from ctk.builds.preflight import container, effects, left_out, outline, survey, workspace
from ctk.builds.preflight.cache import Cache
from ctk.builds.preflight.causes import Causes
from ctk.builds.preflight.job import SEARCH_VARIABLE, Job
from ctk.builds.preflight.problem import Problem
from ctk.builds.preflight.sources import Sources
from ctk.builds.preflight.starts import CODE, FILE, MODULE, PROGRAM, Start
from ctk.builds.preflight.survey import Survey
from ctk.builds.preflight.trials import Step, Trials
from ctk.builds.preflight.walk import BRANCH_IMPORT, Import, SearchPath, Walk
from ctk.builds.preflight.workspace import Workspace
from ctk.jobs.command import WORKSPACE

_GIVEN_TO_JOBS = ("scontrol", "uv")  # see jobs/lib/programs.sh
# A job sees these folders as the probe does. It may find more in any other, such as /data or home.
_IMAGE_FOLDER = re.compile(r"/(usr|opt|bin|sbin|lib|lib64|etc|\.singularity\.d)(/.*)?")
# Other entrypoints may act on the workspace, for example by installing its requirements.
_PLAIN_ENTRYPOINT = re.compile(r".*\b(nvidia_entrypoint\.sh|_entrypoint\.sh|tini|dumb-init)")
_PLAIN_SEARCH_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def problems(job: Job, starts: Sequence[Start], sources: Sources, cache: Cache) -> list[Problem]:
    found: dict[tuple[str, bool], Problem] = {}
    programs = sorted({"uv", *(start.program for start in starts)})
    for start in starts:
        for problem in _Examination(job, start, programs, sources, cache).problems():
            problem = problem._replace(is_certain=problem.is_certain and start.is_certain)
            key = (problem.subject, problem.is_unchecked)
            if key not in found or _weight(problem) > _weight(found[key]):
                found[key] = problem
    unread = [_unchecked(f"ctk could not read {name}") for name in sources.unreadable[:1]]
    return [*found.values(), *unread]


def _weight(problem: Problem) -> tuple[bool, bool]:
    return problem.is_certain, not problem.is_in_branch


def _unchecked(reason: str, *, may_pass: bool = False) -> Problem:
    return Problem(reason, reason, is_certain=False, is_unchecked=True, may_pass=may_pass)


class _Examination:
    def __init__(
        self, job: Job, start: Start, programs: Sequence[str], sources: Sources, cache: Cache
    ) -> None:
        self._job, self._start, self._sources, self._cache = job, start, sources, cache
        self._survey: Survey | None = None
        self._obstacle, self._has_failed = container.obstacle(job), False
        if not self._obstacle:
            try:
                self._survey = survey.take(job, start.python, programs, cache)
            except container.CannotRun as reason:
                self._obstacle, self._has_failed = str(reason), True

    @cached_property
    def _workspace(self) -> Workspace:
        built = self._survey.built if self._survey else ()
        return Workspace(self._job, built, self._sources.looked_for)

    def problems(self) -> Iterator[Problem]:
        start, found = self._start, self._survey
        if self._obstacle and (self._has_failed or start.kind != PROGRAM):
            yield _unchecked(self._obstacle, may_pass=self._has_failed)
        if found and found.folder != WORKSPACE:
            if start.kind != PROGRAM:
                yield _unchecked(f"the image's entrypoint moves to {found.folder}")
            return
        if found and start.uses_uv and "uv" in found.programs:
            return  # uv makes an environment of its own in the job
        if problem := self._missing_program():
            yield problem
            return
        is_own_script = bool(found and found.module_of_script(start.target))
        if start.kind == PROGRAM and not is_own_script:
            return
        if found and not found.python:
            return
        if found and not found.version:
            yield _unchecked(f"{found.python} did not answer, perhaps as it is older than 3.7")
            return
        yield from self._import_problems()

    def _missing_program(self) -> Problem | None:
        program, found = self._start.program, self._survey
        is_certain = (
            not self._surroundings_may_differ and effects.ANYTHING not in self._start.effects
        )
        if "/" in program and (name := workspace.inside(program, self._job.workdir)) is not None:
            return self._missing_file(name, is_certain)
        if not found or program in (*found.programs, *_GIVEN_TO_JOBS):
            return None
        if self._job.has_gpus and posixpath.basename(program).startswith("nvidia-"):
            return None  # Apptainer's --nv brings the driver's programs
        if self._start.uses_uv and program.endswith(".py"):
            return None
        if program == "python" and found.python:  # a job's own command falls back on python3
            return None
        places = [program] if "/" in program else found.path.split(":")
        if not all(map(self._is_only_the_images, places)):
            return None
        cause = f"The image has no program '{program}'."
        if workspace.join(self._job.workdir, program) in self._job.files:
            return Problem(program, cause, is_certain, f"For the project's file, write ./{program}")
        advice = "Add its package to `pip` or `apt` under [image], or choose another --image."
        return Problem(program, cause, is_certain, advice)

    def _missing_file(self, name: str, is_certain: bool) -> Problem | None:
        files = self._workspace
        if name in self._job.files or files.has_folder(name) or not name:
            return None
        if files.is_bound(name) or files.is_behind_link(name):
            return None
        if hidden := left_out.file(self._job, name):
            cause = f"The command starts {name}, but {hidden.cause}."
            return Problem(name, cause, is_certain, hidden.advice)
        cause = f"The command starts {name}, which is not among the project's files."
        return Problem(name, cause, is_certain) if is_certain else None

    def _import_problems(self) -> Iterator[Problem]:
        job, start, found = self._job, self._start, self._survey
        before = self._effects_before()
        if start.kind == FILE:
            name = workspace.inside(start.target, job.workdir)
            if name is None:
                return
            if problem := self._missing_file(name, effects.ANYTHING not in before):
                yield problem
            if name not in job.files or not name.endswith(".py"):
                return
            first: list[str] = [posixpath.dirname(self._behind_link(name))]
        else:
            first = [] if start.kind == PROGRAM else [job.workdir]

        walk = Walk(self._workspace, self._search_path(first), self._sources, before)
        if start.kind == FILE:
            walk.run_script(self._behind_link(name or ""))
        elif start.kind == CODE:
            walk.run_script("The command", outline.of(os.fsencode(start.target)))
        elif start.kind == MODULE:
            walk.run_module(start.target, as_script=True)
        elif found:
            walk.run_module(found.module_of_script(start.target) or "", as_script=False)

        for module in self._workspace.covered_modules:
            cause = f"The code imports {module}, but a dataset takes the place of its folder."
            advice = (
                "Mount only the files or folders beside the code, each with a --data of its own."
            )
            yield Problem(module, cause, True, advice)

        causes = Causes(job, found, self._workspace, walk)
        tried = [each for each in walk.imports if self._is_tried(each)]
        explained = [*self._failures(tried, causes)] if tried else []
        seen = set()
        for lack in walk.imports:
            key = (lack.module, lack.looked_in, lack.when)
            if lack.is_optional or self._is_tried(lack) or key in seen:
                continue
            seen.add(key)
            top = lack.module.partition(".")[0]
            if lack.looked_in is not None:
                explained.append(causes.of_own_module(lack))
            elif not any(top in names for names in (walk.path.names, walk.path.first_names)):
                is_of_another_system = top in sys.stdlib_module_names
                explained.append(None if is_of_another_system else causes.of_absent_module(lack))
        yield from filter(None, explained)

    def _is_tried(self, lack: Import) -> bool:
        """Optional imports are tried too, since they may load a binary that others then use."""
        is_for_image = lack.looked_in is None and lack.module != "__future__"
        return bool(self._survey) and is_for_image and lack.when == outline.ALWAYS

    def _failures(self, imports: Sequence[Import], causes: Causes) -> Iterator[Problem | None]:
        assert self._survey
        start = self._start
        steps = [Step(each.module, each.names, only_find=not each.file) for each in imports]
        distinct = list(dict.fromkeys(steps))
        trials = Trials(self._job, self._survey, start.python, start.target, self._cache)
        try:
            outcomes = dict(zip(distinct, trials.outcomes(distinct), strict=True))
        except container.CannotRun as reason:
            yield _unchecked(str(reason), may_pass=True)
            return
        not_done: set[str] = set()  # the effects of imports that a job may manage
        has_timed_out = False
        for lack, step in zip(imports, steps, strict=True):
            outcome = outcomes[step]
            if not outcome.error or (has_timed_out and outcome.error == "Timeout"):
                continue
            has_timed_out |= outcome.error == "Timeout"
            lack = lack._replace(effects=lack.effects | not_done)
            problem = causes.of_failure(lack, outcome)
            if not outcome.is_direct and not (problem and problem.is_certain):
                not_done |= {effects.NEW_MODULES, BRANCH_IMPORT}
            yield None if lack.is_optional else problem

    def _behind_link(self, name: str) -> str:
        """Python looks for modules beside the script's real file."""
        root = self._job.experiment.project_root
        real = os.path.relpath(os.path.realpath(self._job.path_of(name)), root)
        return real if real in self._job.files else name

    def _search_path(self, first: Sequence[str]) -> SearchPath:
        found = self._survey
        given = found.python_path if found else self._job.variables.get("PYTHONPATH", "")
        entries = (workspace.inside(each, self._job.workdir) for each in given.split(":") if given)
        before = [*first, *(each for each in entries if each is not None)]
        if not found:
            return SearchPath(before, ["", "src"], frozenset(), sys.stdlib_module_names, {})
        return SearchPath(
            before=before,
            after=[workspace.inside(each) or "" for each in found.own_folders],
            first_names=frozenset(found.first_names),
            names=frozenset(found.names),
            mapped={name: workspace.inside(each) or "" for name, each in found.own_modules.items()},
        )

    def _effects_before(self) -> set[str]:
        job, found = self._job, self._survey
        before = set(self._start.effects)
        if job.hidden_variables:
            before.add(effects.VARIABLES)
        if self._surroundings_may_differ or self._workspace.folders_with("sitecustomize"):
            before.add(effects.ANYTHING)
        if found:
            modules = filter(None, found.python_path.split(":"))
            places = [each for each in modules if not self._is_own_folder(each)]
            places += [*filter(None, re.split(r"[: ]", found.library_path)), *found.absent_folders]
            # The launcher may belong to another Python, and an earlier folder may have one.
            launcher = found.programs.get(self._start.program, found.python)
            is_launched = self._start.program not in (self._start.python, "mpirun", "mpiexec")
            if is_launched and posixpath.dirname(launcher) != posixpath.dirname(found.python):
                before.add(effects.ANYTHING)
            if "/" not in self._start.python:
                folders = found.path.split(":")
                own = posixpath.dirname(found.python)
                places += folders[: folders.index(own)] if own in folders else []
            if not all(map(self._is_only_the_images, places)):
                before.add(effects.ANYTHING)
        return before

    def _is_own_folder(self, entry: str) -> bool:
        name = workspace.inside(entry, self._job.workdir)
        return name is not None and name not in self._job.files  # a zip file, or a link

    @cached_property
    def _surroundings_may_differ(self) -> bool:
        """Say whether the job may have programs and modules that the probe cannot see."""
        job = self._job
        unusual = [name for name in job.variables if name not in _PLAIN_SEARCH_VARIABLES]
        if any(map(SEARCH_VARIABLE.fullmatch, (*unusual, *job.hidden_variables))):
            return True
        if job.image.wrapper and not _PLAIN_ENTRYPOINT.fullmatch(job.image.wrapper[0]):
            return True
        prefix = posixpath.dirname(posixpath.dirname(self._survey.python if self._survey else ""))
        return any(
            _IMAGE_FOLDER.fullmatch(bind) or (prefix and f"{bind}/".startswith(f"{prefix}/"))
            for bind in job.binds
        )

    def _is_only_the_images(self, place: str) -> bool:
        return bool(_IMAGE_FOLDER.fullmatch(posixpath.normpath(place)))
