"""Finding runs by name, comparing them, and fetching a part of the best."""

import csv
import io
import json

import pexpect
import pytest
from support.jobs import as_on_another_laptop, finish, write_script

TRAIN = """
    import json, sys
    lr = float(sys.argv[-1])
    extra = {f"layer{n}": lr / (n + 7) for n in range(12)}
    metrics = {"val": {"loss": lr / 3 if lr < 1 else float("nan")}, "名前": "模型", "norm": extra}
    json.dump(metrics, open("/outputs/metrics.json", "w"))
    open("/outputs/model.pt", "w").write(str(lr))
"""


def test_the_best_task_of_a_named_sweep_is_found_and_fetched(user):
    write_script(user, TRAIN)
    sweep = finish(user, "--name", "search", "--sweep", "lr=2,0.1", "job.py")

    text = user.ctk("runs", "search", "--sort", "val.loss", "--csv").stdout
    best, worst = csv.DictReader(io.StringIO(text))
    fetched = user.json("fetch", "search", "--task", best["task"], "--include", "*.pt")

    assert (best["lr"], float(best["val.loss"]), worst["val.loss"]) == ("0.1", 0.1 / 3, "NaN")
    assert best["duration"].isdigit() and fetched["files"] == ["tasks/1/outputs/model.pt"]
    label = json.loads((user.path(fetched["path"]) / "ctk-run.json").read_text())
    assert (label["id"], label["command"]) == (sweep["id"], "python job.py")


@pytest.mark.full
def test_another_laptop_compares_on_a_narrow_terminal_and_gc_spares_the_rest(user):
    write_script(user, TRAIN)
    run = finish(user, "--name", "base line", "job.py", "--lr", "0.5")
    other = as_on_another_laptop(user)

    program, *words = other.argv("ctk", "runs", "--where", "lr<1", "--sort", "norm.layer11")
    terminal = pexpect.spawn(program, words, dimensions=(24, 60), encoding="utf-8", timeout=300)
    *_, row, note = terminal.read().splitlines()

    assert row.startswith(run["id"]) and row.split()[-1] == "0.02778" and len(row) <= 60
    assert note.startswith("No room for")
    other.ctk("fetch", "base line", "--exclude", "*.pt")
    other.ctk("gc", "--cluster", "tc", "--yes")
    left = [each["name"] for each in other.json("fetch", "--list") if not each["fetched"]]
    assert left == ["outputs/model.pt"]
