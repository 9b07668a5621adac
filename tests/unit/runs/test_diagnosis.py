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
        ("ncclInvalidUsage: Duplicate GPU detected : rank 1 and rank 0", "use the same GPU"),
        ("Multiple Ranks are using the same GPU/Partition.", "use the same GPU"),
        (
            "  File \"<frozen os>\", line 714, in __getitem__\nKeyError: 'SCRATCH'",
            "$SCRATCH is not",
        ),
        ("RuntimeError: Ninja is required to load C++ extensions", "lacks a program"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'git'", "lacks a program"),
        ("OSError: [Errno 24] Too many open files", "more files open"),
        ("mpirun: not found", "has no MPI"),
        ("job.sh: line 9: srun: command not found", "calls srun"),
        ("srun: error: Unable to create step for job 7: Busy", "not start a step on them (Busy)"),
        ("FATAL: mounting /a: destination /b/c doesn't exist in container", "anything at /b/c,"),
        ("FATAL: failed to create /b/c directory: mkdir /b/c: denied", "mount point /b/c,"),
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


@pytest.mark.parametrize(
    ("last_line", "cause", "next_step"),
    [
        ("No module named 'lab.data'", "module 'lab.data' is missing", "no ignore rule hides it"),
        ("No module named 'yaml'", "module 'yaml' is missing", 'Add "pyyaml" to `pip`'),
        ("No module named 'pkg_resources'", "'pkg_resources' is missing", '"setuptools<81"'),
        ("libxcb.so.1: cannot open shared object file", "libxcb.so.1 is missing", '"libxcb1"'),
        ("libcuda.so.1: cannot open shared object file", "needs the NVIDIA driver", "--gpus"),
        ("PackageNotFoundError: No package metadata was found for lab", "'lab' is not", "-e ."),
        ("cannot import name 'AdamW' from 'transformers'", "has no 'AdamW'", "Pin the version"),
        ("version `CXXABI_1.3.15' not found", "needs CXXABI_1.3.15", "before the others"),
        ("_C.so: undefined symbol: _ZN3c10", "compiled for another version", "belong together"),
    ],
)
def test_an_import_that_failed_in_the_job(last_line, cause, next_step):
    part = explained(TRACEBACK + last_line)
    assert cause in part.reason and next_step in part.next_step


def test_an_abort_as_python_exits_is_named_unless_it_only_follows_another_error():
    abort = "terminate called without an active exception"
    assert "destroy_process_group" in explained(abort, exit_code=134).next_step
    assert explained(abort).reason == "rank 2 failed with exit code 1"
    assert "host memory" in explained(f"{TRACEBACK}MemoryError\n{abort}", exit_code=134).reason


def test_an_unknown_failure_shows_the_end_and_no_guess():
    noise = (
        "socket.cpp: errno: 97 - Address family not supported\nwarning: Network is unreachable\n"
    )

    part = explained(f"{noise}10%\r20%\n{TRACEBACK}KeyError: 'x'", exit_code=3)

    assert part.reason == "rank 2 failed with exit code 3"
    assert part.error.endswith(f"\n20%\n{TRACEBACK}KeyError: 'x'")


def test_a_rank_that_the_warning_killed_is_no_ordinary_timeout():
    part, facts = Progress(state="timeout", exit_code=138), {"slurm": "", "died_of": "USR1"}
    diagnosis.explain(part, run_id="r", facts=facts, log="", rank_log="")
    assert part.reason.startswith("the job died of the warning's signal, USR1")


def test_a_pending_reason_that_is_not_known_is_quoted():
    assert diagnosis.why_pending("Priority")[0] == "jobs of higher priority are ahead (Priority)"
    assert diagnosis.why_pending("Licenses") == ("Slurm says: Licenses", None)
