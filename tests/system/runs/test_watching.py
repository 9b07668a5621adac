"""Looking at a job while it runs, and at the GPUs that are left for the next."""

import json

import pexpect
import pytest
from support import wait_until
from support.faults import stand_in_nvidia_driver
from support.jobs import log_of, wait_for_output, write_script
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
@pytest.mark.exclusive
def test_only_the_jobs_own_gpus_are_called_idle(user, cluster):
    """The driver is a stand-in, whose nvidia-smi lists four idle GPUs."""
    with stand_in_nvidia_driver(*cluster.nodes):
        run = start(user, cluster, "--gpus", "2", "--procs", "1", "--mem", "1G")
        wait_until(lambda: "GPUs 0, 1 have had no work" in user.ctk("status").stdout, timeout=120)
        assert len(user.json("status")["history"][0]["gpus"]) == 2
        user.ctk("cancel", run["id"])
