"""The one table of the options that start a run. Flags, ctk.toml and Python all follow it."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ctk.common import userfiles
from ctk.common.fields import Duration, Memory, Text
from ctk.jobs.option_types import Binds, Datasets, PathText, Runs, Sweep, Variables, Words

LauncherName = Literal["torchrun", "tensorflow", "jax", "srun", "mpi", "own", "plain"]


class Use(enum.Flag):
    """The commands that take an option besides `ctk run`, which takes every option."""

    RUN = 0  # no other command. As the empty set, it is part of every option's use
    RERUN = enum.auto()
    RESUME = enum.auto()
    SHELL = enum.auto()  # and notebook
    ALLOC = enum.auto()
    SESSION = SHELL | ALLOC
    REPEAT = RERUN | RESUME
    ALL = REPEAT | SESSION


class Group(enum.Enum):
    """The headings of `ctk run --help`."""

    TARGET = "Cluster and image"
    RESOURCES = "Resources"
    DATA = "Data and variables"
    LONG_JOBS = "Long jobs"
    SWEEPS = "Sweeps and chains"
    CHECKS = "Name, checks and output"


@dataclass(frozen=True)
class Option:
    group: Group
    use: Use
    metavar: str  # what stands for its value in the help
    help: str
    is_portable: bool = True  # whether it still holds when a run is repeated on another cluster
    variable: str | None = None  # the environment variable that gives it


# fmt: off
class RunOptions(userfiles.Settings):
    cluster: Annotated[str | None, Option(
        Group.TARGET, Use.RERUN | Use.SESSION, "NAME",
        "A cluster's profile, or 'local' for this machine.")] = None
    image: Annotated[PathText | None, Option(
        Group.TARGET, Use.SESSION, "SOURCE",
        "Anything that `ctk build` takes. cluster:PATH is a SIF on the cluster.")] = None
    on_login: Annotated[bool, Option(
        Group.TARGET, Use.RUN, "",
        "Run a short command, such as a download, on the login node.")] = False

    gpus: Annotated[Text | None, Option(
        Group.RESOURCES, Use.ALL, "[TYPE:]N",
        "GPUs in total, on the fewest nodes that split them evenly.")] = None
    nodes: Annotated[PositiveInt | None, Option(
        Group.RESOURCES, Use.REPEAT | Use.ALLOC, "N", "The number of nodes.")] = None
    procs: Annotated[PositiveInt | None, Option(
        Group.RESOURCES, Use.REPEAT, "N",
        "Processes on each node. Default: one for each GPU.")] = None
    cpus: Annotated[PositiveInt | None, Option(
        Group.RESOURCES, Use.ALL, "N", "Cores on each node. Default: the GPUs' share.")] = None
    mem: Annotated[Memory | None, Option(
        Group.RESOURCES, Use.ALL, "SIZE",
        "Memory on each node, such as 32G. Default: the GPUs' share.")] = None
    time: Annotated[Duration | None, Option(
        Group.RESOURCES, Use.ALL, "TIME", "Time limit, such as 90m, 3h, 2d or 1-12:00:00.")] = None
    account: Annotated[Text | None, Option(
        Group.RESOURCES, Use.ALL, "NAME", "Slurm account.",
        is_portable=False, variable="CTK_ACCOUNT")] = None
    partition: Annotated[Text | None, Option(
        Group.RESOURCES, Use.ALL, "NAME", "Slurm partition.",
        is_portable=False, variable="CTK_PARTITION")] = None
    qos: Annotated[Text | None, Option(
        Group.RESOURCES, Use.ALL, "NAME", "Slurm quality of service.",
        is_portable=False, variable="CTK_QOS")] = None
    name: Annotated[str | None, Option(
        Group.CHECKS, Use.REPEAT | Use.ALLOC, "NAME",
        "The run's name, which other commands take for RUN. Default: the script's.")] = None
    mail: Annotated[str | None, Option(
        Group.CHECKS, Use.REPEAT, "ADDRESS", "Mail this address when the job ends.")] = None
    sbatch: Annotated[Words, Option(
        Group.RESOURCES, Use.ALL, "OPTION",
        "Any other sbatch option, such as --sbatch=--constraint=nvlink.", is_portable=False)] = []
    launcher: Annotated[Literal["auto", LauncherName], Option(
        Group.RESOURCES, Use.RUN, "KIND",
        "What starts the processes: auto, torchrun, tensorflow, jax, srun, mpi, own or plain.",
    )] = "auto"
    one_gpu_per_task: Annotated[bool, Option(
        Group.RESOURCES, Use.REPEAT, "",
        "Show each process only its own GPU, for code that calls it cuda:0.")] = False
    service: Annotated[str | None, Option(
        Group.RESOURCES, Use.RUN, "COMMAND",
        "A server to run beside the job, at $CTK_SERVICE_HOST and $CTK_SERVICE_PORT.")] = None
    service_port: Annotated[int | None, Field(ge=1024, le=65535), Option(
        Group.RESOURCES, Use.REPEAT, "N",
        "The port that the server listens on. Default: ctk chooses a free one.")] = None

    data: Annotated[Datasets, Option(
        Group.DATA, Use.ALL, "NAME=SOURCE",
        "Bind a dataset read-only at /data/NAME, or at NAME if that is a path such as ./data. "
        "SOURCE is a path on the cluster, local:PATH to upload, or run:RUN for a run's "
        "outputs.")] = {}
    stage: Annotated[Datasets, Option(
        Group.DATA, Use.ALL, "NAME=SOURCE[:rw]",
        "Like --data, but first copied or unpacked to each node. :rw makes it writable.")] = {}
    model: Annotated[Words, Option(
        Group.DATA, Use.SESSION, "ID[@REVISION]",
        "Put a Hugging Face model in the cluster's cache before the job.")] = []
    bind: Annotated[Binds, Option(
        Group.DATA, Use.ALL, "SRC[:DST[:ro|rw]]", "Bind another path of the cluster.")] = []
    keep: Annotated[Words, Option(
        Group.DATA, Use.SESSION, "GLOB",
        "Copy these files from $SLURM_TMPDIR to /outputs, however the job ends.")] = []
    env: Annotated[Variables, Option(
        Group.DATA, Use.ALL, "NAME=VALUE", "Set a variable in the container.")] = {}
    env_file: Annotated[Words, Option(
        Group.DATA, Use.SESSION, "FILE", "Set the variables of a .env file.")] = []
    secret: Annotated[Words, Option(
        Group.DATA, Use.SESSION, "NAME",
        "Pass a variable from your environment without recording it.")] = []

    requeue: Annotated[NonNegativeInt | None, Option(
        Group.LONG_JOBS, Use.REPEAT, "N",
        "Continue past time limits and preemption, at most N times.")] = None
    warn: Annotated[Duration | None, Option(
        Group.LONG_JOBS, Use.REPEAT, "TIME",
        "How long before the limit $CTK_STOP_FILE appears. Default: at most 5m.")] = None
    signal: Annotated[Text | None, Option(
        Group.LONG_JOBS, Use.REPEAT, "SIGNAL",
        "Send the ranks this signal, such as USR1, when that file appears.")] = None

    sweep: Annotated[Sweep, Option(
        Group.SWEEPS, Use.RUN, "KEY=V1,V2",
        "Run each combination as a task of one job array.")] = {}
    sweep_file: Annotated[PathText | None, Option(
        Group.SWEEPS, Use.RUN, "FILE",
        "Run each row of a CSV or JSON Lines file as a task.")] = None
    array: Annotated[Text | None, Option(
        Group.SWEEPS, Use.RUN, "SPEC", "A plain job array, such as 0-9.")] = None
    max_parallel: Annotated[PositiveInt | None, Option(
        Group.SWEEPS, Use.REPEAT, "N", "The most tasks that run at once.")] = None
    pack: Annotated[PositiveInt | None, Option(
        Group.SWEEPS, Use.REPEAT, "N",
        "Run N tasks at once in each allocation. They share its GPUs and cores evenly.")] = None
    after: Annotated[Runs, Option(
        Group.SWEEPS, Use.RUN, "RUN",
        "Start only when this run has completed. Repeat it for several.")] = []
    smoke: Annotated[str | None, Option(
        Group.SWEEPS, Use.RUN, "ARGS",
        "First run a short trial with these arguments added.")] = None

    require_clean: Annotated[bool, Option(
        Group.CHECKS, Use.RUN, "", "Refuse uncommitted code.")] = False
    force: Annotated[bool, Option(
        Group.CHECKS, Use.ALL, "", "Skip the checks that ctk makes before it submits.")] = False
    follow: Annotated[bool, Option(
        Group.CHECKS, Use.REPEAT, "", "Show the log, and exit with the job's exit code.")] = False
# fmt: on


OPTIONS: dict[str, Option] = {
    name: next(item for item in field.metadata if isinstance(item, Option))
    for name, field in RunOptions.model_fields.items()
}


def taken_by(use: Use) -> list[str]:
    """The names of the options that a command takes."""
    return [name for name, option in OPTIONS.items() if use in option.use]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
