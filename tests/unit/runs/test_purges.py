"""Scratch is purged by age, and files there get cut short. Slurm is a stand-in."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import ctk

DAY = 86400


def age(folder, days):
    """As if that much time had passed."""
    for path in folder.rglob("*"):
        status = path.stat()
        os.utime(path, (status.st_atime - days * DAY, status.st_mtime - days * DAY))


def purge(folder, by="mtime"):
    subprocess.run(["find", folder, "-type", "f", f"-{by}", "+59", "-delete"], check=True)


def damage(path, how):
    if how == "purged":
        path.unlink()
    else:
        path.chmod(0o600)
        os.truncate(path, 4)


def test_a_running_jobs_code_is_new_and_is_not_taken_for_a_result(sim):
    run = sim.submit()
    listing = f"find {run.folder}/workspace -type f -mtime -1 >{run.folder}/outputs/recent"
    sim.run_job(run, f"{listing}; cp {run.folder}/code.{{sha256,time}} {run.folder}/outputs")

    outputs = Path(run.folder, "outputs")
    assert (outputs / "recent").read_text() == f"{run.folder}/workspace/train.py\n"
    assert int((outputs / "code.time").read_text()) < time.time() - 60


def test_an_attempt_mends_the_code_that_a_killed_attempt_left(sim):
    run = sim.submit()
    sim.run_job(run, f"cp {run.folder}/code.sha256 {run.folder}/outputs; exit 1")
    shutil.copy(f"{run.folder}/outputs/code.sha256", run.folder)  # and the code itself is purged

    sim.run_job(ctk.resume(run), f"test -f {run.folder}/workspace/train.py")

    assert ctk.status(run).state == "completed"


@pytest.mark.parametrize("by", ["mtime", "atime"])
@pytest.mark.parametrize("renewed_by", ["submitting", "asking"])
def test_what_a_waiting_job_needs_is_kept_young(sim, by, renewed_by):
    run = sim.submit()
    age(sim.root, 59)
    run = sim.submit() if renewed_by == "submitting" else ctk.status(run)
    age(sim.root, 30)
    purge(sim.root, by)

    sim.run_job(run)

    assert ctk.status(run).state == "completed"


@pytest.mark.parametrize("how", ["purged", "truncated"])
@pytest.mark.parametrize(("pattern", "name"), [("images/*.sif", "image"), ("code/*", "code")])
def test_what_was_lost_in_the_queue_is_named_and_sent_again(sim, capsys, pattern, name, how):
    run = sim.submit()
    damage(next(sim.root.glob(pattern)), how)
    sim.run_job(run)
    assert ctk.status(run).reason.startswith(f"the {name} was purged or damaged")

    sim.run_job(ctk.resume(run))

    assert f"The {name} is gone from sim" in capsys.readouterr().err
    assert ctk.status(run).state == "completed"


@pytest.mark.parametrize(("purged", "attempts"), [("attempts/1", 3), ("attempts", 1)])
def test_purged_attempts_do_not_change_the_next_ones_outcome(sim, purged, attempts):
    run = sim.finished(work="exit 1")
    sim.run_job(ctk.resume(run), "exit 1")
    resumed = ctk.resume(run)
    shutil.rmtree(Path(run.folder, purged))

    sim.run_job(resumed)

    ended = ctk.status(run)
    assert (ended.state, ended.attempts) == ("completed", attempts)


def test_a_run_is_resumed_from_a_checkpoint_that_outlasted_its_other_files(sim):
    run = sim.finished(work="exit 1")
    ctk.status(run)
    age(sim.root, 60)
    Path(run.folder, "outputs/checkpoint").touch()
    purge(sim.root)

    sim.run_job(ctk.resume(run), f"test -f {run.folder}/outputs/checkpoint")

    assert ctk.status(run).state == "completed"
