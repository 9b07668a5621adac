import csv
import json
import re

from support import CHECKOUT
from support.manual import blocks


def test_the_first_job_and_the_python_example_run_as_written(laptop, cluster):
    commands = "".join(blocks("docs/first-job.md", "sh"))
    commands, count = re.subn(r"--site narval --user me", "--host testcluster", commands)
    assert count == 1 and "--site" not in commands

    first_job = laptop.sh(f"set -e\n{commands}").stdout
    (program,) = blocks("docs/python-api.md", "python")
    from_python = laptop.run(["python", "-c", program]).stdout

    assert first_job.count("pi is about 3.") == 2 and '{"pi": 3.14' in first_job
    assert re.search(r"^used +\d", first_job, re.MULTILINE)
    assert from_python.count("/ctk-results/") == 2


def test_the_week_runs_as_written(user):
    user.sh(f"cp {CHECKOUT}/examples/week/* .")

    week = user.sh("set -e\n" + "".join(blocks("docs/week.md", "sh"))).stdout

    assert "KeyError: 'solpe'" in week and "starting after epoch 100" in week
    first_row = re.search(r"^ID .*\n(.*)", week, re.MULTILINE)[1].split()
    assert first_row[1:4] == ["2", "search", "completed"] and "0.1" in first_row
    rows = list(csv.DictReader(user.sh("cat week.csv").stdout.splitlines()))
    states = {row["name"]: row["state"] for row in rows}
    assert len(rows) == 8 and states.pop("long") == "failed"
    assert set(states.values()) == {"completed"}
    assert float(rows[0]["test.loss"]) < 0.02
    assert json.loads(user.sh("cat ctk-results/*/outputs/*").stdout)["epoch"] == 200
    assert "run.sh" in user.sh("tar -tf fixed.tar").stdout
