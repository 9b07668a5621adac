"""The folder that TensorBoard reads: a link to each event file, under the name of its run."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from ctk.runs.model import Run
from ctk.runs.results.listing import task_of, within_task

_LONGEST_NAME_BYTES = 240  # of 255, which leaves room for a link's number


class _Link(NamedTuple):
    path: Path
    target: Path


class RunView:
    """TensorBoard names each curve by the path of its folder."""

    def __init__(self, logdir: Path, run: Run) -> None:
        self._folder = logdir / _as_name(f"{_as_name(run.name, 100)}-{run.id}@{run.cluster}")
        self._parameters = {str(task.index): task.parameters for task in run.tasks}
        self._links: dict[str, _Link] = {}  # by the name in the run's folder
        self._numbers = itertools.count()

    @property
    def is_empty(self) -> bool:
        return not self._links

    def show(self, name: str, file: Path) -> None:
        """TensorBoard keeps a file open, so a link to another file gets another name."""
        if name in self._links and self._links[name].target == file:
            return
        self.hide(name)
        path = Path(f"{self._place_of(name)}.{next(self._numbers)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(file)
        self._links[name] = _Link(path, file)

    def hide(self, name: str) -> None:
        if link := self._links.pop(name, None):
            link.path.unlink(missing_ok=True)

    def _place_of(self, name: str) -> Path:
        parts = within_task(name).removeprefix("outputs/").split("/")
        if index := task_of(name).rpartition("/")[2]:
            pairs = (f"{key}={value}" for key, value in self._parameters.get(index, {}).items())
            parts.insert(0, " ".join([index, *pairs]))
        return self._folder.joinpath(*map(_as_name, parts))


def _as_name(text: str, max_bytes: int = _LONGEST_NAME_BYTES) -> str:
    """Make the text one valid part of a path. A long one keeps its start and its end."""
    name = re.sub(r"[/\0-\x1f]", "_", text).encode(errors="replace")
    if len(name) > max_bytes:
        half = max_bytes // 2 - 2
        name = name[:half] + b"..." + name[-half:]
    return name.decode(errors="ignore")
