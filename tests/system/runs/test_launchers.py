"""Real frameworks under each launcher. The GPUs are scheduler entries, so the work is on CPUs."""

import json
import re

import pytest
from support import faults
from support.jobs import (
    LIBRARIES,
    PYTORCH,
    TWO_NODES,
    add_cluster,
    copy_example,
    fetched,
    finish,
    log_of,
    reports,
    wait,
    write_script,
)
from support.marks import only_in_full
from support.training import assert_same_weights, prepare_digits


@pytest.mark.parametrize("gpus", [8, *only_in_full(4)])
def test_ranks_on_one_or_two_nodes_train_as_one_process_does(user, gpus):
    digits = prepare_digits(user)
    alone = finish(user, "--cluster", "local", *digits, "train.py")

    run = finish(user, "--gpus", gpus, "--cpus", "4", *digits, "train.py")

    nodes = run["history"][0]["nodes"]
    ranks = sorted(re.findall(r"rank (\d) of (\d) on (\w+), GPUs (\S+)", run["log"]))
    assert len(nodes) == gpus // 4
    assert ranks == [(str(rank), str(gpus), nodes[rank // 4], "0,1,2,3") for rank in range(gpus)]
    assert f"{nodes[-1]}: warning: GPUs were asked for, but this node has no NVIDIA" in run["log"]
    assert run["metrics"]["accuracy"] > 0.85
    assert_same_weights(user, run, alone, tolerance=1e-4)
    last = gpus - 1
    assert re.findall(r"rank \d of", log_of(user, run, "--rank", last)) == [f"rank {last} of"]


@pytest.mark.full
def test_two_jobs_on_one_node_have_their_own_port_and_gpus(user):
    user.write("ctk.toml", PYTORCH)
    meeting = user.json("ship")["remote_path"].rsplit("/", 2)[0] + "/cache"
    write_script(
        user,
        """
        import glob, json, os, sys, time, torch.distributed as dist
        dist.init_process_group("gloo")
        open(f"{sys.argv[1]}.{os.environ['CTK_RUN_ID']}", "w").close()
        while len(glob.glob(f"{sys.argv[1]}.*")) < 2: time.sleep(0.1)
        json.dump(dict(os.environ), open("/outputs/env.json", "w"))
        """,
    )
    options = ("--gpus", "1", "--sbatch=--nodelist=n009", "job.py", f"{meeting}/{user.folder.name}")

    runs = [user.json("run", *options) for _ in range(2)]

    first, second = (reports(user, wait(user, run))[0] for run in runs)
    assert first["MASTER_PORT"] != second["MASTER_PORT"]
    assert first["CUDA_VISIBLE_DEVICES"] != second["CUDA_VISIBLE_DEVICES"]


@pytest.mark.exclusive
@pytest.mark.full
def test_ranks_meet_where_a_nodes_own_name_is_a_loopback_address(user, cluster):
    user.write("ctk.toml", PYTORCH)
    write_script(
        user,
        """
        import socket, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.ones(1))
        print(f"{total.item()} at {socket.gethostbyname(socket.gethostname())}")
        """,
    )
    with faults.own_name_is_loopback(*cluster.nodes):
        run = finish(user, *TWO_NODES, "--time", "2", "job.py")

    assert run["log"].count("2.0 at 127.0.1.1") == 2


@pytest.mark.full
def test_a_failing_rank_ends_the_job_with_its_exit_code(user):
    user.write("ctk.toml", PYTORCH)
    write_script(
        user,
        """
        import os, sys, time, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 3:
            print("rank three gives up")
            sys.exit(17)
        dist.barrier() if dist.get_rank() == 0 else time.sleep(3600)
        """,
    )

    run = finish(user, *TWO_NODES, "--procs", "2", "job.py", state="failed")

    assert (run["status"], run["exit_code"]) == (17, 17)
    assert run["reason"] == "rank 3 failed with exit code 17"
    assert "rank three gives up" in run["error"]
    assert "Traceback" not in run["log"]


@pytest.mark.full
def test_a_script_with_no_distributed_code_runs_once(user):
    user.write("ctk.toml", PYTORCH)
    user.write("pkg/__init__.py", "")
    user.write("pkg/__main__.py", "import torch; print('threads', torch.get_num_threads())")

    run = finish(user, "--gpus", "2", "--cpus", "2", "--", "python", "-m", "pkg")

    assert "no sign of distributed code, so it runs once" in run["log"]
    assert re.findall(r"threads \d", run["log"]) == ["threads 2"]


LIGHTNING = """
    import json, lightning, torch
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)
        def training_step(self, batch):
            return (self.layer(batch) - 1).square().mean()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)
    model = Model()
    trainer = lightning.Trainer(max_epochs=2, num_nodes=2, devices=1, strategy="ddp")
    trainer.fit(model, torch.utils.data.DataLoader(torch.rand(16, 2), batch_size=4))
    report = [trainer.world_size, model.layer.weight.tolist()]
    json.dump(report, open(f"/outputs/{trainer.global_rank}.json", "w"))
"""
ACCELERATE = """
    import gc, json, torch
    from accelerate import Accelerator
    accelerator = Accelerator()
    layer = torch.nn.Linear(2, 1)
    model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=0.1))
    for _ in range(4):
        accelerator.backward((model(torch.rand(4, 2)) - 1).square().mean())
        optimizer.step()
    report = [accelerator.num_processes, layer.weight.tolist()]
    json.dump(report, open(f"/outputs/{accelerator.process_index}.json", "w"))
    # The model keeps Gloo's threads alive, and they can abort Python as it exits.
    model, optimizer = accelerator.free_memory(model, optimizer)
    gc.collect()
    accelerator.end_training()
"""


@pytest.mark.full
@pytest.mark.parametrize("script", [LIGHTNING, ACCELERATE], ids=["lightning", "accelerate"])
def test_libraries_run_unchanged_on_two_nodes(user, script):
    user.write("ctk.toml", LIBRARIES)
    write_script(user, script)

    first, second = reports(user, finish(user, *TWO_NODES, "job.py"))

    assert first == second
    assert first[0] == 2


def test_keras_fits_under_both_mirrored_strategies(user, cluster):
    user.write("ctk.toml", '[image]\nextends = "tensorflow"\ncuda = "none"\n')
    copy_example(user, "tensorflow")
    add_cluster(
        user, "--setup", "export http_proxy=http://127.0.0.1:9 https_proxy=http://127.0.0.1:9"
    )

    one_node = finish(user, "--gpus", "2", "--cpus", "2", "train.py", "--cpu-devices", "2")
    two_nodes = finish(user, *TWO_NODES, "train.py")

    assert re.findall(r"worker \d: \d replicas", one_node["log"]) == ["worker 0: 2 replicas"]
    assert "worker 1: 2 replicas" in two_nodes["log"]
    first, second = reports(user, two_nodes)
    assert first == second == pytest.approx([1, -2, 0.5], abs=0.05)


@pytest.mark.full
def test_jax_initializes_itself_across_nodes(user):
    user.write("ctk.toml", '[image]\nextends = "jax"\ncuda = "none"\n')
    copy_example(user, "jax")

    run = finish(user, *TWO_NODES, "train.py")

    assert "process 1 of 2: 2 devices" in run["log"]
    assert run["metrics"]["slopes"] == pytest.approx([1, -2, 0.5], abs=0.01)


@pytest.mark.full
def test_jax_behind_an_option_runs_once_on_a_node_and_can_still_initialize(user):
    user.write("ctk.toml", '[image]\nextends = "jax"\ncuda = "none"\n')
    write_script(
        user,
        """
        import os, sys, jax
        if "--many-hosts" in sys.argv:
            jax.distributed.initialize()
        print("one of", jax.process_count(), "with GPUs", os.environ["JAX_LOCAL_DEVICE_IDS"])
        """,
    )

    alone = finish(user, "--gpus", "2", "job.py")
    joined = finish(user, *TWO_NODES, "--gpus", "4", "job.py", "--many-hosts")

    assert re.findall("one of .*", alone["log"]) == ["one of 1 with GPUs 0,1"]
    assert re.findall("one of .*", joined["log"]) == ["one of 2 with GPUs 0,1"] * 2


@pytest.mark.parametrize(
    "place", [("--gpus", "4", *TWO_NODES), ("--cluster", "local", "--procs", "4")]
)
def test_srun_starts_a_task_for_each_gpu(user, place):
    write_script(
        user,
        """
        import json, os
        json.dump(dict(os.environ), open(f"/outputs/{os.environ['SLURM_PROCID']}.json", "w"))
        """,
    )

    run = finish(user, "--cpus", "6", *place, "job.py")

    assert "Launcher: srun, because the script reads its rank from Slurm" in run["log"]
    tasks = reports(user, run)
    per_node = 2 if run["job_id"] else 4
    expected = [(str(rank), str(rank % per_node), "4") for rank in range(4)]
    assert [(env["RANK"], env["LOCAL_RANK"], env["WORLD_SIZE"]) for env in tasks] == expected
    assert len({(env["MASTER_ADDR"], env["MASTER_PORT"]) for env in tasks}) == 1
    assert all(env["TRITON_CACHE_DIR"].startswith("/tmp/") for env in tasks)
    if run["job_id"]:
        assert {env["OMP_NUM_THREADS"] for env in tasks} == {"3"}
        assert all(env["CUDA_VISIBLE_DEVICES"].count(",") == 1 for env in tasks)


def test_a_sites_profile_fails_a_gpu_job_on_a_node_with_no_driver(user):
    user.write("lab.toml", "require_driver = true\ninternet = false\n")
    add_cluster(user, "--site", "lab.toml")
    write_script(user, "import os; os.makedirs(os.environ['WANDB_DIR'] + '/wandb/offline-run-1')")

    run = finish(user, "--gpus", "1", "job.py", state="failed")

    assert run["reason"] == "the node has no working NVIDIA driver"
    assert not (fetched(user, run) / "outputs").exists()


@pytest.mark.exclusive
def test_the_nodes_driver_is_bound_recorded_and_remembered(user, cluster):
    """The driver is a stand-in: a library and an nvidia-smi with no GPU behind them."""
    user.write("ctk.toml", PYTORCH)
    write_script(
        user,
        """
        import ctypes, os
        ctypes.CDLL(os.environ["TRITON_LIBCUDA_PATH"] + "/libcuda.so")
        """,
    )
    with faults.stand_in_nvidia_driver(*cluster.nodes, version="535.104.05"):
        run = finish(user, "--gpus", "1", "job.py")
        files = sorted(user.path("ctk.toml").parent.iterdir())
        checks = {check["name"]: check for check in user.json("doctor", "--gpu", check=False)}

    assert run["history"][0]["driver"] == "535.104.05"
    failed = {name for name, check in checks.items() if check["required"] and not check["ok"]}
    assert failed == {"devices", "kernel", "all-reduce"}, checks  # there is no GPU
    assert checks["all-reduce"]["detail"] == "gloo, 2 rank(s): the right sum, but on CPUs"
    nodes = re.findall(r"(\w+): 535.104.05 with 1 x NVIDIA A100", checks["driver"]["detail"])
    assert len(set(nodes)) == 2
    for name in ("job", "srun step", "staged file", "rendezvous", "outputs", "kept file"):
        assert ", ".join(nodes) in checks[name]["detail"]
    assert "B/s bus bandwidth between CPUs" in checks["bandwidth"]["detail"]
    assert sorted(user.path("ctk.toml").parent.iterdir()) == files
    facts = json.loads(user.path(user.folder / "state/ctk/clusters/tc/facts.json").read_text())
    assert set(facts["drivers"].values()) == {"535.104.05"}


@pytest.mark.gpu
def test_doctor_passes_on_a_real_gpu(laptop):
    checks = {check["name"]: check["ok"] for check in laptop.json("doctor", "--gpu")}
    assert checks["devices"] and checks["kernel"] and checks["all-reduce"]
