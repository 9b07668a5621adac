"""States that are read from a job's own files, once Slurm has forgotten it."""

import pytest

from ctk.runs.state.outcome import state_from_files

STEP = "slurmstepd: error: *** STEP 5.1 ON n1 CANCELLED AT 2026-01-01T00:00:00 {}***\n"
JOB = "slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2026-01-01T00:00:00 {}***\n"
ENDED = {"exit_code": "143", "terminated": "yes"}


@pytest.mark.parametrize(
    ("notes", "log", "state"),
    [
        ({"exit_code": "0"}, "", "completed"),
        ({"exit_code": "1"}, STEP.format(""), "failed"),
        ({"exit_code": "1"}, STEP.format("DUE TO TASK FAILURE "), "failed"),
        (ENDED, JOB.format(""), "cancelled"),
        (ENDED, JOB.format("DUE TO TIME LIMIT "), "timeout"),
        ({}, JOB.format("DUE TO PREEMPTION "), "preempted"),
        ({}, JOB.format("DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS "), "failed"),
        (ENDED, JOB.format("DUE TO JOB REQUEUE "), "unknown"),
        ({"started": "1"}, "training finished", "unknown"),
    ],
)
def test_states(notes, log, state):
    assert state_from_files(notes, log, was_cancelled=False) == state
