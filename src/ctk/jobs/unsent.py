"""Says why a file of this machine is not in a job, and what would put it there."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ctk.clusters.cluster import Cluster
from ctk.common import ignore_files, mac_files, messages, selection, trees
from ctk.jobs import places
from ctk.jobs.command import WORKSPACE
from ctk.jobs.datasets import Dataset
from ctk.jobs.experiment import Experiment

# More than this is better a dataset: each task unpacks its own copy of the code.
_MOST_BYTES_AS_CODE = 50_000_000
_MOST_FILES_AS_CODE = 1000
_MOST_LINES = 4
# That this machine has such a path too says nothing about the job.
_OF_ANY_MACHINE = re.compile(
    r"/(bin|dev|etc|lib\w*|opt|outputs|proc|run|sbin|sys|usr|Library|System)(/.*)?"
    r"|/(home|mnt|tmp|var|Users)?"
)


class Why(NamedTuple):
    cause: str  # worded to follow "but"
    advice: str
    is_here: bool = True  # whether this machine has the very path


@dataclass(frozen=True)
class Unsent:
    experiment: Experiment
    cluster: Cluster
    datasets: Sequence[Dataset]
    sent: Callable[[], Collection[str] | None]  # the snapshot's files, unless they are unknown

    def why(self, path: str) -> Why | None:
        """Explain a path as the job wrote it, if this machine has it and the job has not."""
        root, workdir = self.experiment.project_root, self.experiment.workdir
        in_job = posixpath.normpath(posixpath.join(WORKSPACE, workdir, path))
        if name := self.name_of(path):
            return self._in_project(name, in_job) if os.path.exists(root / name) else None  # noqa: PTH110
        if in_job == WORKSPACE:
            return None
        here = self._in_home_here(in_job) or Path(os.path.normpath(root / workdir / path))
        return self._of_lost_variable(in_job) or self._outside(here, in_job)

    def why_no_folder(self, path: str) -> Why | None:
        """Explain the folder of a file that the job may have tried to write."""
        folder = posixpath.dirname(self.name_of(path) or "")
        if not folder or not os.path.isdir(self.experiment.project_root / folder):  # noqa: PTH112
            return None
        if self._dataset_at(f"{WORKSPACE}/{folder}") or self._has(folder) is not False:
            return None
        return Why(
            f"its folder {folder}/ is not sent, because none of its files is",
            f"To write there, let the script make it: os.makedirs({posixpath.dirname(path)!r}, "
            "exist_ok=True)",
            is_here=False,
        )

    def name_of(self, path: str) -> str | None:
        """Turn a path of the job into one from the top of the project, if it is in there."""
        in_job = posixpath.normpath(posixpath.join(WORKSPACE, self.experiment.workdir, path))
        return in_job[len(WORKSPACE) + 1 :] if in_job.startswith(f"{WORKSPACE}/") else None

    def _in_project(self, name: str, in_job: str) -> Why | None:
        root, options = self.experiment.project_root, self.experiment.options(self.cluster.name)
        if dataset := self._dataset_at(in_job):
            if (root / name).is_relative_to(dataset.uploaded_from or dataset.path):
                cause = f"it was not yet in {dataset.uploaded_from or dataset.path} for this run"
                return Why(cause, "A new run gets the dataset as it is now.")
            return Why(
                f"the dataset at {dataset.name} takes its place",
                f"Put it into {dataset.uploaded_from or dataset.path}, or mount less than that.",
            )
        for dataset in self.datasets:
            source = dataset.uploaded_from or Path(dataset.path)
            if root in source.parents and (root / name).is_relative_to(source):
                return Why(
                    f"it belongs to dataset '{dataset.name}', which the job has at {dataset.place}",
                    f"To have that at its usual path: {self._upload(source)}",
                )
        if link := _link_out_of(root, name):
            return Why(
                f"{link} is a link to a folder outside the project", self._as_dataset(root / link)
            )
        if self._has(name) and not (root / name).is_dir():
            return None
        if str(root / name) in options.env_file:
            return Why(
                "it is an env file, which is never sent",
                "Its variables are already set in the job, so let the script do without the file.",
            )
        if never := selection.never_code(root, name):
            return Why(f"ctk never sends {never} as code", self._as_dataset(root / name))
        if not self._has(name) and (rule := _rule_for(root, name)):
            cause = (
                f"it is not sent, because {rule.file}, line {rule.line}, ignores '{rule.pattern}'"
            )
            return Why(cause, self._how_to_send(name, rule))
        return self._of_file_with_no_rule(name)

    def _of_file_with_no_rule(self, name: str) -> Why | None:
        sent, path = self.sent(), self.experiment.project_root / name
        if sent is None or self._has(name):
            return None
        if advice := mac_files.spelling_advice(name, sent):
            return Why("its name is spelt in another way", advice)
        if path.is_dir() and not any(_files_under(path)):
            return Why("an empty folder is not sent", "Let the script make it, with os.makedirs.")
        return Why(
            "it was not among the project's files when the run was submitted",
            "`ctk run` sends it now. `ctk rerun` and `ctk resume` keep the earlier code.",
        )

    def _in_home_here(self, in_job: str) -> Path | None:
        """The code may have written `~/data`. Hidden files there are settings and credentials."""
        facts = self.cluster.facts
        if not facts or not places.is_within(in_job, facts.home) or "/." in in_job:
            return None
        return Path.home() / posixpath.relpath(in_job, facts.home)

    def _outside(self, here: Path, in_job: str) -> Why | None:
        root = self.experiment.project_root
        if not os.path.exists(here) or _OF_ANY_MACHINE.fullmatch(str(here)):  # noqa: PTH110
            return None
        if self._dataset_at(in_job) or root.is_relative_to(here):
            return None
        if (real := here.resolve()).is_relative_to(root):
            return Why(
                f"the project is at {WORKSPACE} in the job",
                f"Write the path as {os.path.relpath(real, root / self.experiment.workdir)}",
            )
        option = shlex.quote(f"{in_job}=local:{here}")
        return Why("it is outside the project, so it is not sent", f"Upload it: --data {option}")

    def _of_lost_variable(self, in_job: str) -> Why | None:
        """The job looks in $SLURM_TMPDIR/data, and its dataset is at /data."""
        for dataset in self.datasets:
            meant = places.NODE_SCRATCH + dataset.name
            if dataset.name.startswith("/") and places.is_within(in_job, meant):
                return Why(
                    f"the dataset is at {dataset.name}", places.QUOTING_ADVICE, is_here=False
                )
        return None

    def _how_to_send(self, name: str, rule: selection.IgnoringRule) -> str:
        root = self.experiment.project_root
        whole, files = self._with_neighbours(root / name)
        size = sum(file.stat().st_size for file in files)
        if size > _MOST_BYTES_AS_CODE or len(files) > _MOST_FILES_AS_CODE:
            amount = messages.size(size) if size > _MOST_BYTES_AS_CODE else "many files"
            return f"That is {amount}, so upload it as a dataset: {self._upload(whole)}"

        own_list = rule.file if rule.file.endswith(".ctkignore") else ".ctkignore"
        top = (root / own_list).parent
        if len(files) <= _MOST_LINES:
            names = sorted(str(file.relative_to(top)) for file in files)
        elif rule.file == own_list:
            return f"Take that line out, or pass {self._upload(whole)}"
        else:
            names = [f"{whole.relative_to(top)}/"]
        lines = "".join(f"\n  !/{ignore_files.escaped(each)}" for each in names)
        return f"Pass {self._upload(whole)}, or add at the end of {own_list}:{lines}"

    def _with_neighbours(self, path: Path) -> tuple[Path, list[Path]]:
        """Return what to send, and its unsent files. Code that reads train.bin reads val.bin."""
        if path.is_dir():
            return path, list(islice(_files_under(path), _MOST_FILES_AS_CODE + 1))
        root, folder, sent = self.experiment.project_root, path.parent, self.sent() or ()
        code = (root / self.experiment.workdir, self.experiment.python_script or root)
        if any(each.is_relative_to(folder) for each in code) or (folder / "__init__.py").exists():
            return path, [path]
        shown = (each for each in folder.iterdir() if each.is_file() and each.name[0] != ".")
        others = (
            each for each in shown if each != path and str(each.relative_to(root)) not in sent
        )
        files = [path, *islice(others, _MOST_FILES_AS_CODE)]
        return folder if files[1:] else path, files

    def _as_dataset(self, path: Path) -> str:
        return f"Upload it as a dataset: {self._upload(path)}"

    def _upload(self, path: Path) -> str:
        """The option that shows a path of the project to the job, typed where the run was."""
        typed = os.path.relpath(path, self.experiment.project_root / self.experiment.workdir)
        place = typed if typed.split("/")[0] in (".", "..") else f"./{typed}"
        return f"--data {shlex.quote(f'{place}=local:{typed}')}"

    def _dataset_at(self, in_job: str) -> Dataset | None:
        around = (each for each in self.datasets[::-1] if places.is_within(in_job, each.place))
        return next(around, None)

    def _has(self, name: str) -> bool | None:
        """Whether the job got this file, or something in this folder. None if that is unknown."""
        if (sent := self.sent()) is None:
            return None
        if name in sent or any(each.startswith(f"{name}/") for each in sent):
            return True
        return any(places.is_within(each.place, f"{WORKSPACE}/{name}") for each in self.datasets)


def _rule_for(root: Path, name: str) -> selection.IgnoringRule | None:
    """A folder may be missing only because a rule names each of its files."""
    if not (root / name).is_dir():
        return selection.ignoring_rule(root, name)
    first = next(_files_under(root / name), None)
    return selection.ignoring_rule(root, str(first.relative_to(root))) if first else None


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in trees.entries_under(folder):
        if entry.is_file() and entry.name != ".DS_Store" and not entry.name.endswith(".pyc"):
            yield Path(entry.path)


def _link_out_of(root: Path, name: str) -> Path | None:
    for path in (*reversed(Path(name).parents[:-1]), Path(name)):
        link = root / path
        if link.is_symlink() and link.is_dir() and not link.resolve().is_relative_to(root):
            return path
    return None
