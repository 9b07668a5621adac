"""The folder that TensorBoard reads: a link to each event file, under the name of its run."""

from __future__ import annotations

import re
from pathlib import Path

from ctk.runs.model import Run
from ctk.runs.results.listing import task_of, within_task

_LONGEST_NAME_BYTES = 255


class RunView:
    """TensorBoard names each curve by the path of its folder."""

    def __init__(self, logdir: Path, run: Run) -> None:
        self._folder = logdir / _as_name(f"{_as_name(run.name, 100)}-{run.id}@{run.cluster}")
        self._parameters = {str(task.index): task.parameters for task in run.tasks}
        self.shown: dict[str, Path] = {}  # by the name in the run's folder

    def show(self, name: str, file: Path) -> None:
        if self.shown.get(name) != file:
            link = self._place_of(name)
            link.parent.mkdir(parents=True, exist_ok=True)
            fresh = link.with_name(".link")  # TensorBoard would read a name like the file's own
            fresh.symlink_to(file)
            fresh.replace(link)
            self.shown[name] = file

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
