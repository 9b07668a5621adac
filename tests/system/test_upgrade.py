"""What a released ctk built, ran and queued goes on under this one."""

import json
import subprocess

import pytest
from support import CHECKOUT, tiny
from support.jobs import PYTHON, as_on_another_laptop, fetched, log_of, wait, write_script

RELEASES = ["86cac66"]
COUNTER = """
    import os, sys
    line = f"{os.environ['CTK_ATTEMPT']} {open('/data/set/word').read()} {sys.argv[1:]}"
    print(line, file=open("/outputs/lines", "a"))
    print("wrote", line)
"""


def install(laptop, commit):
    """Install that commit with its own dependencies, and return its command."""
    source, environment = laptop.folder / "released", laptop.folder / "venv"
    archive = ["git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT, "archive", commit]
    laptop.write(source / "source.tar", subprocess.check_output(archive))
    laptop.sh(
        f"""set -e; cd {source}; tar -xf source.tar
        uv venv --quiet --python /usr/bin/python3 {environment}
        uv pip install --quiet --python {environment} ."""
    )
    return environment / "bin/ctk"


@pytest.mark.parametrize("commit", RELEASES)
def test_a_releases_runs_are_followed_fetched_resumed_and_repeated(laptop, cluster, commit):
    def released(*words):
        # The first release cannot pack an image on a machine with many processors.
        return laptop.with_real_processors().run([old_ctk, *words]).stdout

    def lines(run, folder="."):
        return (fetched(laptop, run) / folder / "outputs/lines").read_text().splitlines()

    old_ctk = install(laptop, commit)
    laptop.env["CTK_HOME"] = str(laptop.folder / "ctk")
    laptop.env["PATH"] += f":{tiny.APPTAINER.parent}"
    laptop.write("ctk.toml", PYTHON)
    laptop.write("set/word", "cat")
    write_script(laptop, COUNTER)
    released("cluster", "add", "tc", "--host=testcluster", "--root", cluster.scratch, "--default")
    digest = json.loads(released("build", "--json", "python"))["digest"]
    options = ("run", "--json", "--stage=set=local:set", "--requeue=1")
    finished = json.loads(released(*options, "--follow", "--nodes=2", "--mem=1G", "job.py"))
    queued = json.loads(released(*options, "--sbatch=--hold", "--sweep=n=a,b", "job.py"))
    laptop.write("job.py", "raise SystemExit('the edited script')")

    # Another laptop has only the folders on the cluster, in which this release left no record.
    other = as_on_another_laptop(laptop)
    assert [run["state"] for run in other.json("status", "--all")] == ["pending", "completed"]
    assert other.json("cancel", queued["job_id"])["state"] == "cancelled"
    queued = other.json("resume", queued["id"])
    assert [run["state"] for run in laptop.json("status", "--all")] == ["pending", "completed"]
    following = laptop.start("logs", "--follow", queued["id"])
    cluster.slurm("scontrol", "release", queued["job_id"])
    assert "[task 1] wrote 1 cat ['--n', 'b']" in following.communicate()[0]
    assert following.returncode == 0
    assert lines(queued, "tasks/0") == ["1 cat ['--n', 'a']"]
    assert lines(finished) == ["1 cat []"] * 2

    again = laptop.json("rerun", finished["id"])
    laptop.json("resume", finished["id"])
    repeated = laptop.json("rerun", queued["id"])
    cluster.slurm("scontrol", "release", repeated["job_id"])
    for run in (again, finished, repeated):
        wait(laptop, run)

    assert lines(finished) == ["1 cat []"] * 2 + ["2 cat []"] * 2
    assert lines(again) == ["1 cat []"] * 2
    assert lines(repeated, "tasks/1") == ["1 cat ['--n', 'b']"]
    assert log_of(laptop, finished, "--attempt", "1").count("wrote 1") == 2
    assert laptop.json("show", again["id"])["image"]["digest"] == digest
