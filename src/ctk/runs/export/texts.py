"""Writes an archive's run.sh, its README and its helpers."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import jinja2

from ctk.common import messages, shell
from ctk.jobs import library, placement
from ctk.jobs.command import WORKSPACE
from ctk.jobs.datasets import Dataset
from ctk.jobs.folder import RunFolder
from ctk.jobs.launchers import LAUNCHERS
from ctk.runs.export.code import Changes
from ctk.runs.export.secrets import MARK, REMOVED, Secrets
from ctk.runs.model import Run
from ctk.runs.records import SubmittedJob

_FOLDER = Path(__file__).parent
_SERVICE_VARIABLE = re.compile(
    r"\$(?:\{(CTK_SERVICE_(?:HOST|PORT))\}|(CTK_SERVICE_(?:HOST|PORT))\b)"
)
_PERSONAL_PATH = re.compile(
    r"(?<![\w./])/(?:home|Users|scratch|projects?|network|lustre|gpfs)\w*/\S+"
)
_LONGEST_METRICS = 500


@dataclass(frozen=True)
class _Input:
    """A dataset or a bind."""

    name: str
    place: str
    how: str  # `ro`, `rw`, a writable `copy`, or `unpack` and `unpack+copy` for an archive
    meaning: str


class _Code(str):
    """Shell code. Any other value that a script's template inserts is quoted."""


class Texts:
    """Make this before the code is copied: `secrets` learns from the commands."""

    def __init__(self, run: Run, job: SubmittedJob) -> None:
        self._run, self._job, self._experiment = run, job, job.experiment
        self._options = options = job.experiment.options(run.cluster)
        self.secrets = Secrets(options.secret, options.env, job.experiment.file_env)
        self._commands = {task: self._settings_of(task) for task in job.experiment.tasks or [None]}
        given = job.experiment.variables(options)
        self._assignments = [
            *(f"{each.variable}={each.place}" for each in job.datasets if each.variable),
            *(
                f"{name}={self._with_address(self.secrets.marked([value])[0])}"
                for name, value in given.items()
                if name not in self.secrets.wanted
            ),
        ]
        self.inputs = [*map(_dataset, job.datasets), *self._binds()]

    def files(self, changes: Changes) -> dict[str, str]:
        """By their paths in the archive."""
        values = self._values()
        scripts = ["run.sh", *(["tasks.sh"] if self._experiment.tasks else [])]
        files = {name: _render(name, values, is_script=True) for name in scripts}
        values |= {"facts": self._facts(), "notes": self._notes(changes)}
        return {"README.md": _render("README.md", values), **files, **self._helpers()}

    @property
    def personal_paths(self) -> list[str]:
        """The paths that seem to be the user's own, in the commands and the variables."""
        words = [*self._commands.values(), *self._assignments, *(it.place for it in self.inputs)]
        return list(
            dict.fromkeys(it.rstrip("')") for it in _PERSONAL_PATH.findall(" ".join(words)))
        )

    def _values(self) -> dict[str, object]:
        experiment, resources = self._experiment, self._job.resources
        places = [each.place for each in self.inputs]
        nodes = resources.nodes if self._can_play_nodes() else 1
        cores = resources.cpus_per_node
        first = next(iter(self._commands))
        shown = {
            "The command": experiment.command_of(first),
            "The server": experiment.service_of(first),
        }
        return {
            "run": self._run,
            "image": experiment.image,
            "entrypoint": experiment.image.wrapper,
            "workdir": PurePosixPath(WORKSPACE, experiment.workdir),
            "launcher": self._job.launcher,
            "nodes": nodes,
            "procs": resources.ranks // nodes,
            "gpus": resources.nodes * resources.gpus_per_node,
            "threads": max(1, cores // resources.procs_per_node)
            if cores
            else _Code(f"$((($(nproc) + {resources.ranks - 1}) / {resources.ranks}))"),
            "one_gpu": "yes" if self._options.one_gpu_per_task else "no",
            "has_mpi": self._job.launcher == "mpi" or "mpi4py" in experiment.signs,
            "starts_mpirun": "mpirun" not in experiment.signs,
            "is_sweep": bool(experiment.tasks),
            "commands": self._commands,
            "assignments": self._assignments,
            "wanted": self.secrets.wanted,
            "inputs": self.inputs,
            "has_data_folder": "/data" not in places
            and any(it.startswith("/data/") for it in places),
            "shared": "/.ctk-shared"
            if any(f"{it}/".startswith("/shared/") for it in places)
            else "/shared",
            "keep": [placement.relative_to_scratch(pattern) for pattern in self._options.keep],
            "origin": experiment.origin,
            "models": experiment.models,
            "has_service": bool(experiment.service),
            "service_port": self._options.service_port,
            "example": " ".join(
                [
                    "bash run.sh",
                    *(f"--data {shell.quote(each.name)}=PATH" for each in self.inputs),
                    *(["--from FOLDER"] if experiment.origin else []),
                ]
            ),
            "shown_commands": {
                title if first is None else f"{title} of task {first}": self._line(words)
                for title, words in shown.items()
                if words
            },
        }

    def _can_play_nodes(self) -> bool:
        """mpirun, Accelerate and DeepSpeed would each start a world of their own on each node."""
        own = {each.name for each in self._experiment.own_launchers}
        return self._job.launcher != "mpi" and not own & {"accelerate", "deepspeed", "mpirun"}

    def _settings_of(self, task: int | None) -> str:
        """What differs between the tasks, as a line of bash."""
        experiment = self._experiment
        settings = [f"command=({self._line(self._with_local_rank(experiment.command_of(task)))})"]
        if experiment.service:
            settings.append(f"service=({self._line(experiment.service_of(task))})")
        if experiment.origin:
            start = experiment.origin.start_of(task or 0)
            settings.append(f"start={RunFolder.task(start.task) if start else ''}")
        return " ".join(settings)

    def _line(self, words: Sequence[str]) -> str:
        return " ".join(_word(self._with_address(word)) for word in self.secrets.marked(words))

    def _with_address(self, word: str) -> str:
        if not self._experiment.service:
            return word
        return _SERVICE_VARIABLE.sub(lambda found: f"{MARK}{found[1] or found[2]}{MARK}", word)

    def _with_local_rank(self, words: list[str]) -> list[str]:
        """Add the option after the script's name, as a job does. rank.sh fills in the number."""
        launcher, experiment = LAUNCHERS[self._job.launcher], self._experiment
        is_given = any(re.match(r"--local[_-]rank\b", word) for word in words)
        if not launcher.starts_several or experiment.own_launchers or is_given:
            return words
        for index, word in enumerate(words, start=1):
            for option in experiment.local_rank_options:
                is_needed = option.is_required or self._job.resources.ranks > 1
                if is_needed and option.script == posixpath.basename(word):
                    return [*words[:index], f"{option.name}=LOCAL_RANK", *words[index:]]
        return words

    def _binds(self) -> Iterable[_Input]:
        for bind in self._options.bind:
            if (place := bind.destination or str(bind.source)).startswith("/"):
                yield _Input(place, place, bind.mode or "rw", "a path of the cluster")

    def _facts(self) -> dict[str, object]:
        run, image, git = self._run, self._experiment.image, self._experiment.git
        metrics = self.secrets.without(json.dumps(run.metrics)) if run.metrics else ""
        edits = ", with edits that were not committed" if git and git.changed else ""
        return {
            "submitted": f"{run.submitted_at:%Y-%m-%d}",
            "state when exported": run.state,
            "resources": self._job.resources,
            "launcher": f"{self._job.launcher}, {self._job.resources.ranks} process(es) in all",
            "commit": git and git.commit and git.commit + edits,
            "image": image.digest,
            "CUDA": image.cuda,
            "metrics": metrics and len(metrics) <= _LONGEST_METRICS and f"`{metrics}`",
        }

    def _notes(self, changes: Changes) -> list[str]:
        experiment, resources = self._experiment, self._job.resources
        has_other_binds = len(self.inputs) < len(self._job.datasets) + len(self._options.bind)
        own = {each.name for each in experiment.own_launchers} - {"torchrun"}
        notes = {
            f"The run had {resources.nodes} nodes. Here one machine runs all of its processes.": (
                resources.nodes > 1
            ),
            f"{' and '.join(sorted(own))} chooses the number of processes by itself, unless the "
            "command gives it.": own,
            "The run bound a folder of the cluster by a path with ~ or a variable. Give it with "
            "`--bind`.": has_other_binds,
            "The command or a variable names a path of the cluster. Change it in `run.sh`, or put "
            "a folder there with `--bind`.": self.personal_paths,
            "The run began with an earlier run's shared folder. Put that in `results/shared/`.": (
                experiment.shared_from and not experiment.origin
            ),
            f"These files may hold secrets, so they were left out: {_names(changes.left_out)}.": (
                changes.left_out
            ),
            f"In these files, `{REMOVED}` stands where a secret was: {_names(changes.edited)}.": (
                changes.edited
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def _helpers(self) -> dict[str, str]:
        """What the container has in /tmp/.ctk."""
        experiment, places = self._experiment, {"rank.sh": "rank.sh", "bin/scontrol": "scontrol.sh"}
        if not experiment.image.recipe:
            places["bin/python"] = "python.sh"
        files = {
            place: (_FOLDER / "helpers" / name).read_text("utf-8") for place, name in places.items()
        }
        if "uv" in experiment.signs:
            job_files = library.files()
            files["bin/uv"] = job_files["container/uv.sh"]
            files |= {"common.sh": job_files["container/common.sh"], "settings": ""}
        return {f"helpers/{place}": text for place, text in files.items()}


def _dataset(dataset: Dataset) -> _Input:
    ways = {"unpack": dataset.archive_tool, "copy": dataset.writable}
    how = "+".join(way for way, applies in ways.items() if applies) or "ro"
    name = (dataset.uploaded_from or PurePosixPath(dataset.path)).name
    meaning = f"`{name}` of run {dataset.run}" if dataset.run else f"the dataset `{name}`"
    if dataset.archive_tool:
        meaning += ", as that archive or unpacked"
    return _Input(dataset.name, dataset.place, how, meaning)


def _names(paths: list[str]) -> str:
    return ", ".join(f"`code/{messages.harmless(path)}`" for path in sorted(paths))


def _word(marked: str) -> _Code:
    """Quote a word, in which every second part between MARKs is a variable's name."""
    parts = marked.split(MARK)
    quoted = (
        f'"${part}"' if number % 2 else shell.quote(part)
        for number, part in enumerate(parts)
        if part or len(parts) == 1
    )
    return _Code("".join(quoted))


def _render(name: str, values: dict[str, object], *, is_script: bool = False) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        finalize=_quoted if is_script else None,
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        comment_start_string="{##",  # bash has ${#list[@]}
        keep_trailing_newline=True,
    )
    environment.filters |= {"code": _Code, "word": _word, "words": lambda it: _Code(shell.join(it))}
    return environment.get_template(f"{name}.j2").render(values)


def _quoted(value: object) -> str:
    return value if isinstance(value, _Code) else shell.quote(value)
