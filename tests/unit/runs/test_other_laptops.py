"""The cluster holds the truth about a run. Slurm is a stand-in."""

import shutil
import subprocess
from pathlib import Path

import pytest

import ctk
from ctk.clusters import profile
from ctk.runs import lookup


@pytest.fixture
def move_to(sim, tmp_path, monkeypatch):
    """Go to another laptop, which has added the cluster, or back to the first: `move_to("ctk")`."""

    def move(laptop, cluster_name="sim"):
        monkeypatch.setenv("CTK_HOME", str(tmp_path / laptop))
        if not profile.names():
            sim.add_setup("true", name=cluster_name)

    return move


def without_record(run):
    """As format 1 left a run's folder."""
    shutil.rmtree(Path(run.folder, "records"))
    Path(run.folder, "tried.1").write_text("")


def test_another_laptop_lists_cancels_and_resumes_under_its_own_name_for_the_cluster(
    sim, project, move_to
):
    (project / "ctk.toml").write_text('[clusters.sim]\nenv = { WHERE = "there" }')
    run = sim.submit("train.py", sweep="n=a,b")
    move_to("other", cluster_name="big")

    (listed,) = ctk.list_runs()
    assert (listed.id, listed.cluster, listed.tasks[1].parameters) == (run.id, "big", {"n": "b"})
    assert ctk.cancel(run.job_id).state == "cancelled"
    sim.run_job(ctk.resume(), task=1)

    assert sim.container()[1]["WHERE"] == "there"
    move_to("ctk")
    assert [task.job_id for task in ctk.status(run).tasks] == ["102", "102"]


def test_an_outcome_that_only_slurm_knew_reaches_the_other_laptop(sim, move_to):
    run = sim.finished(work="exit 3")
    sim.set_queue(run, "TIMEOUT")
    first = ctk.show(run)
    sim.set_queue(run)
    move_to("other")

    assert ctk.show(run.id) == first and first.state == "timeout"


def test_the_latest_run_is_this_laptops_own(sim, move_to):
    own = sim.submit()
    move_to("other")
    assert ctk.status().id == own.id
    other = sim.submit()
    move_to("ctk")

    assert [run.id for run in ctk.list_runs()] == [other.id, own.id]
    assert ctk.status().id == own.id


def test_the_uncommitted_diff_stays_on_the_laptop(sim, project, monkeypatch):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b"]
    (project / ".env").write_text("TOKEN=")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm."]):
        subprocess.run([*git, *words], check=True)
    (project / ".env").write_text("TOKEN=hunter2")
    monkeypatch.setenv("TOKEN", "other")
    run = sim.submit(env_file=".env", secret="TOKEN")

    assert "hunter2" in ctk.show(run).git.diff
    assert not [p for p in sim.root.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


@pytest.mark.parametrize("name", ["run.json", "job.json"])
def test_a_damaged_record_is_taken_from_the_cluster(sim, name):
    sim.submit("earlier")
    run = sim.submit()
    before = ctk.show(run)
    (lookup.find(run).folder / name).write_text("")

    assert ctk.show() == before
    assert len(ctk.list_runs()) == 2


def test_a_record_that_is_damaged_on_both_sides_affects_no_other_run(sim, capsys):
    sound, damaged, lost = (sim.submit(name=name) for name in ("sound", "damaged", "lost"))
    for run in (damaged, lost):
        (lookup.find(run).folder / "run.json").write_text("[" * 100_000)
    Path(damaged.folder, "records/1/run.json").write_text("{")
    shutil.rmtree(lost.folder)

    found = [(run.id, run.name, run.state) for run in ctk.list_runs()]

    assert found == [(damaged.id, "damaged", "pending"), (sound.id, "sound", "pending")]
    assert f"{lost.id}/run.json is damaged" in capsys.readouterr().err
    assert ctk.forget(lost.id)[0].removed and not ctk.gc("sim", dry_run=True)


def test_a_run_without_a_record_is_listed_fetched_resumed_and_collected(sim, move_to):
    run = sim.submit(name="old", array="0-1")
    for task, work in enumerate(["true", "exit 3"]):
        sim.run_job(run, work, task=task)
    without_record(run)
    move_to("other")

    (found,) = ctk.list_runs()
    assert (found.name, found.job_id, found.exit_code) == ("old", "101", 3)
    with pytest.raises(ctk.CtkError, match="only be queued again as it was"):
        ctk.resume(run.id, time="5m")
    sim.run_job(ctk.resume(run.id), task=1)

    assert "#SBATCH --array=1\n" in Path(run.folder, "job.sh").read_text()
    assert ctk.status(run.id).state == "completed"
    assert (ctk.fetch(run.id).path / "tasks/1/log.txt").exists()
    assert run.folder in [item.path for item in ctk.gc("sim") if item.removed]


def test_the_users_own_folders_are_not_taken_for_runs(sim):
    (sim.root / "runs/testruns/attempts").mkdir(parents=True)
    (sim.root / "runs/testruns/job.sh").write_text("#!/bin/bash")
    assert ctk.list_runs() == []


def test_a_renamed_project_keeps_its_runs_and_their_copies(sim, project, monkeypatch):
    run = sim.finished("train.py")
    ctk.fetch(run)
    monkeypatch.chdir(renamed := project.rename(project.with_name("renamed")))

    fetched = ctk.fetch()

    assert (fetched.path, fetched.skipped) == (renamed / "ctk-results" / run.id, [])
    again = ctk.rerun()
    assert [each.id for each in ctk.list_runs(renamed)] == [again.id, run.id]
    assert not project.exists()


def test_a_new_project_does_not_get_a_deleted_ones_runs(sim, project, monkeypatch):
    sim.finished("train.py")
    (project / "train.py").unlink()
    monkeypatch.chdir(project.rename(project.with_name("unrelated")))  # the inode is the same

    with pytest.raises(ctk.CtkError, match="has no runs yet"):
        ctk.status()


def test_a_newer_ctks_run_is_left_alone(sim, move_to, capsys):
    record = Path(sim.finished().folder, "records/1/run.json")
    record.write_text('{"format": 99}')
    move_to("other")

    assert ctk.list_runs() == []
    assert "Upgrade ctk" in capsys.readouterr().err and record.read_text() == '{"format": 99}'


def test_a_cluster_that_is_added_again_under_another_name_keeps_its_runs(sim):
    run = sim.submit()
    ctk.remove_cluster("sim")
    sim.add_setup("true", name="renamed")

    cancelled = ctk.cancel(run.id)

    assert (cancelled.cluster, cancelled.state) == ("renamed", "cancelled")
