"""Runs outlive the laptop that started them, and commands that are killed."""

import pytest
from support import CHECKOUT, VENV, wait_until
from support.jobs import as_on_another_laptop, fetched, wait, wait_for_output, write_script
from support.marks import only_in_full
from support.queue_model import WORST_SEQUENCES, Model

WAITER = """
    import os, time
    print("attempt", os.environ["CTK_ATTEMPT"], "reads", open("/data/set/word").read())
    open("/outputs/attempts", "a").write("x")
    if os.environ["CTK_ATTEMPT"] == "1": time.sleep(3600)
"""


def test_a_new_laptop_follows_cancels_resumes_fetches_and_forgets_a_run(user, cluster):
    write_script(user, WAITER)
    user.write("set/word", "cat")
    user.env["KEY"] = "hunter2"
    run = user.json("run", "--data=set=local:set", "--secret=KEY", "job.py")
    folder = cluster.login.path(run["folder"])
    other = as_on_another_laptop(user, cluster_name="big")
    user.sh("rm -r set job.py ../state")

    following = other.start("logs", "--follow", run["id"])
    wait_for_output(cluster, run, "attempt 1 reads cat")
    cluster.slurm("scancel", run["job_id"])
    wait_until(lambda: not (folder / "code.sha256").exists())
    assert not (folder / "secrets").exists() and not (folder / "workspace/job.py").exists()
    assert "attempt 1 reads cat" in following.communicate()[0]

    assert "attempt 2 reads cat" in other.ctk("resume", "--follow").stdout
    assert (fetched(other, wait(other, run)) / "outputs/attempts").read_text() == "xx"

    unasked = other.ctk("forget", run["id"], check=False)
    assert (unasked.returncode, folder.exists()) == (1, True) and "--yes" in unasked.stderr
    other.ctk("forget", "--yes", run["id"])
    assert other.json("status", "--all") == [] and not folder.exists()


class RealWorld:
    """A world for the queue's model, with Slurm, SSH and Apptainer."""

    cluster = "tc"

    def __init__(self, user, cluster):
        user.env["TOKEN"] = "secret"
        self._laptops, self._cluster = {"A": user, "B": as_on_another_laptop(user)}, cluster
        self.write, self.file_there = user.write, cluster.login.path

    def ctk(self, laptop, words, fatal_step):
        killer = [VENV / "bin/python", "-I", CHECKOUT / "tests/support/killed.py", fatal_step]
        result = self._laptops[laptop].run([*killer, *words], check=False)
        return result.returncode, result.stdout, result.stderr

    def jobs(self):
        queue = self._cluster.slurm("squeue", "--noheader", "--states=all", "--format=%i %T %Z")
        lines = (line for line in queue.splitlines() if f" {self._cluster.scratch}/" in line)
        return sorted((line.split() for line in lines), key=lambda job: int(job[0]))

    def run_to_end(self, job_id):
        self._cluster.slurm("scontrol", "release", job_id)
        wait_until(lambda: self._cluster.job(job_id)["JobState"] == "COMPLETED", timeout=300)

    def fetched(self):
        results = self._laptops["A"].path("ctk-results")
        return {path.name for path in results.glob("*/outputs/*")}


@pytest.mark.parametrize(
    "name", [*list(WORST_SEQUENCES)[:1], *only_in_full(*list(WORST_SEQUENCES)[1:])]
)
def test_the_worst_sequences_of_killed_commands(newcomer, cluster, name):
    Model(RealWorld(newcomer, cluster)).play(WORST_SEQUENCES[name])
