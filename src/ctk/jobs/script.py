"""Writes the files of a run's folder: job.sh, and what job.sh reads."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath

import jinja2

from ctk.clusters import slurm
from ctk.common import shell
from ctk.common.templates import CompiledTemplates
from ctk.jobs import directives, library, packs, traits
from ctk.jobs.command import WORKSPACE
from ctk.jobs.folder import RunFolder
from ctk.jobs.held import Held
from ctk.jobs.placement import Placement
from ctk.jobs.spec import JobSpec

_TEMPLATE = Path(__file__).with_name("job.sh.j2")
_TASKS_SHOWN = 3


class _Code(str):
    """Shell code. Any other value that the template inserts is quoted."""


def render(spec: JobSpec, folder: RunFolder) -> str:
    """Write job.sh. Of the image it names only the path, so a dry run needs no image."""
    placement, experiment = spec.placement, spec.experiment
    resources, launcher, stop = placement.resources.share, placement.launcher, placement.stop
    tasks_per_node = launcher.tasks_per_node(resources)
    shares_log = bool(experiment.service) and spec.kind != "terminal"
    is_outside_slurm = spec.cluster.is_local or placement.options.on_login
    return _template().render(
        folder=folder,
        header=[] if is_outside_slurm else directives.header(_sbatch_options(spec, folder)),
        setup=_setup_lines(spec),
        task_commands=[(task, experiment.command_of(task)) for task in spec.tasks[:_TASKS_SHOWN]],
        command=experiment.command,
        service=experiment.service,
        service_port=placement.options.service_port,
        launcher=launcher,
        image=spec.image_path,
        image_digest=spec.image.digest if spec.image.in_place else None,
        code_layers=experiment.code_layers,
        workdir=PurePosixPath(WORKSPACE, experiment.workdir),
        environment=[f"{name}={value}" for name, value in placement.variables.items()],
        secrets=[*placement.options.secret, *spec.own_secrets],
        bound=[(data.name, _path(data.path)) for data in placement.datasets if not data.staged],
        staged=[
            (data.name, _path(data.path), data.archive_tool or "copy")
            for data in placement.datasets
            if data.staged
        ],
        writable=[data.name for data in placement.datasets if data.writable],
        binds=[
            (_path(bind.source), _path(bind.destination), bind.mode) for bind in placement.binds
        ],
        site_folders=[(_path(folder),) for folder in spec.cluster.profile.folders],
        keep=placement.keep,
        sources=(sources := _sources(placement)),
        origin=(origin := experiment.origin) and not spec.tasks and origin.setting_for(None),
        first_calls=("check_sources && " if sources else "")
        + ("copy_origin && " if origin else ""),
        shared_from=experiment.shared_from,
        one_gpu_per_task=placement.options.one_gpu_per_task,
        local_rank_options=traits.local_rank_options(placement),
        traits=" ".join([*traits.of_code(placement), *traits.of_kind(spec)]),
        is_inside=bool(placement.inside),
        idle_seconds=spec.idle_seconds,
        is_array=bool(spec.tasks),
        pack=_pack_settings(spec),
        scheduler=placement.scheduler.name,
        start_with=_start_with(spec),
        resources=resources,
        rank_logs=launcher.has_rank_logs(resources, has_service=shares_log),
        tasks_per_node=tasks_per_node,
        cpus_per_task=resources.cpus_per_task(tasks_per_node),
        warn_seconds=stop.warn_seconds if stop else None,
        stop_signal=stop.signal if stop else None,
        max_requeues=stop.max_requeues if stop else 0,
        site=spec.cluster.profile,
        runtime=spec.runtime,
    )


def other_files(spec: JobSpec, folder: RunFolder) -> dict[str, str]:
    """The files that go beside job.sh, by their paths from the run's folder."""
    files, inside = {}, spec.placement.inside
    # A run copies its allocation's lib/ if that is the same, which saves several round trips.
    if not inside or inside.library != library.fingerprint():
        files = {f"{folder.LIBRARY}/{name}": text for name, text in library.files().items()}
    for task in spec.tasks:
        command = shell.join(spec.experiment.command_of(task))
        service = shell.join(spec.experiment.service_of(task))
        text = f"command=({command})\n" + (f"service=({service})\n" if service else "")
        if origin := spec.experiment.origin:
            text += f"origin=({shell.join(origin.setting_for(task))})\n"
        files[f"{folder.task(task)}/{folder.COMMAND}"] = text
    if spec.image.recipe is None or "/shared" in str(spec.image.recipe):
        files[folder.FOREIGN_IMAGE] = "The job looks whether the image has a /shared of its own.\n"
    if spec.image.wrapper:
        files[folder.ENTRYPOINT] = f"entrypoint=({shell.join(spec.image.wrapper)})\n"
    if spec.kind == "terminal":
        options = directives.as_words({"--chdir": str(folder.path), **spec.placement.allocation})
        scheduler, setup = spec.placement.scheduler, spec.cluster.profile.setup
        files[folder.TERMINAL_SCRIPT] = scheduler.terminal_script(folder, options, setup)
    if spec.kind == "allocation":
        files[f"{folder.QUEUE}/README"] = (
            "Runs wait here. The job removes this file as it starts.\n"
        )
    if inside:
        files[folder.REQUEST] = _request(spec, inside)
    return files


def _request(spec: JobSpec, held: Held) -> str:
    """What the run asks of the allocation that it is in."""
    resources, seconds = spec.placement.resources, spec.placement.resources.seconds
    # Cores are shared, so nothing else would keep all tasks without GPUs from starting at once.
    most_at_once = spec.placement.options.max_parallel or (0 if resources.gpus_per_node else 1)
    values = {
        "wanted_allocation": held.folder.path,
        "allocation_cores": held.resources.cpus_per_node or 1,
        "wanted_tasks": " ".join(map(str, spec.tasks)),
        "wanted_nodes": resources.nodes,
        "wanted_gpus": resources.gpus_per_node,
        "wanted_seconds": None if seconds == held.resources.seconds else seconds,
        "most_at_once": most_at_once,
        "on_terminal": spec.kind == "terminal",
    }
    return "".join(f"{name}={_insert(value)}\n" for name, value in values.items())


def _sbatch_options(spec: JobSpec, folder: RunFolder) -> directives.Options:
    stop, max_parallel = spec.placement.stop, spec.placement.options.max_parallel
    pack = spec.placement.resources.pack
    # %a is the job's number in the array.
    log = folder.pack_log("%a") if pack > 1 else folder.log("%a" if spec.tasks else None)
    options: directives.Options = {
        **spec.placement.allocation,
        "--chdir": str(folder.path),
        "--output": str(log),
        "--open-mode": "append",
        "--requeue" if stop and stop.max_requeues else "--no-requeue": None,
    }
    if stop:
        # This is not the warning of the time limit, which lib/watch.sh gives by itself. With a lead
        # time of 0, Slurm sends USR1 to job.sh only for a preemption, where the site enables that.
        options["--signal"] = "B:USR1@0"
    if spec.tasks:
        throttle = f"%{max_parallel // pack}" if max_parallel else ""
        options["--array"] = slurm.format_array(packs.array(spec.tasks, pack)) + throttle
    return options


def _pack_settings(spec: JobSpec) -> dict[str, object]:
    whole = spec.placement.resources
    if whole.pack == 1:
        return {}
    tasks = slurm.format_array(spec.tasks)
    return {"size": whole.pack, "gpus": whole.gpus_per_node, "tasks": tasks}


def _sources(placement: Placement) -> list[tuple[str, str, str]]:
    """The datasets that are other runs' outputs: each name, run's folder and path in it."""
    folders = placement.experiment.source_folders
    return [
        (data.name, folders[data.run], str(PurePosixPath(data.path).relative_to(folders[data.run])))
        for data in placement.datasets
        if data.run
    ]


def _setup_lines(spec: JobSpec) -> list[str]:
    """The lines that put Apptainer on PATH."""
    setup, runtime = spec.cluster.profile.setup, spec.runtime
    lines = []
    if setup or runtime.module:
        lines.append("type module &>/dev/null || source /etc/profile")
    if setup:
        lines.append(f"eval {shell.quote(setup)}")
    if runtime.module:
        lines.append(f"module load {shell.quote(runtime.module)}")
    if folder := (runtime.own / "bin" if runtime.own else runtime.folder):
        lines.append(f"PATH={shell.quote(folder)}:$PATH")
    return lines


def _start_with(spec: JobSpec) -> str:
    """What starts node.sh."""
    placement = spec.placement
    if spec.kind == "terminal":
        return "terminal"
    if placement.resources.pack > 1:
        return "bash"
    # One task needs no srun, unless it has to notice a preemption. Where a site sends no USR1, the
    # only notice is a TERM, and Slurm sends that only to the tasks of srun.
    needs_srun = placement.resources.nodes > 1 or placement.launcher.task_per_process
    return "srun" if (needs_srun or placement.stop) and not spec.cluster.is_local else "bash"


def _words(words: Iterable[object]) -> _Code:
    return _Code(shell.join(words))


def _rows(rows: Iterable[Iterable[object]]) -> _Code:
    return _Code("  ".join(" ".join(map(_insert, row)) for row in rows))


def _path(path: object) -> _Code:
    """A path whose leading `~` or $VARIABLE, and nothing else, is expanded in the job.

    The template has the users' paths first, since a later setting may have the variable's name.
    """
    match = re.fullmatch(r"(?:~|\$\{?([A-Za-z_]\w*)\}?)(/.*)?", str(path), re.DOTALL | re.ASCII)
    if not match:
        return _Code(shell.quote(path))
    variable, rest = match[1] or "HOME", match[2]
    return _Code(f'"${{{variable}:?}}"' + (shell.quote(rest) if rest else ""))


def _insert(value: object) -> str:
    if isinstance(value, _Code):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return shell.quote("" if value is None else value)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE.parent),
        bytecode_cache=CompiledTemplates(),
        finalize=_insert,
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        keep_trailing_newline=True,
    )
    environment.filters |= {"code": _Code, "words": _words, "rows": _rows, "path": _path}
    return environment.get_template(_TEMPLATE.name)
