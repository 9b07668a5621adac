"""Nothing is lost and nothing runs twice, whatever breaks."""

import json
import os
import signal

import pytest
from support import faults, slurm, wait_until
from support.jobs import add_cluster, finish, log_of, wait, wait_for_output, write_script
from support.marks import only_in_full

TICKER = """
    import os, time
    for tick in range(100000):
        print("tick", tick)
        if os.path.exists("/outputs/go"): break
        time.sleep(0.05)
"""
# Stand-ins in front of the real sbatch, which lose or garble its answer.
LOSSY_SBATCH = {
    "timeout": 'real "$@" >/dev/null; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1',
    "chatter": 'echo "Your quota is"; echo 4096; real "$@"; echo "Have a nice day"',
    "silence": 'real "$@" >/dev/null',
}


def wrap_sbatch(user, cluster, body):
    script = f'#!/bin/bash\nreal() {{ PATH=${{PATH#*:}} sbatch "$@"; }}\n[[ $1 != --test-only ]] || exit 0\n{body}\n'
    cluster.login.write(cluster.scratch / "bin/sbatch", script, mode=0o755)
    add_cluster(user, "--setup", f"PATH={cluster.scratch}/bin:$PATH")


def jobs_named(cluster, name):
    return cluster.slurm(
        "squeue", "--noheader", "--states=all", f"--name={name}", "--format=%i"
    ).split()


@pytest.mark.parametrize("fault", ["timeout", *only_in_full("chatter", "silence")])
def test_a_job_whose_answer_is_lost_is_found(user, cluster, fault):
    wrap_sbatch(user, cluster, LOSSY_SBATCH[fault])
    write_script(user, "pass")

    run = user.json("run", "--name", user.folder.name, "--sbatch=--hold", "job.py")

    assert jobs_named(cluster, user.folder.name) == [run["job_id"]]


@pytest.mark.parametrize("moment", [*only_in_full("before"), "after"])
@pytest.mark.parametrize("fault", ["cut", *only_in_full("SIGINT", "SIGKILL")])
def test_an_interrupted_submission_is_finished_by_the_same_command(user, cluster, fault, moment):
    mark, go = cluster.scratch / "reached", cluster.scratch / "go"
    pause = f"touch {mark}; until [[ -e {go} ]]; do sleep 0.1; done"
    wrap_sbatch(
        user, cluster, f'{pause}; real "$@"' if moment == "before" else f'real "$@"; {pause}'
    )
    write_script(user, "pass")
    command = ("run", "--json", "--name", user.folder.name, "--sbatch=--hold", "job.py")
    first = user.start(*command)
    wait_until(cluster.login.path(mark).exists)

    if fault == "cut":
        user.disconnect()
        assert "never twice" in first.communicate()[1]
    else:
        os.killpg(first.pid, getattr(signal, fault))
    assert first.wait() != 0
    second = user.start(*command)
    cluster.login.write(go, "")
    run = json.loads(second.communicate()[0])

    assert jobs_named(cluster, user.folder.name) == [run["job_id"]]
    assert [known["id"] for known in user.json("status", "--all")] == [run["id"]]


def test_ctrl_c_while_following_leaves_the_job_running(user, cluster):
    write_script(user, TICKER)
    following = user.start("run", "--follow", "job.py")
    next(line for line in following.stdout if "tick" in line)

    os.killpg(following.pid, signal.SIGINT)

    assert "goes on" in following.communicate()[1] and following.returncode == 130
    assert user.json("status")["state"] == "running"


@pytest.mark.exclusive
def test_following_survives_a_cut_link_and_a_stopped_controller(user, cluster, link):
    write_script(user, TICKER)
    run = user.json("run", "job.py")
    following = user.start("logs", "-f")
    start = following.stdout.readline() + following.stdout.readline()

    with link.cut():
        assert "connection to tc was lost" in next(x for x in following.stderr if "warning" in x)
    with slurm.controller_down():
        asking = user.start("status")
        submitting = user.ctk("run", "--name", user.folder.name, "job.py", check=False)
        assert "unknown" in asking.communicate()[0]
    again = user.json("run", "--name", user.folder.name, "job.py")
    cluster.login.write(f"{run['folder']}/outputs/go", "")

    assert start + following.stdout.read() == log_of(user, run)
    assert following.wait() == 0
    assert "Slurm on tc did not answer" in submitting.stderr
    assert jobs_named(cluster, user.folder.name) == [again["job_id"]]
    assert len(user.json("status", "--all")) == 2


@pytest.mark.exclusive
def test_a_node_that_dies_is_named_and_the_run_resumes(user, cluster):
    write_script(user, TICKER)
    run = user.json("run", "--nodes", "2", "job.py")
    wait_for_output(cluster, run, "tick 1\n", count=2)

    with slurm.node_dead(cluster, cluster.nodes[0]):
        ended = wait(user, run, "failed")
    cluster.login.write(f"{run['folder']}/outputs/go", "")

    assert ended["reason"] == "a node failed under the job"
    assert user.json("resume", "--follow")["attempts"] == 2


@pytest.mark.full
@pytest.mark.exclusive
def test_a_job_is_queued_while_a_node_that_it_needs_is_down(user, cluster):
    write_script(user, "pass")
    with slurm.node_dead(cluster, cluster.nodes[0]):
        run = user.json("run", "--nodes=2", "--gpus=a100:2", "job.py")  # no third node has those
        assert user.json("status")["state"] == "pending"
    wait(user, run)


def test_eight_runs_at_once_make_one_upload_and_eight_jobs_while_gc_runs(newcomer):
    write_script(newcomer, "import sys; print('number', sys.argv[1])")
    newcomer.ctk("build", "python")
    started = [newcomer.start("run", "--json", "job.py", number) for number in range(8)]

    while any(process.poll() is None for process in started[:2]):
        newcomer.ctk("gc", "--cluster", "tc", "--yes")
    results = [process.communicate() for process in started]

    assert sum(errors.count("Sending the image") for _, errors in results) == 1
    for number, (output, errors) in enumerate(results):
        assert output, errors
        assert f"number {number}" in log_of(newcomer, wait(newcomer, json.loads(output)))


def test_a_full_disk_on_the_cluster_submits_nothing(newcomer, cluster):
    write_script(newcomer, "print('hello')")
    newcomer.write("table.bin", os.urandom(2_000_000))
    with faults.small_disk(cluster.login, cluster.scratch / "ctk/runs", megabytes=1) as disk:
        refusal = newcomer.ctk("run", "--name", newcomer.folder.name, "job.py", check=False)
        disk.resize(megabytes=20)
        run = finish(newcomer, "--name", newcomer.folder.name, "job.py")

    assert "is full" in refusal.stderr and "ctk gc" in refusal.stderr
    assert jobs_named(cluster, newcomer.folder.name) == [run["job_id"]]
    assert len(newcomer.json("status", "--all")) == 1


def test_a_full_disk_on_the_laptop_submits_nothing_but_cancels(laptop, cluster):
    laptop.write("ctk.toml", '[run]\nimage = "python"\n')
    write_script(laptop, "print('hello')")
    laptop.write("table.bin", os.urandom(2_000_000))
    with faults.small_disk(laptop, laptop.folder / "state", megabytes=1) as disk:
        add_cluster(laptop)
        refusal = laptop.ctk("run", "--name", laptop.folder.name, "job.py", check=False)
        disk.resize(megabytes=20)
        run = laptop.json("run", "--name", laptop.folder.name, "--sbatch=--hold", "job.py")
        laptop.sh(f"head -c 30M /dev/zero >{disk.path}/filler", check=False)
        assert laptop.json("cancel")["state"] == "cancelled"

    assert cluster.job(run["job_id"])["JobState"] == "CANCELLED"
    assert "No space left on device" in refusal.stderr
    assert jobs_named(cluster, laptop.folder.name) == [run["job_id"]]
