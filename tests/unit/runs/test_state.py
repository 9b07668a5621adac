"""A run's state from the queue and the job's own files together. Slurm is a stand-in."""

from pathlib import Path

import pytest

import ctk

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
