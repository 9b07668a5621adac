"""Looking at a job while it runs, and at the GPUs that are left for the next."""

import json

import pexpect
import pytest
from support import wait_until
from support.faults import STAND_INS
from support.jobs import add_cluster, log_of, wait_for_output, write_script
from support.layout import VENV

WORK = """
import os, time
memory = bytearray(b"x") * (200 << 20)
print("one\\ntwo\\nthree")
while not os.path.exists("/outputs/stop"):
    sum(range(500_000))
    time.sleep(0.1)
raise SystemExit(3)
"""


def start(user, cluster, *options):
    write_script(user, WORK)
    run = user.json("run", *options, "job.py")
    wait_for_output(cluster, run, "three")
    return run


def stop(cluster, run):
    cluster.login.write(f"{run['folder']}/outputs/stop", "")


def test_a_running_job_is_seen_and_watched_to_its_end(user, cluster):
    run = start(user, cluster, "--gpus", "1", "--mem", "1G", "--time", "2h")
    cluster.login.sh(f"bash -lc 'scontrol update job {run['job_id']} TimeLimit=30'")

    assert log_of(user, run, "--tail", "2") == "two\nthree\n"
    (listed,) = user.json("cluster", "list", "--free")
    (gpus,) = (gpus for gpus in listed["free_gpus"] if gpus["type"] == "a100")
    assert gpus["total"] == 8 and gpus["partitions"]["main"] == gpus["free"] < 8

    watch = user.start("status", "--watch", "--json")
    for line in watch.stdout:
        live = json.loads(line)["live"]
        if (live["nodes"][0]["megabytes"] or 0) >= 200:
            break
    assert live["nodes"][0]["name"] in ("n009", "n010") and live["nodes"][0]["cpus"] > 0
    assert abs(live["seconds_used"] + live["seconds_left"] - 30 * 60) < 60

    stop(cluster, run)
    last = json.loads(watch.stdout.readlines()[-1])
    assert (last["state"], last["live"], watch.wait()) == ("failed", None, 3)


@pytest.mark.full
def test_a_watch_on_a_terminal_outlives_its_connection(user, cluster):
    run = start(user, cluster, "--mem", "1G")
    program, *words = user.argv(VENV / "bin/ctk", "status", "--watch", env={"TERM": "xterm"})
    with pexpect.spawn(program, words, encoding="utf-8", timeout=120) as terminal:
        terminal.expect(r"(?s)\x1b\[\?1049h.*M of 1G")
        user.disconnect()
        stop(cluster, run)
        terminal.expect(r"(?s)\x1b\[\?1049l.*failed, exit code 3")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 3


@pytest.mark.full
def test_only_the_jobs_own_gpus_are_called_idle(user, cluster):
    """nvidia-smi is a stand-in, which lists four idle GPUs."""
    stand_in = (STAND_INS / "nvidia-smi").read_text().replace("@VERSION@", "580.65.06")
    cluster.login.write(cluster.scratch / "bin/nvidia-smi", stand_in, mode=0o755)
    add_cluster(user, "--setup", f"PATH={cluster.scratch}/bin:$PATH")
    run = start(user, cluster, "--gpus", "2", "--procs", "1", "--mem", "1G")

    wait_until(lambda: "GPUs 0, 1 have had no work" in user.ctk("status").stdout, timeout=120)

    assert len(user.json("cancel", run["id"])["history"][0]["gpus"]) == 2


@pytest.mark.full
def test_an_allocation_and_a_run_inside_know_of_each_other(user, cluster):
    held = user.json("alloc", "--time", "20m", "--idle", "10m", "--mem", "1G")
    run = start(user, cluster, "--in", held["id"])

    inside, outside = (user.json("status", each["id"])["live"] for each in (run, held))
    assert inside["ends_at"] and inside["ends_at"] == outside["ends_at"]
    assert (outside["runs"], outside["released_at"]) == ({run["id"]: "running"}, None)
    assert f"allocation {held['id']}" in user.ctk("status", run["id"]).stdout

    stop(cluster, run)
    wait_until(lambda: "if it stays idle" in user.ctk("status", held["id"]).stdout)
    user.ctk("cancel", held["id"])


@pytest.mark.full
@pytest.mark.second_site
def test_shards_and_slices_are_counted(user, cluster):
    run = start(user, cluster, "--sbatch=--gres=shard:3", "--mem", "1G")

    (listed,) = user.json("cluster", "list", "--free")

    counts = {gpus["type"]: (gpus["free"], gpus["total"]) for gpus in listed["free_gpus"]}
    assert {kind: total for kind, (_, total) in counts.items()} == {
        "a100": 8,
        "a100_1g.5gb": 28,
        "shard:a100": 32,
    }
    assert counts["a100"][0] <= 7 and counts["shard:a100"][0] <= 29  # other tests may have some
    user.ctk("cancel", run["id"])
