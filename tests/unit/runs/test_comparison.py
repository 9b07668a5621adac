"""`ctk runs`. Slurm is a stand-in."""

import csv
import io
import json
import os
import shlex
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from support.offline import ctk_command

import ctk
from ctk.cli import comparing, tables
from ctk.clusters.host import Host
from ctk.runs.comparison.query import Condition, Order
from ctk.runs.comparison.rows import Row, duration_seconds
from ctk.runs.model import Attempt, Live, Progress

NOON = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)


def finish(sim, run, metrics, *, task=None, work="true"):
    sim.run_job(run, work, task=task)
    folder = Path(run.folder, "" if task is None else f"tasks/{task}")
    (folder / "outputs/metrics.json").write_text(json.dumps(metrics))


@pytest.fixture
def week(sim):
    """A baseline, and a sweep of which one task diverged and failed."""
    baseline = sim.submit("train.py", "--lr", "0.1", "--note", "a, b", name="=base")
    finish(sim, baseline, {"val": {"loss": 0.287123456789}, "gain": -1.5, "name": "@x"})
    sweep = sim.submit("train.py", sweep="lr=1e-2,3e-2,1", name="lr-search")
    finish(sim, sweep, {"val": {"loss": 0.5}}, task=0)
    finish(sim, sweep, {"val": {"loss": 0.125}}, task=1)
    finish(sim, sweep, {"val": {"loss": float("nan")}}, task=2, work="exit 3")
    return baseline, sweep


def tasks(*runs, **options):
    return [row.task for row in ctk.compare_runs(*runs, **options)]


def test_runs_and_tasks_are_filtered_and_sorted_together(week, capsys):
    assert tasks() == [0, 1, 2, None]
    assert tasks(sort="val.loss") == [1, None, 0, 2]
    assert tasks(sort="-VAL.LOSS", limit=2) == [0, None]
    assert tasks(sort=["state", "-lr"]) == [None, 1, 0, 2]
    assert tasks(where=["val.loss<0.3", "name=lr-*"]) == [1]
    assert tasks(where=["lr>0.02", "state!=failed", "duration<1h"]) == [1, None]
    assert tasks(where="note=a, b") == tasks(where="metrics.name=@x") == [None]
    assert tasks("=base", week[1], "lr-search") == [None, 0, 1, 2]
    assert "Yours is 'metrics.name'" in capsys.readouterr().err
    with pytest.raises(ctk.UsageError, match=r"has 'val_loss'.\nDid you mean 'val.loss'"):
        tasks(where="val_loss<1")


def test_the_table_rounds_and_csv_and_json_do_not(week):
    table = ctk_command("runs", "--sort", "val.loss").stdout.splitlines()
    *_, row = csv.DictReader(io.StringIO(ctk_command("runs", "--csv").stdout))
    *_, document = json.loads(ctk_command("runs", "--json").stdout)

    header = "ID TASK NAME STATE SUBMITTED DURATION LR VAL.LOSS GAIN METRICS.NAME ARGUMENTS"
    assert " ".join(table[0].split()) == header
    assert " ".join(table[2].split()).endswith("0.1 0.2871 -1.5 @x train.py --lr 0.1 --note 'a, b'")
    assert (row["name"], row["metrics.name"], row["gain"]) == ("'=base", "'@x", "-1.5")
    assert float(row["val.loss"]) == document["metrics"]["val.loss"] == 0.287123456789


def test_eighty_columns_hold_a_runs_name_arguments_duration_and_first_metric(
    sim, monkeypatch, capsys
):
    for lr in ("0.1", "3e-4"):
        run = sim.submit("train.py", "--config", "configs/resnet.yaml", "--lr", lr, name="baseline")
        finish(sim, run, {"val": {"loss": 0.5, "accuracy": 0.9}})
    monkeypatch.setattr(tables, "terminal_width", lambda: 80)
    capsys.readouterr()

    comparing.runs()

    header, newest, _, note = capsys.readouterr().out.splitlines()
    assert header.split() == ["ID", "NAME", "STATE", "DURATION", "VAL.LOSS", "ARGUMENTS"]
    assert newest.endswith("--lr 3e-4") and "submitted, val.accuracy" in note


def test_a_sweeps_status_has_dotted_columns_and_its_csv_keeps_the_old_ones(week):
    table = ctk_command("status", "lr-search").stdout.splitlines()
    rows = list(csv.reader(io.StringIO(ctk_command("status", "--csv").stdout)))

    assert table[-4].split() == ["TASK", "LR", "STATE", "EXIT_CODE", "VAL.LOSS"]
    assert table[-1].split() == ["2", "1", "failed", "3", "NaN"]
    assert (rows[0][4:], rows[1][4:]) == (["val", "val.loss"], ['{"loss": 0.5}', "0.5"])
    assert "val.loss=0.2871, gain=-1.5" in ctk_command("status", "=base").stdout


def test_a_name_stands_for_all_of_its_runs_and_all_for_every_project(sim, tmp_path, monkeypatch):
    ids = [sim.submit("echo", word, name=name).id for word, name in zip("123", "aae", strict=True)]
    assert [row.id for row in ctk.compare_runs("a")] == [ids[1], ids[0]]

    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert ctk.compare_runs(sort="loss") == []
    assert [row.id for row in ctk.compare_runs(all=True)] == ids[::-1]


def test_a_continued_run_has_no_metrics_until_it_writes_its_own(sim):
    write = "echo '{\"loss\": %s}' >/outputs/metrics.json"
    old = sim.finished(work=write % 1)
    os.utime(f"{old.folder}/outputs/metrics.json", (0, 1_700_000_000))
    sim.finished(from_run=old, work="exit 1")
    sim.finished(from_run=old, work=write % 2)

    assert [row.metrics for row in ctk.compare_runs()] == [{"loss": 2}, {}, {"loss": 1}]


def test_a_metric_that_may_still_come_is_only_warned_of(sim, capsys):
    sim.submit()
    assert (tasks(sort="loss"), tasks(where="loss<1")) == ([None], [])
    assert "has 'loss' yet" in capsys.readouterr().err


def test_a_cluster_is_asked_about_all_of_its_runs_together(sim, monkeypatch):
    for word in "12":
        sim.finished("echo", word)
    ctk.compare_runs()
    calls, stream = [], Host.stream

    def counted(host, *arguments, **options):
        calls.append(host.name)
        return stream(host, *arguments, **options)

    def count():
        calls.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Host, "stream", counted)
            ctk.compare_runs()
        return calls.count("sim")

    assert count() == 1
    for word in "ab":
        sim.submit("echo", word)
    assert count() == 2  # the second is for Slurm


def test_without_the_cluster_ended_runs_are_listed_and_the_rest_is_unknown(sim, monkeypatch):
    finish(sim, sim.submit(), {"val": {"loss": 1}})
    ctk.compare_runs()
    sim.submit("echo", sweep="n=1,2")

    def unreachable(*_, **__):
        raise ctk.Unreachable("no route")

    monkeypatch.setattr(Host, "stream", unreachable)

    rows = ctk.compare_runs(sort="val.loss")
    assert [row.state for row in rows] == ["completed", "unknown", "unknown"]


@pytest.mark.parametrize(
    ("test", "passing", "failing"),
    [
        ("x<0.3", [0.29, "1e-4", -1, "-Infinity"], [0.3, "NaN", "abc", None, False, [0], 10**400]),
        (" x == 1e-4 ", [0.0001, "0.0001"], ["1e-3", None]),
        ("x!=1", [2, "one", "NaN"], [1.0, "1", None]),
        ("x=nan", ["NaN"], [0, "Infinity"]),
        ("x=9007199254740993", [9007199254740993], [9007199254740992]),
        ("x=True", [True, "True"], [False, 1]),
        ("x='模型 *'", ["模型 a"], ["模型"]),
        ("x=[1, 2]", [[1, 2]], [[1]]),
        ("arguments=*a=1,b=2*", ["t.py a=1,b=2"], ["t.py"]),
        ("duration>=1h30m", [5400], [5399]),
        ("submitted<=2026-03-01", ["2026-03-01 23:00:00"], ["2026-03-02 00:00:00"]),
        ("submitted=2026-03-01", ["2026-03-01 23:00:00"], ["2026-03-02 00:00:00"]),
        ("commit=123e45", ["123e45abc"], ["abc123e45"]),
    ],
)
def test_conditions(test, passing, failing):
    assert list(filter(Condition.parse(test).holds, passing + failing)) == passing


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "accuracy"}, "the shell takes < and > for files"),
        ({"where": "loss<"}, "not a comparison"),
        ({"where": "loss=>1"}, "not one comparison"),
        ({"where": "name=a and loss<1"}, "a --where for each"),
        ({"where": "loss<0,3"}, "'0,3' is not a number"),
        ({"where": "state=faild"}, "Did you mean 'failed'"),
        ({"where": "duration>long"}, "not a duration"),
        ({"where": "submitted>01/03/2026"}, "not a date"),
        ({"sort": "--csv"}, "names no column"),
        ({"limit": 0}, "at least 1"),
        ({"all": True}, "cannot be combined"),
    ],
)
def test_a_mistake_is_explained(project, options, message):
    with pytest.raises(ctk.UsageError, match=message):
        ctk.compare_runs("prep", **options)


def test_nan_and_missing_values_are_last_in_both_directions():
    values = [None, "b", "10", "NaN", 9.5, "a", "-Infinity"]
    lowest, highest = (Order.parse(key).applied(values, lambda x: x) for key in ("x", "-x"))

    assert lowest == ["-Infinity", 9.5, "10", "a", "b", None, "NaN"]
    assert highest == ["10", 9.5, "-Infinity", "b", "a", None, "NaN"]


def test_an_options_value_is_read_from_the_command():
    command = shlex.split("python t.py --lr 1 --lr=2 --bias -3 +model.depth=4 --amp --last")
    row = Row.model_construct(command=command, parameters={})

    keys = ("lr", "bias", "model.depth", "amp", "last", "t.py")
    assert list(map(row.parameter, keys)) == ["2", "-3", "4", "true", "true", None]


def test_a_duration_adds_the_attempts_and_is_never_guessed():
    ended = Attempt(number=1, started_at=NOON, ended_at=NOON + timedelta(seconds=60))
    begun = Attempt(number=2, started_at=NOON)
    live = Live(seen_at=NOON, seconds_used=5)

    assert duration_seconds(Progress(history=[ended, begun], live=live)) == 65
    assert duration_seconds(Progress(history=[ended, begun])) is None
    assert duration_seconds(Progress()) is None


def test_a_task_has_the_value_that_its_script_got(sim, project):
    (project / "app.py").write_text("import hydra\n@hydra.main()\ndef main(c): ...\nmain()\n")
    with_hydra = sim.submit("app.py", "lr=0.5", sweep="++lr=0.1,0.4")
    with_slot = sim.submit("train.py", "--lr", "{x}", sweep="x=0.4,0.1")

    assert tasks(with_hydra, where="lr<0.3") == [0]
    assert tasks(with_slot, where="lr<0.3") == [1]
