"""A run's name stands for it. Slurm is a stand-in."""

import pytest

import ctk
from ctk.runs import lookup


def test_a_name_means_the_latest_run_that_has_it_and_says_so(sim, capsys):
    first = sim.finished("echo", "1", name="base line é")
    assert ctk.status("base line é").id == first.id
    assert "are named" not in capsys.readouterr().err

    second = sim.finished("echo", "2", name="base line é")
    other = sim.finished("train.py")

    assert [ctk.status(name).id for name in ("base line é", "train")] == [second.id, other.id]
    assert f"2 runs are named 'base line é'. Taking {second.id}" in capsys.readouterr().err


def test_ids_and_job_ids_come_before_names(sim):
    run = sim.submit()
    for name in (run.id, run.job_id):
        sim.submit("echo", name, name=name)
        assert lookup.find_cached(name).run.id == run.id

    year = sim.submit("echo", name="2026")
    assert lookup.find_cached(2026).run.id == year.id


def test_a_name_that_starts_another_runs_id_is_not_guessed(sim):
    run = sim.submit()
    named = sim.submit("echo", name=run.id[:7])

    with pytest.raises(ctk.UsageError, match=f"name of run {named.id}, and the start of the id"):
        ctk.cancel(run.id[:7])
    assert lookup.find_cached(run.id[:6]).run.id == run.id


def test_another_projects_name_is_refused_with_its_id(sim, tmp_path, monkeypatch):
    run = sim.submit(name="prep")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")

    with pytest.raises(ctk.UsageError, match=f"no run named 'prep'.\n.*{run.id}"):
        ctk.status("prep")
    (tmp_path / "other/ctk.toml").write_text("[broken")
    assert lookup.find_cached(run.id[:4]).run.id == run.id


def test_another_laptop_finds_a_name_and_prefers_its_own_run(sim, tmp_path, monkeypatch):
    own = sim.submit(name="prep")
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "other"))
    sim.add_setup("true")
    assert ctk.status("prep").id == own.id
    other = sim.submit("echo", name="prep")
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "ctk"))

    with pytest.raises(ctk.UsageError, match=f"could be {other.id}, {own.id}"):
        ctk.cancel("prep")
    assert ctk.status("prep").id == own.id


def test_an_interrupted_submission_does_not_take_the_name_over(sim):
    first = sim.finished(name="prep")
    record = lookup.find_cached(sim.submit("echo", name="prep"))
    record.confirmed = False
    record.save()

    assert lookup.find_cached("prep").run.id == first.id


def test_a_damaged_record_is_not_passed_over(sim):
    sim.finished(name="prep")
    latest = sim.finished("echo", name="prep")
    (lookup.find_cached(latest).folder / "run.json").write_text("")

    assert lookup.find_cached("prep").run.id == latest.id


def test_resume_can_rename_a_run(sim):
    run = sim.finished(name="old", work="exit 1")

    ctk.resume("old", name="new")

    assert lookup.find_cached("new").run.id == run.id


def test_cancel_takes_the_one_that_has_not_ended(sim):
    waiting = sim.submit(name="trial")
    sim.finished("echo", name="trial")
    sim.set_queue(waiting, "PENDING")

    ended = ctk.cancel("trial")

    assert (ended.id, ended.state) == (waiting.id, "cancelled")


def test_forget_does_not_choose_among_runs_of_one_name(sim):
    first, second = (sim.finished("echo", word, name="trial") for word in "12")

    with pytest.raises(ctk.UsageError, match=f"could be {second.id}, {first.id}"):
        ctk.forget("trial")
    ctk.forget(second)
    ctk.forget("trial")

    assert ctk.list_runs() == []
