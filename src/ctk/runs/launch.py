"""`ctk run`: builds, ships and submits, each only if needed, and checks all it can first."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctk.builds import api as images
from ctk.builds import syntax, targets
from ctk.clusters.cluster import Cluster
from ctk.common import messages, units
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.images import fit
from ctk.images.request import Request
from ctk.jobs import command as commands
from ctk.jobs import environment, render, snapshot, sweeps
from ctk.jobs import options as run_options
from ctk.jobs.options import RunOptions
from ctk.runs import submit
from ctk.runs.experiment import Experiment, Git
from ctk.runs.model import Run
from ctk.runs.plan import Plan

_SMOKE_SECONDS = 15 * 60


def run(*command: str | Path, **options: Any) -> Run:
    """Run a script with its arguments, or any command. `options` are those of `ctk run`.

    On a cluster this returns once the job is queued, unless `follow` is set. A local run
    returns when it has ended. A job that fails is no exception: look at `state`.
    """
    return start(prepare([str(word) for word in command], options))


def dry_run(*command: str | Path, **options: Any) -> str:
    """The batch script that `run` would submit. Nothing is built, sent or asked of the cluster."""
    plan, _ = _draft([str(word) for word in command], options, connect=False)
    messages.say("DIGEST and LAYER stand for the image and the code, which a dry run leaves alone.")
    plan.experiment.code_layers = ["LAYER"]
    return render.render(plan.completed_spec()).batch


def prepare(
    words: Sequence[str],
    flags: Mapping[str, Any],
    *,
    one_off: bool = False,
    extra_pip: tuple[str, ...] = (),
) -> Plan:
    """Check the request, snapshot the code, and get the image.

    A `one_off` is a single process of ctk's own, such as a shell, whatever ctk.toml says.
    """
    plan, script = _draft(words, flags, connect=True, one_off=one_off)
    experiment, options, project = plan.experiment, plan.options, plan.experiment.project
    environment.read_secrets(options.secret)
    experiment.git = Git.of(project.root)
    if options.require_clean:
        _require_clean(experiment.git)
    data = [dataset.uploaded_from or Path(dataset.path) for dataset in plan.spec.datasets]
    experiment.code_layers = snapshot.take(project.root, script=script, without=data)

    python_script = script if script and script.suffix == ".py" else None
    target = targets.for_job(plan.cluster, plan.spec.resources)
    request = Request(options.image, project, target, script=python_script, extra_pip=extra_pip)
    experiment.image = images.obtain(request, plan.cluster)
    if python_script and not options.force:
        syntax.check(python_script, experiment.image)
    return plan


def start(plan: Plan) -> Run:
    check_image(plan)
    after = plan.options.after
    if plan.options.smoke is not None:
        after = submit.submit(_trial(plan), after=after).id
    started = submit.submit(plan, after=after)
    if plan.options.follow and not plan.cluster.is_local:
        from ctk.runs.control import wait

        return wait(started, follow=True)
    return started


def check_image(plan: Plan) -> None:
    image, spec = plan.experiment.image, plan.spec
    assert image
    if plan.options.force:
        return
    target = targets.for_job(plan.cluster, spec.resources)
    if not spec.resources.gpus_per_node:
        target = dataclasses.replace(target, has_gpus=False, gpu_types=(), driver=None)
    fit.check(image, target)
    needed = {"torchrun": "torch", "jax": "jax"}.get(spec.launcher)
    if needed and image.packages and needed not in image.packages:
        raise CtkError(
            f"image '{image.name}' has no {needed}, which the {spec.launcher} launcher needs.",
            "Add it to the image, choose another --launcher, or pass --force.",
        )
    if image.cuda and spec.resources.nodes > 1 and not image.has_verbs:
        messages.warn(f"image '{image.name}' has no libibverbs, so NCCL cannot use InfiniBand.")


def _draft(
    words: Sequence[str], given: Mapping[str, Any], *, connect: bool, one_off: bool = False
) -> tuple[Plan, Path | None]:
    cwd, project = Path.cwd().resolve(), Project.find()
    flags = run_options.from_flags(given, cwd=cwd)
    if one_off:
        project = _without_batch_options(project)
        flags = run_options.overlay(flags, RunOptions(nodes=1, procs=1, launcher="plain"))
    cluster = Cluster.choose(flags.cluster, project)
    options = run_options.combine(flags, project, cluster.name)
    command = commands.resolve(words, project, cwd)
    script = command.script
    experiment = Experiment(
        project_root=project.root,
        workdir=str(cwd.relative_to(project.root)),
        config=project.config.model_dump(exclude_unset=True),
        flags=flags.model_dump(exclude_unset=True),
        command=command.words,
        name=_default_name(script or Path(words[0])),
        signs=commands.signs(script, project) if script and script.suffix == ".py" else [],
        tasks=sweeps.tasks(options),
    )
    for path in options.env_file:
        variables = environment.read_env_file(Path(path))
        experiment.file_env |= {k: v for k, v in variables.items() if k not in options.secret}
    if connect:
        cluster.learn()
    return Plan.make(experiment, cluster), script


def _without_batch_options(project: Project) -> Project:
    def kept(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key not in run_options.BATCH_ONLY}

    config = project.config
    clusters = {name: kept(table) for name, table in config.clusters.items()}
    update = {"run": kept(config.run), "clusters": clusters}
    return Project(project.root, config.model_copy(update=update))


def _default_name(program: Path) -> str:
    name = program.parent.name if program.stem == "__main__" else program.stem
    return "".join(filter(str.isprintable, name)) or "ctk"


def _require_clean(git: Git | None) -> None:
    if git is None or git.commit is None:
        raise CtkError("--require-clean needs a git commit, and the project has none.")
    if git.changed:
        listing = "\n".join(f"  {name}" for name in git.changed[:10])
        raise CtkError(f"the project has uncommitted changes:\n{listing}", "Commit them first.")


def _trial(plan: Plan) -> Plan:
    """The same job, once and briefly, with the trial's arguments added to the command."""
    try:
        arguments = shlex.split(plan.options.smoke or "")
    except ValueError as error:
        raise UsageError(f"--smoke: {error}.") from None
    command = next(iter(plan.spec.task_commands.values()), plan.spec.command)
    shortest = units.parse_seconds(plan.cluster.profile.min_time or "0")
    seconds = min(plan.spec.resources.seconds or _SMOKE_SECONDS, max(_SMOKE_SECONDS, shortest))
    flags = RunOptions(
        name=f"{plan.spec.name}-smoke",
        time=units.slurm_time(seconds),
        launcher=plan.spec.launcher,
        requeue=None,
        warn=None,
        signal=None,
        smoke=None,
    )
    experiment = plan.experiment.with_flags(flags)
    experiment.command, experiment.tasks = [*command, *arguments], {}
    return Plan.make(experiment, plan.cluster)
