"""Works out where a link among the results should lead on this machine."""

from __future__ import annotations

import posixpath
import re

from ctk.jobs.folder import RunFolder
from ctk.runs.results.listing import Link, task_of

_IN_CONTAINER = re.compile(r"/(outputs|workspace)(/|$)")
_RESULT = re.compile(rf"({RunFolder.TASKS}/[^/]+/)?(log\.txt|outputs|workspace)(/|$)")
_HOLDS_RESULTS = re.compile(rf"\.|{RunFolder.TASKS}(/[^/]+)?")


def local_target(name: str, link: Link, run: RunFolder) -> str | None:
    """Return the target for the link's copy, or None if it leads out of the results."""
    place = _place_in_run(name, link, run)
    if place is None or not _is_result(place):
        return None
    parent = posixpath.dirname(name)
    if posixpath.normpath(posixpath.join(parent, link.target)) == place:
        return link.target
    return posixpath.relpath(f"/{place}", f"/{parent}")


def leads_to_other_file_of_run(name: str, link: Link, run: RunFolder) -> bool:
    """Say whether the target is no result, and yet would be deleted with the run's folder."""
    place = _place_in_run(name, link, run)
    return link.target_exists and place is not None and not _is_result(place)


def _place_in_run(name: str, link: Link, run: RunFolder) -> str | None:
    if _IN_CONTAINER.match(link.target):
        path = f"{run.path}/{task_of(name)}{link.target}"
    else:
        path = posixpath.join(run.path, posixpath.dirname(name), link.target)
    # The path may begin with another name for ctk's folder, such as ~/scratch/ctk.
    _, found, place = f"{posixpath.normpath(path)}/".partition(
        f"/{run.path.parent.name}/{run.run_id}/"
    )
    return posixpath.normpath(place) if found else None


def _is_result(place: str) -> bool:
    return bool(_RESULT.match(place) or _HOLDS_RESULTS.fullmatch(place))
