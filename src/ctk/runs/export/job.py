"""An exported run's job: the settings with which the functions of jobs/lib/ run it on one machine.

scripts/run.sh and scripts/job.sh take the place of ctk and Slurm.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from ctk.clusters.cluster import Cluster
from ctk.clusters.profile import LOCAL
from ctk.common import shell
from ctk.jobs import combining, models, script, traits
from ctk.jobs.command import WORKSPACE
from ctk.jobs.folder import RunFolder
from ctk.jobs.options import LauncherName, RunOptions
from ctk.jobs.placement import Placement, place
from ctk.jobs.spec import JobSpec, Runtime
from ctk.runs.model import Run
from ctk.runs.records import SubmittedJob
from ctk.runs.secrets import MARK, Secrets

_SCRIPTS = Path(__file__).with_name("scripts")
_ROOT = f"{MARK}root{MARK}"  # a temporary folder, with links to all that run.sh is given
_PERSONAL_PATH = re.compile(
    r"(?<![\w./])/(?:home|Users|scratch|projects?|network|lustre|gpfs)\w*/\S+"
)
# Whoever repeats the run may have no account there.
_OFFLINE_VARIABLES = {"WANDB_MODE": "offline", "WANDB_DIR": "/outputs"}

Settings = Mapping[str, object]


class ExportedJob:
    """Make this before the code is copied: `secrets` learns from the commands."""

    def __init__(self, run: Run, submitted: SubmittedJob) -> None:
        self.run, self.submitted = run, submitted
        self.experiment = experiment = submitted.experiment
        options = experiment.options(run.cluster)
        self.secrets = Secrets(options.secret, options.env, experiment.file_env)
        tasks: Sequence[int | None] = sorted(experiment.tasks)
        self.commands = {
            task: {
                "command": self.secrets.marked(experiment.command_of(task)),
                "service": self.secrets.marked(experiment.service_of(task)),
            }
            for task in tasks or [None]
        }
        self.stands_for_all_nodes = _launcher_for_all_nodes(submitted) is not None
        self.placement = _on_one_machine(submitted, options)
        self._environment = [
            f"{name}={self.secrets.marked([value])[0]}"
            for name, value in (_OFFLINE_VARIABLES | self.placement.variables).items()
            if name not in self.secrets.wanted
        ]
        modes = {it.destination or str(it.source): it.mode or "rw" for it in options.bind}
        self.binds = {path: mode for path, mode in modes.items() if path.startswith("/")}
        self.has_other_binds = len(self.binds) < len(modes)
        # What run.sh takes with --data: each name in the job, and as the user types it.
        names = [*(it.name for it in submitted.datasets if not it.run), *self.binds]
        self.datasets = {name: re.sub(f"^{WORKSPACE}/", "./", name) for name in names}

    @property
    def earlier_runs(self) -> list[str]:
        """The ids of the runs whose results run.sh takes with --run."""
        origin, shared_from = self.experiment.origin, self.experiment.shared_from
        ids = [it.run for it in self.submitted.datasets]
        ids += [origin.id if origin else None, shared_from and posixpath.basename(shared_from)]
        return list(dict.fromkeys(filter(None, ids)))

    @property
    def personal_paths(self) -> list[str]:
        """The paths in the commands and the variables that another machine will not have."""
        words = [word for task in self.commands.values() for it in task.values() for word in it]
        found = _PERSONAL_PATH.findall(" ".join([*words, *self._environment]).replace(MARK, " "))
        mounted = tuple(f"{name}/" for name in self.datasets)
        return list(dict.fromkeys(it for it in found if not f"{it}/".startswith(mounted)))

    def files(self, image_offset: int) -> dict[str, str]:
        """By their paths in the archive. run.sh copies job/ to the folder of the results."""
        folder = RunFolder(PurePosixPath("runs", self.run.id))
        spec = JobSpec(self.placement, self.experiment.image, Runtime(), only_tasks=())
        files = script.other_files(spec, folder)
        files[folder.SCRIPT] = (_SCRIPTS / "job.sh").read_text("utf-8")
        if self.experiment.models:
            files |= models.job_files(self.experiment.models, PurePosixPath())
        for task in self.experiment.tasks:
            files[f"{folder.task(task)}/{folder.COMMAND}"] = _assignments(self._of_task(task))
        return {
            "run.sh": (_SCRIPTS / "run.sh").read_text("utf-8"),
            "settings.sh": (
                "# What run.sh needs to know. It links the datasets to $root/data/0, 1, ...\n"
                f"{_assignments(self._of_script(image_offset))}\n"
                f"# The job's settings, which {folder.LIBRARY}/README.md explains.\n"
                f"{_assignments(self._of_job())}"
            ),
            **{
                name if name.startswith(f"{folder.LIBRARY}/") else f"job/{name}": text
                for name, text in files.items()
            },
        }

    def _of_script(self, image_offset: int) -> Settings:
        resources = self.submitted.resources.share
        nodes = resources.nodes if self.stands_for_all_nodes else 1
        return {
            "root": f"{MARK}CTK_ROOT{MARK}",
            "datasets": list(self.datasets.values()),
            "earlier_runs": self.earlier_runs,
            "models": [f"{model.id}@{model.commit}" for model in self.experiment.models],
            "tasks": sorted(self.experiment.tasks),
            "arch": self.experiment.image.arch,
            "image_offset": image_offset,  # where the SIF's filesystem begins
            "cores": resources.cpus_per_node and resources.cpus_per_node * nodes,
            "has_origin": bool(self.experiment.origin),
            "is_one_of_several_nodes": not self.stands_for_all_nodes,
        }

    def _of_job(self) -> Settings:
        placement, experiment = self.placement, self.experiment
        resources, launcher, stop = placement.resources, placement.launcher, placement.stop
        has_service, shared_from = bool(experiment.service), experiment.shared_from
        return {
            **({} if experiment.tasks else self._of_task(None)),
            "workdir": PurePosixPath(WORKSPACE, experiment.workdir),
            "environment": self._environment,
            "secrets": list(self.secrets.wanted),
            **self._of_data(),
            "keep": placement.keep,
            "shared_from": shared_from and _results_of(posixpath.basename(shared_from)),
            "service_port": placement.options.service_port,
            "run_id": self.run.id,
            "is_array": bool(experiment.tasks),
            "launcher": launcher.name,
            "gpus_per_node": resources.gpus_per_node,
            "procs_per_node": resources.procs_per_node,
            "task_per_process": launcher.task_per_process,
            "one_gpu_per_task": placement.options.one_gpu_per_task,
            "rank_logs": launcher.has_rank_logs(resources, has_service=has_service),
            "local_rank_options": traits.local_rank_options(placement),
            "traits": " ".join(traits.of_code(placement) + ["service"] * has_service),
            "warn_seconds": stop and stop.warn_seconds,
            "stop_signal": stop and stop.signal,
            "max_requeues": stop.max_requeues if stop else 0,
            "runtime_flags": [],
            "unpack_image": False,
        }

    def _of_task(self, task: int | None) -> Settings:
        origin = self.experiment.origin
        setting = origin.setting_for(task) if origin else []
        start = [_results_of(origin.id), *setting[1:]] if origin and setting else []
        return {**self.commands[task], "origin": start}

    def _of_data(self) -> Settings:
        links = {name: f"{_ROOT}/data/{index}" for index, name in enumerate(self.datasets)}
        folders = self.experiment.source_folders
        bound, staged, sources = [], [], []
        for dataset in self.submitted.datasets:
            if dataset.run:
                part = posixpath.relpath(dataset.path, folders[dataset.run])
                sources += [dataset.name, _results_of(dataset.run), part]
                path = posixpath.normpath(f"{_results_of(dataset.run)}/{part}")
            else:
                path = links[dataset.name]
            if dataset.staged:
                staged += [dataset.name, path, dataset.archive_tool or "copy"]
            else:
                bound += [dataset.name, path]
        return {
            "bound": bound,
            "staged": staged,
            "writable": [it.name for it in self.submitted.datasets if it.writable],
            "sources": sources,
            "binds": [it for path, mode in self.binds.items() for it in (links[path], path, mode)],
        }


def _launcher_for_all_nodes(job: SubmittedJob) -> LauncherName | None:
    """What starts all of the run's processes on one machine, each with the GPUs that it had.

    Nothing does if the command's own launcher counts the nodes, or if a process uses all GPUs
    that it sees.
    """
    resources, launcher = job.resources, job.launcher
    if resources.nodes == 1:
        return launcher
    has_several_gpus = resources.gpus_per_node > resources.procs_per_node
    if job.experiment.own_launchers or launcher in ("own", "tensorflow") or has_several_gpus:
        return None
    return "srun" if launcher == "plain" else launcher


def _on_one_machine(job: SubmittedJob, options: RunOptions) -> Placement:
    """Place the run as `--cluster local` would, but with the options of its own cluster."""
    resources, launcher = job.resources.share, _launcher_for_all_nodes(job)
    nodes = resources.nodes if launcher else 1
    had_own_gpu = nodes > 1 and resources.gpus_per_node == 1
    changes = {
        "launcher": launcher or job.launcher,
        "gpus": str(nodes * resources.gpus_per_node),
        "procs": nodes * resources.procs_per_node,
        "one_gpu_per_task": options.one_gpu_per_task or (had_own_gpu and job.launcher == "plain"),
        "pack": 1,
        "bind": [],
        "mem": None,
        "on_login": False,
        "force": True,
    }
    flags = combining.to_record(options.model_copy(update=changes))
    return place(job.experiment.changed(flags=flags, config={}), Cluster(LOCAL), kept=job.datasets)


def _results_of(run_id: str) -> str:
    return f"{_ROOT}/runs/{run_id}"


def _assignments(settings: Settings) -> str:
    return "".join(f"{name}={_value(value)}\n" for name, value in settings.items())


def _value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"({join(value)})" if isinstance(value, list) else join(["" if value is None else value])


def join(words: Iterable[object]) -> str:
    """Quote words for bash. In each, every second part between MARKs is a variable's name."""
    return " ".join(_word(str(word).split(MARK)) for word in words)


def _word(parts: Sequence[str]) -> str:
    return "".join(
        f'"${part}"' if number % 2 else shell.quote(part)
        for number, part in enumerate(parts)
        if part or len(parts) == 1
    )
