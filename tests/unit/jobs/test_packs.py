"""--pack: what a pack asks of Slurm, and how its tasks run and end."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import wait_until

import ctk
from ctk.clusters.slurm import JobReport, parse_array
from ctk.common.errors import UsageError
from ctk.jobs import library
from ctk.runs.state import packs

TASK = "$APPTAINERENV_SLURM_ARRAY_TASK_ID"


@pytest.fixture
def script(project):
    ctk.add_cluster("narval", site="narval", account="def-lab")
    return lambda **options: ctk.dry_run("train.py", cluster="narval", **options)


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        (
            {"gpus": 1, "pack": 8, "cpus": 12},
            ["--array=0-2\n", "--cpus-per-task=12\n", " cpus_per_task=1 ", "PREALLOCATE=false"],
        ),
        ({"gpus": 4, "pack": 2, "launcher": "torchrun"}, [":4\n", "per_node=2 procs_per_node=2"]),
        ({"gpus": 4, "pack": 2, "launcher": "srun"}, ["-per-node=1\n", "\ntasks_per_node=2 "]),
        (
            {"pack": 5, "procs": 2},
            ["--cpus-per-task=10\n", "pack_size=5 pack_gpus=0 all_tasks=0-19"],
        ),
        ({"pack": 4, "max_parallel": 9}, ["--array=0-4%2\n"]),
        ({"pack": 1}, ["--array=0-19\n", "/tasks/%a/log.txt"]),
    ],
)
def test_the_job_has_the_resources_and_each_task_a_share(script, options, lines):
    text = script(array="0-19", **options)
    assert [line for line in lines if line not in text] == []
    assert len(text.splitlines()) <= 70


def test_only_a_shared_gpu_changes_how_frameworks_take_memory(script):
    own = {"TF_FORCE_GPU_ALLOW_GROWTH": "false"}
    assert "ALLOW_GROWTH" not in script(array="0-3", gpus=4, pack=4)
    assert "ALLOW_GROWTH=true" not in script(array="0-3", gpus=1, pack=4, env=own)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"array": None, "pack": 2}, "this run is no sweep"),
        ({"gpus": 4, "pack": 3}, "3 tasks cannot share 4 GPUs evenly.*--pack 2 or --pack 4"),
        ({"gpus": 2, "pack": 5}, "--pack 4 or --pack 6"),
        ({"gpus": 8, "pack": 8}, "share one node.*--gpus 4"),
        ({"pack": 8, "max_parallel": 2}, "--max-parallel 16"),
        ({"pack": 1001}, "at most 1,000"),
        ({"gpus": 2, "pack": 2, "env": {"CUDA_VISIBLE_DEVICES": "0"}}, "the same GPU"),
    ],
)
def test_a_pack_that_cannot_work_is_refused(script, options, message):
    with pytest.raises(UsageError, match=re.compile(message, re.DOTALL)):
        script(**{"array": "0-19", **options})


def test_a_pack_in_ctk_toml_counts_only_for_sweeps_on_a_cluster(project, script):
    (project / "ctk.toml").write_text("[run]\npack = 4\n")
    assert "run_pack" in script(array="0-7")
    assert "run_pack" not in script()
    assert "run_pack" not in ctk.dry_run("train.py", cluster="local", array="0-7")


def start_pack(sim, run, pack, work, **variables):
    """Start job.sh as Slurm would, with `work` in each container's place."""
    queue = sim.folder / "queue"
    queue.write_text(f"{run.job_id}_{pack}|RUNNING|None|N/A|{run.folder}\n")
    env = os.environ | {
        "SLURM_JOB_ID": f"{run.job_id}{pack}",
        "SLURM_ARRAY_JOB_ID": run.job_id,
        "SLURM_ARRAY_TASK_ID": str(pack),
        "STAND_IN_WORK": work,
        **variables,
    }
    with Path(run.folder, f"pack.{pack}.log").open("a") as log:
        return subprocess.Popen(["bash", f"{run.folder}/job.sh"], env=env, stdout=log, stderr=log)


def states(run):
    return {task.index: task.state for task in ctk.status(run).tasks}


def test_packs_take_the_tasks_in_order_and_the_last_may_have_fewer(sim):
    run = sim.submit(array="1,4-6,9", pack=3, gpus="a100:3", force=True)
    work = f"""echo "{TASK} of $SLURM_ARRAY_TASK_COUNT on $CUDA_VISIBLE_DEVICES"
        [ {TASK} != 4 ] && [ "$APPTAINERENV_SLURM_MEM_PER_NODE" = 300 ]"""
    job = {"CUDA_VISIBLE_DEVICES": "5,2,7", "SLURM_MEM_PER_NODE": "900"}

    codes = [start_pack(sim, run, pack, work, **job).wait() for pack in (0, 1)]
    sim.set_queue(run)

    assert codes == [1, 0]
    said = re.findall(r"\d of 5 on .*", ctk.logs(run))
    assert sorted(said) == [f"{n} of 5 on {gpu}" for n, gpu in zip("14569", "52752", strict=True)]
    assert [index for index, state in states(run).items() if state != "completed"] == [4]
    assert not list(sim.folder.glob("ctk-*"))


def test_a_task_ends_while_its_pack_runs_and_leaves_no_process(sim):
    run = sim.submit(array="0-2", pack=3)
    pid_file = sim.folder / "worker"
    work = f"""case {TASK} in
        0) sleep 600 & echo $! >{pid_file} ;;
        1) exec sleep 600 ;;
        2) until [ -e {sim.folder}/go ]; do sleep 0.1; done ;;
    esac"""
    job = start_pack(sim, run, 0, work)
    try:
        wait_until(lambda: states(run) == {0: "completed", 1: "running", 2: "running"})
        worker = Path(f"/proc/{pid_file.read_text().strip()}/cmdline")
        wait_until(lambda: not worker.exists() or not worker.read_bytes())
        after = ctk.cancel(run, task=[0, 1])
    finally:
        (sim.folder / "go").touch()

    assert [task.state for task in after.tasks] == ["completed", "cancelled", "running"]
    assert job.wait() == 143
    assert states(run)[2] == "completed"


def test_a_time_limit_is_known_after_slurm_has_forgotten_the_pack(sim):
    run = sim.submit(array="0-1", pack=2)
    job = start_pack(sim, run, 0, f"[ {TASK} = 0 ] || {{ echo busy; exec sleep 600; }}")
    wait_until(lambda: states(run)[0] == "completed" and "busy" in ctk.logs(run))

    with Path(run.folder, "pack.0.log").open("a") as log:
        log.write("error: *** JOB 1010 ON n1 CANCELLED AT 2026-01-01T00:00 DUE TO TIME LIMIT ***\n")
    job.terminate()
    job.wait()
    sim.set_queue(run)

    assert states(run) == {0: "completed", 1: "timeout"}


def test_a_preemption_is_noted_for_the_whole_pack(tmp_path):
    code = f"""source {library.FOLDER}/requeue.sh
        scheduler=slurm warn_seconds=60 CTK_PACK_DIR=$PWD attempt_dir=of-a-task-that-ended
        notice_preemption
        kill -USR1 $$"""
    subprocess.run(["bash", "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "preempted").exists()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("2,7-8", "has no tasks 7-8.*tasks 0-3"),
        ("last", "takes numbers"),
        (-1, "takes"),
    ],
)
def test_a_wrong_task_cancels_nothing(sim, task, message):
    run = sim.submit(array="0-3")
    with pytest.raises(UsageError, match=re.compile(message, re.DOTALL)):
        ctk.cancel(run, task=task)
    assert set(states(run).values()) == {"pending"}


def test_a_run_that_is_no_sweep_has_no_task_to_cancel(sim):
    with pytest.raises(UsageError, match="is no sweep"):
        ctk.cancel(sim.submit(), task=0)


@pytest.mark.parametrize(
    ("pack", "notes", "was_cancelled", "expected"),
    [
        ("RUNNING", {"exit_code": "0"}, False, "running"),  # it still tidies up
        ("RUNNING", {"exit_code": "75", "stopped": "asked"}, False, "pending"),
        ("RUNNING", {"exit_code": "75", "stopped": "asked"}, True, "cancelled"),
        ("RUNNING", {"started": "1"}, True, "running"),
        ("PENDING", {}, True, "cancelled"),
        ("NODE_FAIL", {"started": "1"}, False, "failed"),
        ("NODE_FAIL", {"exit_code": "0"}, False, None),
        ("OUT_OF_MEMORY", {"exit_code": "1", "final": "7 1"}, False, None),
        ("COMPLETED", {}, False, None),
    ],
)
def test_what_a_packs_state_says_of_a_task(pack, notes, was_cancelled, expected):
    report = JobReport("7", 0, pack, "None", None, "/run")
    own = packs.report_on_task(report, notes, was_cancelled=was_cancelled)
    assert (own and own.state) == expected


@pytest.mark.linux
@pytest.mark.parametrize("is_confined", [True, False])
def test_tasks_divide_all_cores_but_only_where_slurm_confines_the_job(is_confined):
    cores = os.sched_getaffinity(0)

    def shares(count):
        code = f"""source {library.FOLDER}/node_share.sh
            SLURM_CPUS_ON_NODE={len(cores) if is_confined else len(cores) + 1}
            for ((position = 0; position < {count}; position++)); do
                (bind_to_share $position {count}; grep Cpus_allowed_list /proc/self/status)
            done"""
        lines = subprocess.check_output(["bash", "-c", code], text=True).splitlines()
        return [set(parse_array(line.split()[1])) for line in lines]

    own = [{core} if is_confined else cores for core in sorted(cores)]
    assert shares(len(cores)) == own
    assert shares(2 * len(cores))[1::2] == own
    assert set.union(*shares(3)) == cores
