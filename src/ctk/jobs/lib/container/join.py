"""join.py ADDRESSES PORT NODE PROCS log=yes|no accelerate|deepspeed ARGUMENT...

Runs the image's own `accelerate launch` or `deepspeed`, which read no variables about the job. It
gives them the job's nodes as options, ahead of the user's, and has them start each rank through
rank.sh. It uses their own parsers, so it knows their options in every version.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    addresses: list[str]
    port: str
    node: int
    procs: int
    log: str

    def rank_command(self, script: list[str], *, is_module: bool, is_program: bool) -> list[str]:
        python = [] if is_program else [sys.executable, "-um" if is_module else "-u"]
        return ["/bin/sh", "/tmp/.ctk/rank.sh", self.log, *python, *script]


def run_accelerate(job: Job, words: list[str]) -> None:
    launch = import_module("accelerate.commands.launch")
    given = launch.launch_command_parser().parse_args(words)
    options, script = split(words, given.training_script_args)
    has_config = given.config_file or Path(launch.default_config_file).is_file()
    config = launch.load_config_from_file(given.config_file) if has_config else None

    added = ["--no_python", f"--main_process_port={job.port}"]
    processes = given.num_processes or len(job.addresses) * job.procs
    # A config file describes one machine well enough, but cannot know the nodes of a job.
    if len(job.addresses) > 1 or not config:
        added += [f"--num_processes={processes}", f"--num_machines={len(job.addresses)}"]
        added += [f"--machine_rank={job.node}", f"--main_process_ip={job.addresses[0]}"]
        added += ["--rdzv_backend=static", "--same_network"]
        added += ["--deepspeed_multinode_launcher=standard"]  # the others need SSH
        kinds = ("multi_gpu", "use_deepspeed", "use_fsdp", "use_megatron_lm")
        is_distributed = any(getattr(given, kind, False) for kind in kinds) or (
            config and config.distributed_type.value not in ("NO", "MULTI_CPU")
        )
        # Otherwise it would start one process on each node, which knows nothing of the others.
        if processes > 1 and not is_distributed:
            added.append("--multi_gpu")
            if given.cpu:
                options.remove("--cpu")
                os.environ["ACCELERATE_USE_CPU"] = "true"

    rank = job.rank_command(script, is_module=given.module, is_program=given.no_python)
    sys.argv = ["accelerate launch", *added, *without_module(options), *rank]
    launch.main()


def run_deepspeed(job: Job, words: list[str]) -> None:
    runner = import_module("deepspeed.launcher.runner")
    given = runner.parse_args(words)
    options, script = split(words, given.user_args)
    if not given.no_local_rank:  # DeepSpeed would give it to rank.sh, not to the script
        os.environ["CTK_LOCAL_RANK_OPTIONS"] = f"/{Path(script[0]).name}=--local_rank/"

    options = ["--no_python", "--no_local_rank", f"--master_port={job.port}", *options]
    if len(job.addresses) > 1:
        if not hasattr(given, "no_ssh"):
            sys.exit(
                "ctk: this DeepSpeed needs SSH for several nodes; use a version that has --no_ssh."
            )
        hosts = Path("/tmp/.ctk/deepspeed.hosts")
        hosts.write_text("".join(f"{address} slots={job.procs}\n" for address in job.addresses))
        options += [f"--hostfile={hosts}", "--no_ssh", f"--node_rank={job.node}"]
        options += [f"--master_addr={job.addresses[0]}"]
        # DeepSpeed numbers each node's GPUs from 0, and these may be other jobs' GPUs.
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            os.environ["CTK_OWN_GPUS"] = os.environ["CUDA_VISIBLE_DEVICES"]

    rank = job.rank_command(script, is_module=given.module, is_program=given.no_python)
    runner.main([*without_module(options), *rank])


def split(words: list[str], script_arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the launcher's own options, and the script with its arguments."""
    start = len(words) - len(script_arguments) - 1
    return [word for word in words[:start] if word != "--"], words[start:]


def without_module(options: list[str]) -> list[str]:
    return [word for word in options if word not in ("-m", "--module")]


if __name__ == "__main__":
    del sys.path[0]  # this folder, which is not for the launcher's imports
    addresses, port, node, procs, log, name, *arguments = sys.argv[1:]
    this_job = Job(addresses.split(), port, int(node), int(procs), log)
    if name == "accelerate":
        run_accelerate(this_job, arguments[1:])
    else:
        run_deepspeed(this_job, arguments)
