"""Each process learns the same rank in every way, whoever starts it. The work is on CPUs."""

import re

import pytest
from support.jobs import LIBRARIES, PYTORCH, TWO_NODES, copy_example, finish, log_of, reports
from support.jobs import write_script as write
from support.marks import only_in_full

MPI = '[image]\nextends = "mpi"\n'
# It looks at Slurm's variables first, picks its own port if told to, and takes --local_rank.
FIT = """
    import argparse, json, os, socket
    import torch, torch.distributed as dist
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int, default=0)
    parser.add_argument("--own-port", action="store_true")
    parser.add_argument("name")
    args, env = parser.parse_args(), os.environ
    slurm = [int(env[f"SLURM_{name}"]) for name in ("PROCID", "LOCALID", "NTASKS")]
    if args.own_port:
        env["MASTER_PORT"] = str(15000 + int(env["SLURM_JOB_ID"]))
    dist.init_process_group("gloo", rank=slurm[0], world_size=slurm[2])
    dist.all_reduce(total := torch.tensor(slurm[0] + 1))
    report = {
        "slurm": slurm, "torchrun": [int(env["RANK"]), int(env["LOCAL_RANK"]), int(env["WORLD_SIZE"])],
        "argument": args.local_rank, "total": total.item(), "node": socket.gethostname(),
        "gpus": env.get("CUDA_VISIBLE_DEVICES"), "cores": env["SLURM_CPUS_PER_TASK"],
    }
    json.dump(report, open(f"/outputs/{args.name}{slurm[0]}.json", "w"))
    dist.destroy_process_group()  # or gloo's threads can abort Python as it exits
    print("done", args.name)
"""


def assert_one_world(user, run, name, *, procs):
    found, size = reports(user, run, f"{name}*.json"), 2 * procs
    places = [[rank, rank % procs, size] for rank in range(size)]
    assert [each["slurm"] for each in found] == [each["torchrun"] for each in found] == places
    assert [each["argument"] for each in found] == [local for _, local, _ in places]
    assert {each["total"] for each in found} == {size * (size + 1) // 2}
    nodes = run["history"][0]["nodes"]
    assert [each["node"] for each in found] == [nodes[rank // procs] for rank in range(size)]
    assert sorted(re.findall(rf"(?m)^\[rank (\d)\] done {name}$", run["log"])) == [
        str(rank) for rank in range(size)
    ]
    return found


@pytest.mark.parametrize("launcher", ["auto", *only_in_full("srun")])
def test_every_convention_gives_the_same_rank_and_gpu(user, launcher):
    user.write("ctk.toml", PYTORCH)
    write(user, FIT)

    options = ("--gpus", "4", "--cpus", "6", "--launcher", launcher, "--one-gpu-per-task")
    run = finish(user, *TWO_NODES, *options, "job.py", "--own-port", "fit")

    found = assert_one_world(user, run, "fit", procs=2)
    assert len({(each["node"], int(each["gpus"])) for each in found}) == 4
    assert {each["cores"] for each in found} == {"3"}


@pytest.mark.parametrize("procs", [1, *only_in_full(2)])
def test_the_users_own_launchers_join_the_nodes(user, procs):
    user.write("ctk.toml", LIBRARIES)
    write(user, FIT)
    write(
        user,
        """
        set -e
        torchrun job.py torchrun
        uv run --frozen accelerate launch --mixed_precision no -m job accelerate
        deepspeed job.py deepspeed
        """,
        "go.sh",
    )

    run = finish(user, *TWO_NODES, "--procs", procs, "--time", "10", "go.sh")

    assert "Launcher: own, because the command starts torchrun itself" in run["log"]
    assert "ctk: warning" not in run["log"]
    for name in ("torchrun", "accelerate", "deepspeed"):
        assert_one_world(user, run, name, procs=procs)
    assert log_of(user, run, "--rank", "1").count("done ") == 3


@pytest.mark.full
def test_a_command_that_is_torchrun_or_has_accelerates_config_joins_the_nodes(user):
    user.write("ctk.toml", LIBRARIES)
    write(user, FIT)
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 8\n"
    user.write("one.yaml", f"{config}num_machines: 1\nmachine_rank: 0\nuse_cpu: false\n")

    for command in ("torchrun --nproc_per_node=2", "accelerate launch --config_file one.yaml"):
        run = finish(user, *TWO_NODES, "--gpus", "4", "--", *command.split(), "job.py", "fit")
        assert_one_world(user, run, "fit", procs=2)


@pytest.mark.full
def test_a_launcher_that_turns_out_to_make_its_own_world_is_stopped(user):
    user.write("ctk.toml", PYTORCH)
    write(user, FIT)
    write(
        user,
        'torchrun --nnodes "$(echo 1)" --node_rank $((0)) $(echo --standalone) job.py a',
        "go.sh",
    )

    run = finish(user, *TWO_NODES, "go.sh", state="failed")

    assert run["reason"] == "the command's launcher did not join the job's nodes"
    assert "done a" not in run["log"]


FAILING = """
    import os, torch.distributed as dist
    dist.init_process_group("gloo")
    if dist.get_rank() == int(os.environ["WORLD_SIZE"]) - 1:
        raise ValueError("the last rank's own mistake")
    dist.barrier()
"""


@pytest.mark.parametrize(
    "start", ["--", *only_in_full("--launcher srun", "-- torchrun", "--cluster local")]
)
def test_one_failure_is_shown_once(user, start):
    user.write("ctk.toml", PYTORCH)
    write(user, FAILING)

    run = finish(user, *TWO_NODES, "--procs", "2", *start.split(), "job.py", state="failed")

    last = 1 if "local" in start else 3
    log = log_of(user, run)
    assert run["reason"] == f"rank {last} failed with exit code 1"
    assert log.count("Traceback") == 1, log
    assert log.endswith(f"[rank {last}] ValueError: the last rank's own mistake\n")


def test_mpi_ranks_make_one_world_of_two_nodes(user):
    user.write("ctk.toml", MPI)
    copy_example(user, "mpi")
    write(
        user,
        "echo once; mpirun -x HOME --bind-to none -n 3 python pi.py | sort >/outputs/pi",
        "go.sh",
    )

    run = finish(user, *TWO_NODES, "--procs", "2", "pi.py")
    by_hand = finish(user, *TWO_NODES, "--procs", "2", "go.sh")

    assert_pi(run)
    assert by_hand["log"].count("once\n") == 1
    lines = (user.path(user.json("fetch", by_hand["id"])["path"]) / "outputs/pi").read_text()
    # mpirun may join two ranks' lines, since print writes the end of a line by itself.
    assert sorted(re.findall(r"rank (\d) of 3 on (\w+)", lines)) == [
        ("0", "n009"),
        ("1", "n009"),
        ("2", "n010"),
    ]


def assert_pi(run):
    nodes = run["history"][0]["nodes"]
    assert sorted(re.findall(r"(?m)^\[rank .*", run["log"])) == [
        f"[rank {rank}] rank {rank} of 4 on {nodes[rank // 2]}: pi is 3.141593" for rank in range(4)
    ]


@pytest.mark.full
@pytest.mark.parametrize("mpi", [None, "openmpi>=5", "mpich"])
def test_each_mpi_joins_the_nodes_and_ends_at_a_ranks_exception(user, mpi):
    user.write(
        "ctk.toml",
        f'[image]\nconda = ["{mpi}", "mpi4py", "numpy"]\npython = "3.12"' if mpi else MPI,
    )
    copy_example(user, "mpi")
    write(
        user,
        """
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 2:
            raise ValueError("rank two's own mistake")
        MPI.COMM_WORLD.barrier()
        """,
    )

    assert_pi(finish(user, *TWO_NODES, "--procs", "2", "pi.py"))
    here = finish(user, "--cluster", "local", "--", "mpirun", "-n", "2", "python", "pi.py")
    alone = finish(user, "--time", "5", "--requeue", "1", "pi.py")
    failed = finish(user, *TWO_NODES, "--procs", "2", "--time", "3", "job.py", state="failed")

    assert "[rank 1] rank 1 of 2" in here["log"]
    assert "rank 0 of 1" in alone["log"]
    assert failed["reason"].startswith("rank 2 failed"), failed["log"]
    assert failed["log"].count("Traceback") == 1
    assert "rank two's own mistake" in failed["error"]
