"""An experiment on one cluster. Placing it asks the cluster nothing, and changes nothing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ctk.clusters.cluster import Cluster
from ctk.clusters.schedulers.allocation import AllocationScheduler
from ctk.clusters.schedulers.base import Scheduler
from ctk.clusters.schedulers.login import LoginScheduler
from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.jobs import (
    combining,
    datasets,
    directives,
    environment,
    launchers,
    limits,
    models,
    on_login,
    packs,
    passing,
    resources,
    service,
    stopping,
)
from ctk.jobs.datasets import Dataset, Mount
from ctk.jobs.experiment import Experiment
from ctk.jobs.held import Held
from ctk.jobs.launchers import Launcher
from ctk.jobs.options import RunOptions
from ctk.jobs.resources import Resources
from ctk.jobs.stopping import StopPolicy

# Where nodes have no internet, these libraries would otherwise wait for it until they time out.
_OFFLINE_VARIABLES = {"WANDB_MODE": "offline", "WANDB_DIR": "/outputs", "HF_HUB_OFFLINE": "1"}
# In a job of this name, Lightning starts a process for each GPU itself, and does not wait for srun.
_INTERACTIVE = {"SLURM_JOB_NAME": "interactive"}
UNATTENDED_OPTIONS = ("after", "smoke", "requeue", "warn", "signal")
_SCRATCH_PREFIXES = ("$SLURM_TMPDIR/", "${SLURM_TMPDIR}/", "$TMPDIR/", "/tmp/")


@dataclass(frozen=True)
class Placement:
    experiment: Experiment
    cluster: Cluster
    options: RunOptions  # the flags, with what the environment and ctk.toml add on this cluster
    name: str
    resources: Resources
    launcher: Launcher
    allocation: directives.Options  # what the job asks of Slurm
    stop: StopPolicy | None
    datasets: list[Dataset]
    binds: list[Mount]
    keep: list[str]
    variables: dict[str, str]
    inside: Held | None = None

    @property
    def scheduler(self) -> Scheduler:
        """What starts the job."""
        if self.options.on_login and not self.cluster.is_local:
            return LoginScheduler(self.cluster.host)
        return AllocationScheduler(self.cluster.host) if self.inside else self.cluster.scheduler


def place(
    experiment: Experiment,
    cluster: Cluster,
    *,
    kept: Sequence[Dataset] = (),
    inside: Held | None = None,
    is_attended: bool = False,
) -> Placement:
    """Decide how the experiment runs on the cluster, and refuse what could never run there.

    The `kept` datasets stay as an earlier job had them. A job that `is_attended` has a terminal.
    """
    options, site = experiment.options(cluster.name), cluster.profile
    name = options.name or experiment.name
    if options.on_login and (inside or is_attended):
        raise on_login.refusal("--in" if inside else "-i")
    if is_attended:
        defaults = RunOptions().model_dump(include=set(UNATTENDED_OPTIONS))
        options = options.model_copy(update=defaults)
    if inside:
        options = inside.overrule(options, combining.from_record(experiment.flags))
    if options.on_login:
        wanted = Resources()
    elif inside:
        wanted = inside.part_for(options)
    else:
        wanted = resources.resolve(options, cluster, packs.size(options, experiment, cluster))
    launcher, share = launchers.choose(options, wanted.share, experiment)
    usable = wanted.with_share(share)
    if not (options.force or inside or options.on_login):
        array = packs.array(list(experiment.tasks), usable.pack)
        limits.check(usable, cluster, highest_task=max(array, default=None))
    has_tasks_at_once = len(experiment.tasks) > 1 and not cluster.is_local
    service.check_port(options, experiment.service, has_tasks_at_once=has_tasks_at_once)
    variables = _checked_variables(experiment, options)
    chooses_gpus = "chooses_gpus" in experiment.signs or "CUDA_VISIBLE_DEVICES" in variables
    chooses_gpus |= service.chooses_gpus(experiment.service)
    if chooses_gpus and not options.force:
        packs.check_own_choice(usable)
        if inside:
            inside.check_own_choice(usable)
    if options.mem and site.mem_option == "none":
        messages.warn(f"{cluster.name} gives memory with the GPUs, so --mem is left out.")

    found = datasets.resolve(options, experiment.project, cluster, kept, experiment.sources)
    return Placement(
        experiment=experiment,
        cluster=cluster,
        options=options,
        name=name,
        resources=usable,
        launcher=launcher,
        allocation=directives.allocation(
            name,
            usable,
            site,
            tasks_per_node=launcher.tasks_per_node(usable),
            mail=options.mail,
            extra=options.sbatch,
        ),
        stop=stopping.choose(options, usable.seconds, _signs_of_ranks(experiment, launcher)),
        datasets=found,
        binds=[datasets.resolve_bind(bind, cluster) for bind in options.bind],
        keep=[relative_to_scratch(pattern) for pattern in options.keep],
        variables={
            **_network_variables(options, cluster),
            **(_INTERACTIVE if _starts_ranks_by_hand(experiment, launcher, share) else {}),
            **packs.variables(usable),
            **{dataset.variable: dataset.place for dataset in found if dataset.variable},
            **variables,
        },
        inside=inside,
    )


def _network_variables(options: RunOptions, cluster: Cluster) -> dict[str, str]:
    if options.on_login:
        return on_login.VARIABLES
    offline = _OFFLINE_VARIABLES if cluster.profile.internet is False else {}
    return offline | (models.VARIABLES if options.model else {})


def _signs_of_ranks(experiment: Experiment, launcher: Launcher) -> list[str]:
    """Where each rank is a shell script, a signal reaches the shell and not its Python."""
    is_shell = "shell_script" in experiment.signs and not launcher.may_choose_ranks
    return [] if is_shell else experiment.signs


def _starts_ranks_by_hand(experiment: Experiment, launcher: Launcher, usable: Resources) -> bool:
    has_gpus_to_share = launcher.name == "plain" and usable.gpus_per_node > 1
    return experiment.is_session or (has_gpus_to_share and "lightning" in experiment.signs)


def _checked_variables(experiment: Experiment, options: RunOptions) -> dict[str, str]:
    variables = experiment.variables(options)
    environment.check_names([*variables, *options.secret])
    swept = (experiment.command_of(task) for task, values in experiment.tasks.items() if values)
    secrets = environment.secrets_that_are_set(options.secret)
    passing.check(
        itertools.chain([experiment.command, experiment.service], swept), variables | secrets
    )
    return variables


def relative_to_scratch(pattern: str) -> str:
    for prefix in _SCRATCH_PREFIXES:
        pattern = pattern.removeprefix(prefix)
    if not pattern or pattern.startswith("/") or ".." in pattern.split("/"):
        raise UsageError(
            f"--keep '{pattern}' is not inside the node's scratch folder.",
            "Give a pattern relative to $SLURM_TMPDIR, such as 'checkpoints/*.pt'.",
        )
    return pattern
