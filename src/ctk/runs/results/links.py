"""Works out where a link among the results should lead on this machine."""

from __future__ import annotations

import posixpath
import re

from ctk.jobs.folder import RunFolder
from ctk.runs.results.listing import Link, task_of

_IN_CONTAINER = re.compile(r"/(outputs|workspace)(/|$)")
_SHARED_IN_CONTAINER = re.compile(r"/(\.ctk-)?shared(?=/|$)")
_RESULT = re.compile(rf"(shared|({RunFolder.TASKS}/[^/]+/)?(log\.txt|outputs|workspace))(/|$)")
_HOLDS_RESULTS = re.compile(rf"\.|{RunFolder.TASKS}(/[^/]+)?")


def local_target(name: str, link: Link, run: RunFolder) -> str | None:
    """Return the target for the link's copy, or None if it leads out of the results."""
    place = place_in_run(name, link, run)
    if place is None or not _is_result(place):
        return None
    parent = posixpath.dirname(name)
    if posixpath.normpath(posixpath.join(parent, link.target)) == place:
        return link.target
    return posixpath.relpath(f"/{place}", f"/{parent}")


def leads_to_other_file_of_run(name: str, link: Link, run: RunFolder) -> bool:
    """Say whether the target is no result, and yet would be deleted with the run's folder."""
    place = place_in_run(name, link, run)
    return link.target_exists and place is not None and not _is_result(place)


def place_in_run(name: str, link: Link, run: RunFolder) -> str | None:
    """Return the target's path from the run's folder, or None if it is outside."""
    if _IN_CONTAINER.match(link.target):
        path = f"{run.path}/{task_of(name)}{link.target}"
    # A target that exists outside the container is in the site's own /shared.
    elif (shared := _SHARED_IN_CONTAINER.match(link.target)) and not link.target_exists:
        path = f"{run.path}/shared{link.target[shared.end() :]}"
    else:
        path = posixpath.join(run.path, posixpath.dirname(name), link.target)
    # The path may begin with another name for ctk's folder, such as ~/scratch/ctk.
    _, found, place = f"{posixpath.normpath(path)}/".partition(
        f"/{run.path.parent.name}/{run.run_id}/"
    )
    return posixpath.normpath(place) if found else None


def _is_result(place: str) -> bool:
    return bool(_RESULT.match(place) or _HOLDS_RESULTS.fullmatch(place))
