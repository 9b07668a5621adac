"""The check as `ctk run` makes it: examine the job, and refuse it or warn."""

from __future__ import annotations

from collections.abc import Sequence

from ctk.builds.preflight import data_files, starts
from ctk.builds.preflight.cache import Cache
from ctk.builds.preflight.job import Job
from ctk.builds.preflight.problem import Problem
from ctk.builds.preflight.sources import Sources
from ctk.builds.preflight.verdict import Verdict
from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.jobs.placement import Placement

_MOST_NAMED = 6


def check(placement: Placement, image: Image) -> None:
    """Refuse a job that is certain to fail as it starts, and warn once of one that may."""
    job = Job.of(placement, image)
    cache = Cache(job.experiment.project_root)
    found = starts.of(job)
    verdict = Verdict(job, found, cache)
    unchecked = verdict.if_it_holds()
    if unchecked is None:
        sources = Sources(job, cache)
        problems = _examine(job, found, sources, cache)
        _refuse_or_warn([each for each in problems if not each.is_unchecked], job, cache)
        unchecked = [each.cause for each in problems if each.is_unchecked]
        if not any(each.may_pass for each in problems):
            verdict.save(sources, unchecked)
    if unchecked:
        messages.say(f"Not all imports were checked, because {unchecked[0]}.")
    data_files.warn(job, cache)


def _examine(
    job: Job, found: Sequence[starts.Start], sources: Sources, cache: Cache
) -> list[Problem]:
    from ctk.builds.preflight import examination  # here, to keep `ctk run` quick to start

    problems = examination.problems(job, found, sources, cache)
    sources.save()
    return problems


def _refuse_or_warn(problems: Sequence[Problem], job: Job, cache: Cache) -> None:
    warned = cache.load("warned") or []
    is_refused = any(each.is_certain for each in problems)
    new = [each for each in problems if is_refused or each.subject not in warned]
    if not new:
        return
    from ctk.builds.preflight import advice

    at_start = [each for each in new if not each.is_in_branch]
    listing, next_step = advice.describe(at_start), advice.next_step(at_start, job)
    if is_refused:
        overrule = "To submit it as it is, pass --force."
        raise CtkError(
            f"the job would fail as it starts:{listing}", f"{next_step}\n{overrule}".strip()
        )
    if at_start:
        messages.warn(f"the job may fail as it starts:{listing}\n{next_step}".strip())
    if later := [each.subject for each in new if each.is_in_branch]:
        messages.warn(
            f"the image lacks {messages.first_of(later, _MOST_NAMED)}, which the code imports only "
            "in a function or a branch. The job fails if it gets there."
        )
    cache.save([*warned, *(each.subject for each in new)], "warned")
