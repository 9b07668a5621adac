"""What the user asked to run, with a snapshot of the code. It can be placed on any cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from ctk.common import stored
from ctk.common.project import Config, Project
from ctk.jobs import (
    combining,
    commit,
    datasets,
    environment,
    on_login,
    places,
    repository,
    sbatch_scripts,
    snapshot,
    sweeps,
)
from ctk.jobs import command as commands
from ctk.jobs import service as services
from ctk.jobs.behaviour import Behaviour
from ctk.jobs.commit import Git
from ctk.jobs.earlier_runs import Origin, Source
from ctk.jobs.hydra import multirun
from ctk.jobs.hydra.overrides import Overrides, read_sweep
from ctk.jobs.models import Model
from ctk.jobs.options import RunOptions, Use
from ctk.jobs.own_launchers import OwnLauncher
from ctk.jobs.signs import LocalRankOption

DRY_RUN_LAYER = "LAYER"


class Experiment(stored.Record):
    model_config = ConfigDict(frozen=True)

    project_root: Path
    workdir: str  # where ctk was run, from the project's root
    config: dict[str, Any]  # ctk.toml as it was
    flags: dict[str, Any]
    command: list[str]
    name: str
    python_script: Path | None = None  # the project's file that the command starts
    service: list[str] = []  # the command of --service
    service_script: Path | None = None
    signs: list[str] = []  # the features of its code that choose a launcher, such as "torch"
    own_launchers: list[OwnLauncher] = []  # those that the command starts by itself
    local_rank_options: list[LocalRankOption] = []
    file_env: dict[str, str] = {}  # what the env files held
    tasks: dict[int, dict[str, str]] = {}  # an array's parameters, by task
    overrides: Overrides | None = None  # for a script that reads its arguments with Hydra
    shared_from: str | None = None  # the folder of the run whose /shared this one starts with
    code_layers: list[str] = []
    # Packages from outside the project, by the folder of the snapshot that holds each.
    packages_beside: dict[str, Path] = {}
    models: list[Model] = []  # each --model, at the commit that it meant when the run was started
    git: Git | None = None
    sources: dict[str, Source] = {}  # by the RUN of each `run:RUN`
    origin: Origin | None = None  # the run of --from
    is_session: bool = False  # one process of ctk's own, such as a shell, whatever ctk.toml says

    @classmethod
    def create(
        cls,
        words: Sequence[str | Path],
        flags: RunOptions,
        project: Project,
        cluster: str,
        *,
        is_session: bool = False,
        is_dry_run: bool = False,
        find_packages: Callable[[RunOptions, Path | None], dict[str, Path]] = lambda *_: {},
    ) -> Experiment:
        """Check the request, read the files that it names, and snapshot the code.

        `cluster` is only a name, which chooses the table of ctk.toml that applies.
        `find_packages` gets the options and the script, and gives `packages_beside`.
        """
        cwd = Path.cwd().resolve()
        if is_session:
            flags = combining.overlay(flags, RunOptions(procs=1, launcher="plain"))
        options = combining.combine(flags, project, cluster, _use(is_session))
        if options.on_login:
            on_login.check(flags)
        if not words:
            words, cwd = combining.configured_command(project, cluster), project.root
        command = commands.resolve([str(word) for word in words], project, cwd)
        server = services.resolve(options, flags, project, cwd)
        script = command.script
        python_script = script if script and script.suffix == ".py" else None
        behaviour = Behaviour.of(command.words, python_script, project.root, cwd)
        behaviour.warn_of_misplaced_options(flags)
        sbatch_scripts.check_command(behaviour.calls, cwd, force=options.force)
        if behaviour.hydra:
            multirun.check(behaviour.hydra, list(map(str, words)), cwd, force=options.force)
        tasks, overrides = read_sweep(behaviour.hydra, command.words, options)
        file_env = _read_env_files(options)

        if is_dry_run:
            git, code_layers, beside = None, [DRY_RUN_LAYER], {}
        else:
            environment.read_secrets(options.secret)  # so that a missing one fails before a build
            git = commit.read(project.root)
            if options.require_clean:
                commit.require_clean(git)
            locations = datasets.locations(options, project, cluster).values()
            data = [Path(location.path) for location in locations]
            env_files = _every_env_file(flags, project, cluster)
            beside = find_packages(options, python_script)
            code_layers = snapshot.take(
                project.root,
                script=script,
                without=[*data, *places.in_project(options.data | options.stage, project.root)],
                private=env_files,
                beside=beside,
                added=partial(repository.files_for, project.root, git),
            )
            if server.words:
                files = (project.root / name for name in snapshot.files_of(code_layers))
                services.check_address(server.words, command.words, options, files)

        return cls(
            project_root=project.root,
            workdir=str(cwd.relative_to(project.root)),
            config=project.config.model_dump(exclude_unset=True),
            flags=combining.to_record(flags),
            command=command.words,
            name=_default_name(script or _program_of(words, behaviour)),
            python_script=python_script,
            service=server.words,
            service_script=server.script if str(server.script).endswith(".py") else None,
            signs=behaviour.signs,
            own_launchers=behaviour.own_launchers,
            local_rank_options=behaviour.local_rank_options,
            file_env=file_env,
            tasks=tasks,
            overrides=overrides,
            code_layers=code_layers,
            packages_beside=beside,
            git=git,
            is_session=is_session,
        )

    @property
    def project(self) -> Project:
        return Project(self.project_root, Config(**self.config))

    @property
    def source_folders(self) -> dict[str, str]:
        """The folders of the runs whose outputs are datasets, by the runs' ids."""
        return {source.id: source.folder for source in self.sources.values()}

    def options(self, cluster: str) -> RunOptions:
        """All options that apply on the cluster of this name."""
        flags = combining.from_record(self.flags)
        return combining.combine(flags, self.project, cluster, _use(self.is_session))

    def variables(self, options: RunOptions) -> dict[str, str]:
        """The user's variables for the container, without the secrets."""
        given = self.file_env | options.env
        return {name: value for name, value in given.items() if name not in options.secret}

    def command_of(self, task: int | None) -> list[str]:
        apply = self.overrides.apply if self.overrides else sweeps.apply
        if task is None:
            return self.command
        parameters = services.for_clients(self.tasks[task], self.service, self.command)
        return apply(self.command, parameters)

    def service_of(self, task: int | None) -> list[str]:
        return self.service if task is None else sweeps.fill(self.service, self.tasks[task])

    def with_flags(self, flags: RunOptions) -> Experiment:
        """A copy with these flags on top of its own."""
        merged = combining.overlay(combining.from_record(self.flags), flags)
        return self.changed(flags=combining.to_record(merged))

    def changed(self, **fields: Any) -> Experiment:
        """A copy with these fields replaced."""
        return self.model_copy(update=fields)


def _use(is_session: bool) -> Use:
    return Use.SESSION if is_session else Use.RUN


def _every_env_file(flags: RunOptions, project: Project, cluster: str) -> set[Path]:
    """Those of the other clusters too, since they are no more code than this one's are."""
    names = {cluster, *project.config.clusters}
    every = (combining.combine(flags, project, name) for name in names)
    return {Path(path) for options in every for path in options.env_file}


def _read_env_files(options: RunOptions) -> dict[str, str]:
    variables: dict[str, str] = {}
    for path in options.env_file:
        variables |= environment.read_env_file(Path(path))
    return {name: value for name, value in variables.items() if name not in options.secret}


def _program_of(words: Sequence[str | Path], behaviour: Behaviour) -> Path:
    """Lightning takes a job that is named "bash" for an interactive one."""
    is_bash = Path(words[0]).name == "bash"
    return next(iter(behaviour.source.scripts), Path(words[0])) if is_bash else Path(words[0])


def _default_name(program: Path) -> str:
    name = program.parent.name if program.stem == "__main__" else program.stem
    return "".join(filter(str.isprintable, name)) or "ctk"
