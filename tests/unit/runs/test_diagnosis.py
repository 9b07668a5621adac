"""Failures that need a GPU or a quota to happen. The messages are written for these tests."""

import pytest

from ctk.runs.model import Progress
from ctk.runs.state import diagnosis

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 1\n'


def explained(output, exit_code=1):
    part = Progress(state="failed", exit_code=exit_code)
    diagnosis.explain(part, run_id="r", facts={"slurm": "", "rank": "2"}, log="", rank_log=output)
    return part


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate",
            "rank 2 ran out of GPU memory",
        ),
        ("MemoryError", "rank 2 ran out of host memory"),
        (
            "RuntimeError: The NVIDIA driver on your system is too old",
            "does not match the node's NVIDIA driver",
        ),
        ("RuntimeError: CUDA error: no kernel image is available", "no kernels for this GPU"),
        ("OSError: [Errno 122] Disk quota exceeded", "a disk quota is full"),
        (
            "DistStoreError: Timed out after 601 seconds waiting for clients",
            "did not find each other",
        ),
        (
            "RuntimeError: DataLoader worker is killed by signal: Bus error. It is possible",
            "shared memory",
        ),
    ],
)
def test_a_known_failure_has_a_cause_and_a_next_step(last_line, cause):
    part = explained(TRACEBACK + last_line)
    assert cause in part.reason and part.next_step and part.error.endswith(last_line)


def test_an_unknown_failure_shows_the_end_and_no_guess():
    noise = (
        "socket.cpp: errno: 97 - Address family not supported\nwarning: Network is unreachable\n"
    )

    part = explained(f"{noise}10%\r20%\n{TRACEBACK}KeyError: 'x'", exit_code=3)

    assert part.reason == "rank 2 failed with exit code 3"
    assert part.error.endswith(f"\n20%\n{TRACEBACK}KeyError: 'x'")


def test_a_pending_reason_that_is_not_known_is_quoted():
    assert diagnosis.why_pending("Priority")[0] == "jobs of higher priority are ahead (Priority)"
    assert diagnosis.why_pending("Licenses") == ("Slurm says: Licenses", None)
