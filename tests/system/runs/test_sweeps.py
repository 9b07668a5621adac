"""Job arrays, chains of jobs, and repeating a run."""

import csv
import io

from support.jobs import add_cluster, fetched, finish, log_of, wait, write_script

TRIAL = """
    import json, os, sys
    print("arguments", sys.argv[1:])
    open("model.txt", "x").write(" ".join(sys.argv[1:]))
    if "007" in sys.argv and not os.environ.get("FIXED"): sys.exit(5)
    json.dump({"loss": len(sys.argv[-1]) / 2, "note": "=1+1"}, open("/outputs/metrics.json", "w"))
"""


def test_a_sweep_is_one_array_whose_failed_tasks_can_be_repeated(user, cluster):
    write_script(user, TRIAL)
    user.write("rows.csv", "\ufeffmodel;tag\r\nsmall;a b\r\n")
    sweep = ("--sweep-file", "rows.csv", "--sweep", "lr=1e-4,007", "--sweep", "seed=1,22")

    run = finish(user, *sweep, "--max-parallel", "3", "job.py", "size={model}", state="failed")

    assert cluster.job(f"{run['job_id']}_3")["ArrayTaskThrottle"] == "3"
    assert run["status"] == 5
    arguments = ["size=small", "--tag", "a b", "--lr", "1e-4", "--seed", "22"]
    assert f"[task 1] arguments {arguments}" in run["log"]
    assert log_of(user, run, "--task", "1").endswith(f"\narguments {arguments}\n")
    assert (fetched(user, run) / "tasks/1/workspace/model.txt").read_text() == " ".join(arguments)
    rows = list(csv.reader(io.StringIO(user.ctk("status", "--csv").stdout)))
    assert rows[0] == ["task", "model", "tag", "lr", "seed", "state", "exit_code", "loss", "note"]
    assert rows[2] == ["1", "small", "a b", "1e-4", "22", "completed", "0", "1.0", "'=1+1"]
    assert rows[3] == ["2", "small", "a b", "007", "1", "failed", "5", "", ""]

    again = user.json("rerun", "--failed", "--env", "FIXED=1", "--follow")

    assert [(task["index"], task["state"]) for task in again["tasks"]] == [
        (2, "completed"),
        (3, "completed"),
    ]


def test_a_sweep_runs_on_this_machine_too(local_user):
    write_script(local_user, TRIAL)
    run = finish(local_user, "--sweep", "lr=007,1", "job.py", state="failed")
    assert [task["state"] for task in run["tasks"]] == ["failed", "completed"]


def test_a_run_waits_for_another(user, cluster):
    write_script(user, "print('hello')")
    first = user.json("run", "--sbatch=--hold", "job.py")
    second = user.json("run", "--after", first["id"][:4], "job.py")

    assert "it is held" in user.json("status", first["job_id"])["reason"]
    assert user.json("status")["state"] == "pending"
    cluster.slurm("scontrol", "release", first["job_id"])

    assert (
        wait(user, second)["history"][0]["started_at"]
        >= wait(user, first)["history"][0]["ended_at"]
    )


def test_the_real_job_starts_only_if_its_trial_passes(user):
    write_script(user, "import sys; print(sys.argv[1:]); sys.exit('crash' in sys.argv)")

    passed = finish(user, "--smoke", "--steps '1 2'", "job.py", "--steps", "1000")
    refused = finish(user, "--smoke", "crash", "job.py", state="cancelled")

    _, failed_trial, _, trial = user.json("status", "--all")
    assert "['--steps', '1000', '--steps', '1 2']" in log_of(user, trial)
    assert "['--steps', '1000']" in passed["log"]
    assert (failed_trial["name"], failed_trial["state"]) == ("job-smoke", "failed")
    assert (refused["attempts"], refused["reason"]) == (
        0,
        f"an earlier step, run {failed_trial['id']} (job-smoke), failed: {failed_trial['reason']}",
    )


def test_a_run_is_repeated_exactly_after_everything_has_changed(user, cluster):
    write_script(user, "import sys, os; print('committed', sys.argv[1:], os.environ['A'])")
    user.write("values.env", "A='from file'\n")
    user.sh("git init -q . && git add . && git -c user.name=u -c user.email=u@test commit -qm one")
    user.sh("sed -i s/committed/edited/ job.py")
    refusal = user.ctk("run", "--require-clean", "job.py", check=False)
    run = finish(user, "--env-file", "values.env", "--cpus", "3", "job.py", "x y")
    shown = user.json("show")
    commit = user.sh("git rev-parse HEAD").stdout.strip()
    user.sh("rm job.py values.env && echo '[image]\nextends = \"java\"' > ctk.toml")
    add_cluster(user, "--root", cluster.scratch / "other", host="testcluster-jump", name="other")

    repeats = [
        user.json("rerun", run["id"], "--follow", *where)
        for where in ((), ("--cluster", "other"), ("--cluster", "local"))
    ]

    assert "uncommitted changes:\n  job.py" in refusal.stderr
    assert (shown["git"]["commit"], shown["git"]["changed"]) == (commit, ["job.py"])
    assert "+import sys, os; print('edited'" in shown["git"]["diff"]
    assert (shown["command"], shown["resources"]["cpus_per_node"]) == (
        ["python", "job.py", "x y"],
        3,
    )
    assert [repeat["cluster"] for repeat in repeats] == ["tc", "other", "local"]
    for repeat in repeats:
        assert "edited ['x y'] from file" in log_of(user, repeat)
        assert user.json("show", repeat["id"])["image"]["digest"] == shown["image"]["digest"]
    assert commit in user.ctk("show", run["id"]).stdout
