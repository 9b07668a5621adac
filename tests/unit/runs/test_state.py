"""A run's state from the queue and the job's own files together. Slurm is a stand-in."""

import errno
from pathlib import Path

import pytest

import ctk
from ctk.cli import reports
from ctk.common import stored

OUT_OF_MEMORY = "echo 'Detected 1 oom_kill event'; exit 137"


@pytest.mark.parametrize(
    ("work", "note", "queue", "state", "exit_code"),
    [
        (None, "", "PENDING", "pending", None),
        (None, "", "RUNNING", "running", None),
        (None, "", "CANCELLED", "cancelled", None),
        (None, "", None, "unknown", None),
        ("true", "", None, "completed", 0),
        ("true", "", "COMPLETING", "running", None),
        ("exit 3", "", None, "failed", 3),
        ("exit 3", "", "TIMEOUT", "timeout", 3),
        ("exit 75", "stopped timeout", "FAILED", "timeout", 75),
        ("exit 75", "stopped timeout", "REQUEUED", "pending", None),
        ("true", "final 101 0", "PENDING", "completed", 0),
        (OUT_OF_MEMORY, "", "FAILED", "out_of_memory", 137),
    ],
)
def test_states(sim, work, note, queue, state, exit_code):
    run = sim.submit()
    if work:
        sim.run_job(run, work)
        with Path(run.folder, "attempts/1/job").open("a") as notes:
            print(note, file=notes)
    sim.set_queue(run, queue)

    found = ctk.status(run)

    assert (found.state, found.exit_code) == (state, exit_code)


def test_another_job_with_the_same_id_says_nothing_about_the_run(sim):
    run = sim.submit()
    sim.set_queue(run.model_copy(update={"folder": "/somewhere/else"}), "COMPLETED")
    assert ctk.status(run).state == "unknown"


def test_an_earlier_attempts_success_is_not_the_resumed_jobs(sim):
    run = sim.submit()
    sim.run_job(run)
    sim.set_queue(ctk.resume(run))
    assert ctk.status(run).state == "unknown"


def test_an_array_is_as_bad_as_its_worst_task(sim):
    run = sim.submit(array="0-2")
    for task, work in enumerate(["true", "exit 5", "true"]):
        sim.run_job(run, work, task=task)

    found = ctk.status(run)

    assert (found.state, found.exit_code) == ("failed", 5)
    assert found.reason.startswith("2 completed, 1 failed; task 1:")


def test_a_run_that_has_ended_needs_no_cluster(sim):
    run = sim.submit()
    sim.run_job(run)
    ctk.status(run)
    sim.set_fault("down")

    shown = ctk.show(run)

    assert shown.state == "completed" and " exec " in shown.commands[1][0]


def test_the_secrets_of_a_job_that_never_ran_are_removed(sim, monkeypatch):
    monkeypatch.setenv("KEY", "value")
    run = sim.submit(secret="KEY")
    secrets = Path(run.folder, "secrets")
    assert (ctk.status(run).state, secrets.exists()) == ("pending", True)

    sim.set_queue(run, "CANCELLED")

    assert (ctk.status(run).state, secrets.exists()) == ("cancelled", False)


@pytest.mark.parametrize("command", [ctk.status, ctk.fetch, ctk.logs])
def test_the_secrets_of_a_job_that_vanished_are_removed(sim, monkeypatch, command):
    monkeypatch.setenv("KEY", "value")
    run = sim.submit(secret="KEY", array="0-1")
    sim.set_queue(run)

    command(run)

    assert not list(Path(run.folder).rglob("secrets"))


def test_each_task_removes_its_own_secrets(sim, monkeypatch):
    monkeypatch.setenv("KEY", "value")
    run = sim.submit(secret="KEY", array="0-1")
    for task, left in enumerate([1, 0]):
        sim.run_job(run, task=task)
        assert sim.container()[1]["KEY"] == "value"
        assert len(list(Path(run.folder).rglob("secrets"))) == left


@pytest.mark.parametrize(
    ("content", "metrics", "error"),
    [
        ('{"a":' * 300 + "1" + "}" * 300, {}, "nested more than"),
        ("[" * 50_000, {}, "not valid JSON"),
        ('{"a": "' + "x" * 130_000 + '"}', {}, "larger than 100 kB"),
        ("[1]", {}, "not a JSON object"),
        (r'{"\ud83d": ["\ud83d", NaN, 1e999]}', {"?": ["?", "NaN", "1e999"]}, None),
    ],
    ids=["deep", "deeper", "large", "list", "odd"],
)
def test_odd_metrics_are_explained(sim, content, metrics, error):
    run = sim.submit()
    Path(run.folder, "outputs").mkdir()
    Path(run.folder, "outputs/metrics.json").write_text(content)

    (found,) = ctk.list_runs()

    assert found.metrics == metrics
    assert error in found.metrics_error if error else found.metrics_error is None


def test_a_jobs_text_cannot_drive_the_terminal(sim, capsys):
    title = r"\033]0;title\007 \033[?1049h"
    metrics = r'{"a\u001b[2J": "\u009b2J"}'
    run = sim.submit(array="0")
    work = f"printf '{title}'; echo '{metrics}' >{run.folder}/tasks/0/outputs/metrics.json; exit 1"
    sim.run_job(run, work, task=0)

    reports.print_run(ctk.status(run))

    shown = capsys.readouterr().out
    assert all(line.isprintable() for line in shown.split("\n"))
    assert r"\x1b]0;title\x07" in shown and r"\x9b2J" in shown


def test_cancel_works_while_the_laptops_disk_is_full(sim, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = sim.submit()
    monkeypatch.setattr(stored, "write_atomically", full)

    assert ctk.cancel(run).state == ctk.status(run).state == "cancelled"
    assert ctk.gc("sim", all=True)[0].removed
