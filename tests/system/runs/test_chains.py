"""Pipelines, and continuing with new code, on real Slurm."""

import pytest
from support.jobs import (
    as_on_another_laptop,
    fetched,
    finish,
    log_of,
    wait,
    write_script,
)

HELD = "--sbatch=--hold"
PREPARE = """
    import os, pathlib
    pathlib.Path("/outputs/v1").mkdir(exist_ok=True)
    pathlib.Path("/outputs/v1/tokens").write_text("a b c")
    os.utime("/outputs/v1/tokens", (2e9, 1e9))
    os.symlink("/outputs/v1", "/outputs/latest")
    os.symlink("/nowhere/debug.log", "/outputs/debug.log")
"""
TRAIN = """
    import pathlib
    saved, notes = pathlib.Path("/outputs/step"), pathlib.Path("notes.txt")
    source = pathlib.Path("/data/prep/latest/tokens")
    tokens = source.read_text().split()
    assert source.stat().st_mtime == 1e9
    for step in range(int(saved.read_text()) if saved.exists() else 0, 3):
        BUG
        saved.write_text(str(step + 1))
        with notes.open("a") as file: file.write(tokens[step])
        print("did step", step)
"""
COUNT = """
    import os, pathlib, sys
    saved = pathlib.Path("/outputs/count")
    saved.write_text((saved.read_text() if saved.exists() else "") + sys.argv[-1])
    sys.exit(75 if "requeue" in sys.argv and os.environ["CTK_ATTEMPT"] == "1" else 0)
"""


def write_train(user, bug):
    write_script(user, TRAIN.replace("BUG", bug), "train.py")


def test_a_pipeline_is_queued_at_once_and_its_bug_is_fixed_on_the_way(user, cluster):
    write_script(user, PREPARE, "prepare.py")
    write_train(user, "assert step < 2, 'a bug'")
    prepare = user.json("run", HELD, "prepare.py")
    train = user.json("run", "--data", "prep=run:prepare", "train.py")
    report = user.json("run", "--after", "train", "--after", "prepare", "--", "true")
    cluster.slurm("scontrol", "release", prepare["job_id"])

    reason = wait(user, report, "cancelled")["reason"]
    assert reason.startswith(f"an earlier step, run {train['id']} (train), failed")

    write_train(user, "")
    fixed = finish(user, "--from", "train", "--stage", "prep=run:prepare", "train.py")

    assert fixed["from_run"] == train["id"] and fixed["log"].count("did step") == 1
    notes = (cluster.login.path(run["folder"]) / "workspace/notes.txt" for run in (train, fixed))
    assert [path.read_text() for path in notes] == ["ab", "abc"]


@pytest.mark.full
@pytest.mark.parametrize("pack", ["1", "2"])
def test_a_step_waits_through_requeues_and_a_copy_is_made_once(user, cluster, pack):
    sweep = ("--sweep", "n=a,a", "--pack", pack)
    write_script(user, COUNT)
    write_script(
        user,
        "import glob; print([open(n).read() for n in glob.glob('/data/a/**/count', recursive=True)])",
        "read.py",
    )
    first = finish(user, *sweep, "job.py", "a")
    second = user.json(
        "run", HELD, "--from", first["id"], "--requeue", "1", *sweep, "job.py", "requeue", "a"
    )
    reader = user.json("run", "--data", f"a=run:{second['id']}", "read.py")
    assert f"it waits for run {second['id']}" in user.json("status", reader["id"])["reason"]
    cluster.slurm("scontrol", "release", second["job_id"])

    wait(user, second)
    wait(user, reader)

    assert str(["aaa", "aaa"]) in log_of(user, reader)


@pytest.mark.full
def test_a_cancelled_step_ends_all_after_it_and_the_pipeline_is_resumed(user, cluster):
    write_script(user, COUNT)
    first = user.json("run", "--sbatch=--begin=now+1hour", "--name", "first", "job.py", "a")
    second = user.json("run", "--data", "a=run:first", "--array", "0-1", "job.py", "b")
    third = user.json("run", "--after", second["id"], "--smoke", "", "job.py", "c")
    steps = [second["id"], *third["after"], third["id"]]

    user.ctk("cancel", "first")

    other = as_on_another_laptop(user)
    for step in reversed(steps):
        ended = wait(other, {"id": step}, "cancelled")
        assert ended["reason"] == f"an earlier step, run {first['id']} (first), was cancelled"
    assert str(cluster.scratch) not in cluster.slurm("squeue", "--format=%Z")

    write_script(user, "raise SystemExit('the resumed runs have their old code')")
    said = user.ctk("resume", "first").stderr
    assert f"ctk run --from {first['id']}" in said
    assert " && ".join(f"ctk resume {step}" for step in steps) in said
    for step in steps:
        user.ctk("resume", step)
    job = user.json("status", "first")["job_id"]
    cluster.slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert (
        wait(user, third)["history"][0]["started_at"] >= wait(user, first)["history"][0]["ended_at"]
    )


@pytest.mark.full
def test_a_run_in_an_allocation_takes_files_from_runs_that_have_ended(user):
    write_script(user, COUNT)
    first, waiting = finish(user, "job.py", "a"), user.json("run", HELD, "job.py", "b")
    inside = ("--in", user.json("alloc", "--cpus", "1", "--mem", "1G")["id"])

    refused = user.ctk("run", *inside, "--data", f"a=run:{waiting['id']}", "job.py", check=False)
    command = ("--", "sh", "-c", "cat /data/a >>/outputs/count")
    source = f"a=run:{first['id']}/count"
    second = finish(user, *inside, "--from", first["id"], "--data", source, *command)

    assert "only a batch job can wait" in refused.stderr
    assert (fetched(user, second) / "outputs/count").read_text() == "aa"


@pytest.mark.full
def test_runs_on_this_machine_are_chained_too(local_user):
    write_script(local_user, PREPARE, "prepare.py")
    finish(local_user, "prepare.py")
    write_train(local_user, "assert step < 2, 'a bug'")
    finish(local_user, "--data", "prep=run:prepare", "train.py", state="failed")
    write_train(local_user, "")

    fixed = finish(local_user, "--from", "train", "--data", "prep=run:prepare", "train.py")

    assert (fetched(local_user, fixed) / "workspace/notes.txt").read_text() == "abc"
