"""--pack, and cancelling single tasks."""

from contextlib import nullcontext

import pytest
from support import slurm, wait_until
from support.jobs import add_cluster, finish, log_of, wait, write_script

# Each task says what it has. It then waits until the test lets it go, or until all are there.
TRIAL = """
    import json, os, pathlib, socket, sys, time
    task, shared = os.environ["SLURM_ARRAY_TASK_ID"], pathlib.Path("/shared")
    open(os.environ["SLURM_TMPDIR"] + "/mine", "x").close()
    server = socket.create_server(("", int(os.environ["MASTER_PORT"])))
    names = "CUDA_VISIBLE_DEVICES OMP_NUM_THREADS SLURM_JOB_ID XLA_PYTHON_CLIENT_PREALLOCATE"
    seen = {name: os.environ.get(name) for name in names.split()}
    json.dump(seen, open("/outputs/metrics.json", "w"))
    print("this is task", task)
    (shared / task).touch()
    while len(list(shared.iterdir())) < int(sys.argv[1]): time.sleep(0.1)
    if task in os.environ.get("WAIT", "").split(): time.sleep(600)
    sys.exit(5 if task == os.environ.get("FAIL") else 0)
"""
RESUMABLE = """
    import os, sys, time
    task, attempt = int(os.environ["SLURM_ARRAY_TASK_ID"]), int(os.environ["CTK_ATTEMPT"])
    assert os.environ["TOKEN"] == "hush"
    print("working")
    if task == 1: sys.exit(3)
    while task == 2 and attempt == 1 and not os.path.exists(os.environ["CTK_STOP_FILE"]): time.sleep(0.1)
    sys.exit(75 if task == 3 or (task == 2 and attempt == 1) else 0)
"""


def states(run):
    return [task["state"] for task in run["tasks"]]


def wait_for_text(cluster, run, task, text):
    log = cluster.login.path(run["folder"]) / f"tasks/{task}/log.txt"
    wait_until(lambda: log.exists() and text in log.read_text(), timeout=300)


def wait_for_states(user, run, *expected):
    wait_until(lambda: states(user.json("status", run["id"])) == list(expected), interval=2)


def test_tasks_share_a_job_and_end_each_in_its_own_way(user, cluster):
    write_script(user, TRIAL)
    options = ("--gpus", "2", "--cpus", "8", "--env", "FAIL=1", "--env", "WAIT=2")
    run = user.json("run", "--array", "0-3", "--pack", "4", *options, "job.py", "4")
    for task in range(4):
        wait_for_text(cluster, run, task, "this is task")

    user.ctk("cancel", "--task", "2")
    ended = wait(user, run, "failed")

    assert states(ended) == ["completed", "failed", "cancelled", "completed"]
    assert [task["exit_code"] for task in ended["tasks"]] == [0, 5, 143, 0]
    seen = [task["metrics"] for task in ended["tasks"]]
    gpus = [each["CUDA_VISIBLE_DEVICES"] for each in seen]
    assert gpus[:2] == gpus[2:] and len(set(gpus)) == 2 and "," not in "".join(gpus)
    assert {each["OMP_NUM_THREADS"] for each in seen} == {"2"}
    assert {each["XLA_PYTHON_CLIENT_PREALLOCATE"] for each in seen} == {"false"}
    assert len({each["SLURM_JOB_ID"] for each in seen}) == 4
    assert log_of(user, run, "--task", "3").count("this is task") == 1
    # If the other tasks had ended by then, ctk cancelled the whole job.
    wait_until(lambda: cluster.job(f"{run['job_id']}_0")["JobState"] in ("FAILED", "CANCELLED"))


@pytest.mark.full
def test_failed_tasks_are_packed_anew_and_a_later_step_needs_them_all(user, cluster):
    write_script(user, TRIAL)
    sweep = ("--array", "0-3,200", "--pack", "2", "--max-parallel", "5")  # MaxArraySize is 101
    run = user.json("run", *sweep, "--sbatch=--begin=now+1hour", "--env", "FAIL=200", "job.py", "1")
    later = user.json("run", "--after", run["id"], "--", "true")

    cancelled = user.json("cancel", run["id"], "--task", "0-1", "--task", "3")
    assert states(cancelled) == ["cancelled", "cancelled", "pending", "cancelled", "pending"]
    assert cluster.job(f"{run['job_id']}_1")["ArrayTaskThrottle"] == "2"
    cluster.slurm("scontrol", "update", f"JobId={run['job_id']}_[1-2]", "StartTime=now")
    ended = wait(user, run, "failed")
    assert states(ended) == ["cancelled", "cancelled", "completed", "cancelled", "failed"]
    assert [task["attempts"] for task in ended["tasks"]] == [0, 0, 1, 0, 1]
    wait(user, later, "cancelled")

    fixed = ("--env", "FAIL=", "--sbatch=--begin=now", "--follow")
    again = user.json("rerun", run["id"], "--failed", *fixed)
    assert [(t["index"], t["pack"]) for t in again["tasks"]] == [(0, 0), (1, 0), (3, 1), (200, 1)]
    resumed = user.json("resume", run["id"], "--pack", "4", *fixed)
    assert [task["attempts"] for task in resumed["tasks"]] == [1, 1, 1, 1, 2]
    assert {*states(again), *states(resumed)} == {"completed"}


@pytest.mark.full
def test_each_task_has_ranks_for_its_own_gpus_and_can_be_visited(user, cluster):
    write_script(
        user,
        """
        import os, time
        print("rank", *map(os.environ.get, ("SLURM_PROCID", "SLURM_NTASKS", "CUDA_VISIBLE_DEVICES")))
        time.sleep(600)
        """,
    )
    options = ("--gpus", "4", "--cpus", "4", "--launcher", "srun", "--requeue", "1")
    run = user.json("run", "--array", "0-1", "--pack", "2", *options, "job.py")
    for task, gpus in enumerate(["0,1", "2,3"]):
        for rank in range(2):
            wait_for_text(cluster, run, task, f"rank {rank} 2 {gpus}")

    shown = user.ctk("exec", "--task", "1", "--", "printenv", "CUDA_VISIBLE_DEVICES").stdout
    assert shown.strip() == "2,3"
    assert states(user.json("cancel", "--task", "0")) == ["cancelled", "running"]
    assert states(user.json("cancel")) == ["cancelled", "cancelled"]
    left = f"ctk-{run['id']}-*"
    assert not [path for node in cluster.nodes for path in node.path("/localscratch").rglob(left)]


@pytest.mark.full
@pytest.mark.parametrize(
    "notice",
    # The second site has a third node, so there the other job preempts nothing.
    ["USR1", pytest.param("preemption", marks=[pytest.mark.exclusive, pytest.mark.first_site])],
)
def test_only_unfinished_tasks_start_again(user, cluster, notice):
    write_script(user, RESUMABLE)
    user.env["TOKEN"] = "hush"
    options = ("--partition", "low", "--time", "20", "--requeue", "1", "--secret", "TOKEN")
    with slurm.with_cgroups(cluster) if notice == "preemption" else nullcontext():
        run = user.json("run", "--array", "0-3", "--pack", "4", *options, "job.py")
        wait_for_states(user, run, "completed", "failed", "running", "pending")
        if notice == "USR1":
            cluster.login.sh(f"scancel --batch --signal=USR1 {run['job_id']}")
        else:
            cluster.login.sh("sbatch -p high --exclusive --nodes=2 -o /dev/null --wrap=true")
        ended = wait(user, run, "failed")

    codes = [[attempt["exit_code"] for attempt in task["history"]] for task in ended["tasks"]]
    assert codes == [[0], [3], [75, 0], [75, 75]]
    assert "no requeues left" in ended["tasks"][3]["reason"]
    assert not list(cluster.login.path(run["folder"]).glob("tasks/*/secrets"))


@pytest.mark.full
@pytest.mark.exclusive
def test_a_task_that_uses_up_the_memory_spares_the_other(user, cluster):
    write_script(
        user,
        """
        import os, time
        if os.environ["SLURM_ARRAY_TASK_ID"] == "0": memory = bytearray(b"x") * (2 << 30)
        while not os.path.exists("/shared/go"): time.sleep(0.1)
        """,
    )
    with slurm.with_cgroups(cluster):
        run = user.json("run", "--array", "0-1", "--pack", "2", "--mem", "400M", "job.py")
        wait_for_states(user, run, "out_of_memory", "running")
        cluster.login.sh(f"touch {run['folder']}/shared/go")
        ended = wait(user, run, "out_of_memory")
    assert states(ended) == ["out_of_memory", "completed"]
    assert "smaller --pack" in ended["next_step"]


@pytest.mark.full
def test_a_pack_unpacks_the_image_and_stages_the_data_once(user, cluster):
    user.write("lab.toml", "unpack_images = true\n")
    add_cluster(user, "--site", "lab.toml", "--root", user.json("cluster", "list")[0]["root"])
    cluster.login.write(cluster.scratch / "set/labels.txt", "cat")
    write_script(user, "print('read', open('/data/set/labels.txt').read())")
    stage = ("--stage", f"set={cluster.scratch}/set")

    log = finish(user, "--array", "0-2", "--pack", "3", *stage, "job.py")["log"]

    assert [log.count(text) for text in ("unpacking the", "staging 'set'", "read cat")] == [1, 1, 3]


@pytest.mark.full
@pytest.mark.parametrize("where", ["array", "allocation", "local"])
def test_a_task_of_any_sweep_can_be_cancelled(user, cluster, where):
    write_script(user, TRIAL)
    sweep = ("--array", "0-2", "--max-parallel", "1", "--env", "WAIT=0 1", "job.py", "1")
    held = user.json("alloc") if where == "allocation" else None
    place = ("--in", held["id"]) if held else ("--cluster", "local") if where == "local" else ()
    running = user.start("run", "--follow", *place, *sweep)
    wait_until(lambda: "this is task 0" in user.ctk("logs", check=False).stdout, interval=2)

    assert states(user.json("cancel", "--task", "1")) == ["running", "cancelled", "pending"]
    user.ctk("cancel", "--task", "0")

    ended = wait(user, user.json("status"), "cancelled")
    assert states(ended) == ["cancelled", "cancelled", "completed"]
    assert running.wait(timeout=120) != 0
    assert user.json("resume", "--env", "WAIT=", "--follow")["state"] == "completed"
