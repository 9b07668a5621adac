"""`--from RUN`, with the real scripts. Slurm and Apptainer are stand-ins."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import ctk
from ctk.runs.submitting.submission import Submission

ODD = "a 'b', $c\né"


def work_in(run, code, task=None):
    return f"cd {run.folder}/{'' if task is None else f'tasks/{task}'} && {code}"


def ran(sim, code="true", *command, **options):
    run = sim.submit(*command, **options)
    for task, _ in run.parts:
        sim.run_job(run, work_in(run, code, task), task=task)
    return run


def crashed(sim):
    return ran(sim, "echo 3 >outputs/step; mkdir workspace/logs; echo a >workspace/logs/a; exit 1")


def text(run, name):
    return Path(run.folder, name).read_text()


def tree(run):
    results = (
        path for part in ("outputs", "workspace") for path in Path(run.folder, part).rglob("*")
    )
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_nlink) for path in results}


def test_a_run_starts_from_a_copy_and_leaves_the_old_run_alone(sim):
    old = crashed(sim)
    Path(old.folder, "outputs", ODD).write_text("odd")
    os.utime(f"{old.folder}/outputs/step", ns=(time.time_ns(), 1_700_000_000_123_456_789))
    before = tree(old)

    new = ran(sim, "cp -p outputs/step outputs/seen; echo 4 >>outputs/step", from_run=old)

    assert (ctk.show(new).state, ctk.show(new).from_run) == ("completed", old.id)
    assert text(new, "outputs/step") == "3\n4\n" and text(new, f"outputs/{ODD}") == "odd"
    assert text(new, "workspace/logs/a") == "a\n"
    assert Path(new.folder, "outputs/seen").stat().st_mtime_ns == 1_700_000_000_123_456_789
    assert tree(old) == before


@pytest.mark.parametrize("is_killed", [False, True])
def test_todays_code_wins_unless_only_the_old_run_changed_the_file(sim, project, is_killed):
    for name in ("edited", "state", "both", "deleted"):
        (project / name).write_text("old\n")
    old = sim.submit()
    work = "cd workspace; echo job | tee state both added >../outputs/step; ln -s /data/x lib"
    # A job that is killed outright leaves its code in the workspace.
    kill = f"; cp -a . {sim.folder}/workspace; cp ../code.* {sim.folder}" if is_killed else ""
    sim.run_job(old, work_in(old, work + kill))
    if is_killed:
        shutil.rmtree(f"{old.folder}/workspace")
        for name in ("workspace", "code.sha256", "code.time"):
            shutil.move(sim.folder / name, old.folder)
    (project / "deleted").unlink()
    (project / "lib").mkdir()
    for name in ("edited", "both", "added", "lib/module"):
        (project / name).write_text("new\n")

    new = ran(
        sim, "cd workspace; grep -r '' . --exclude=*.py | sort >../outputs/seen", from_run=old
    )

    assert text(new, "outputs/seen").split() == [
        "./added:new",
        "./both:new",
        "./edited:new",
        "./lib/module:new",
        "./state:job",
    ]
    assert f"today's both takes the place of the one that run {old.id} wrote" in text(
        new, "log.txt"
    )
    assert [path.name for path in Path(new.folder, "workspace").iterdir()] == ["state"]


def test_a_link_to_the_old_run_leads_to_the_copy(sim):
    old = crashed(sim)
    links = {
        f"{old.folder}/outputs/step": "/outputs/step",
        f"/home/me/scratch/ctk/runs/{old.id}/workspace": "/workspace",
        f"/tmp/.ctk-{old.id}-0/wandb": "/outputs/wandb",
        "/outputs/step": "/outputs/step",
        "step": "step",
    }
    for number, target in enumerate(links):
        Path(old.folder, f"outputs/{number}").symlink_to(target)

    new = ran(sim, from_run=old.id)

    targets = [str(Path(new.folder, f"outputs/{n}").readlink()) for n in range(5)]
    assert targets == list(links.values())


@pytest.mark.parametrize("loses_marker", [False, True])
def test_the_copy_is_made_once_and_then_the_old_run_may_go(sim, loses_marker):
    old = crashed(sim)
    new = ran(sim, "echo 4 >outputs/step; exit 1", from_run=old)
    ctk.forget(old)
    if loses_marker:
        Path(new.folder, "origin.copied").unlink()

    sim.run_job(ctk.resume(new))

    assert ctk.status(new).state == "completed" and text(new, "outputs/step") == "4\n"


@pytest.mark.parametrize("left", ["copying/outputs", "copied/outputs"])
def test_a_copy_that_was_stopped_is_finished(sim, left):
    new = sim.submit(from_run=crashed(sim))
    Path(new.folder, left).mkdir(parents=True)
    Path(new.folder, left, "step").write_text("3\n" if left.startswith("copied") else "")

    sim.run_job(new)

    assert text(new, "outputs/step") == "3\n" and not list(Path(new.folder).glob("cop*"))


def test_a_file_that_is_only_touched_meanwhile_is_copied(sim):
    old = crashed(sim)
    large = Path(old.folder, "outputs/large")
    large.write_bytes(b"x" * 20_000_000)
    new = sim.submit(from_run=old)

    with ThreadPoolExecutor() as pool:
        job = pool.submit(sim.run_job, new)
        while not wait([job], timeout=0.001).done:
            large.chmod(0o644)

    assert ctk.status(new).state == "completed" and text(new, "outputs/large") == large.read_text()


def test_a_purge_is_never_a_fresh_start(sim):
    old = crashed(sim)
    new = sim.submit(from_run=old)
    Path(old.folder, "outputs/step").unlink()

    sim.run_job(new, work_in(new, "touch outputs/ran"))

    failed = ctk.status(new)
    assert failed.state == "failed" and f"files of run {old.id}" in failed.reason
    assert not list(Path(new.folder, "outputs").iterdir())
    with pytest.raises(ctk.CtkError, match="no longer has all of the files"):
        ctk.rerun(new)
    shutil.rmtree(f"{old.folder}/workspace")
    with pytest.raises(ctk.CtkError, match="has no files to start from"):
        sim.submit(from_run=old)
    shutil.rmtree(old.folder)
    with pytest.raises(ctk.CtkError, match="is gone from sim"):
        sim.submit(from_run=old)
    assert len(sim.submitted) == 2


def test_an_active_run_is_refused_unless_the_job_waits_for_it(sim):
    old = sim.submit()
    with pytest.raises(ctk.CtkError, match=f"still pending(.|\n)*--after {old.id}"):
        sim.submit(from_run=old)

    new = sim.submit(from_run=old, after=old)
    sim.run_job(old, work_in(old, "echo 3 >outputs/step"))
    sim.run_job(new)

    assert "afterok:101 " in sim.submitted[1] and text(new, "outputs/step") == "3\n"


def test_a_run_of_another_cluster_is_refused(sim):
    old = crashed(sim)
    sim.add_setup("true", name="other")
    for options in ({"from_run": old}, {"data": f"a=run:{old.id}"}):
        with pytest.raises(ctk.UsageError, match="are on sim, not on other"):
            sim.submit(cluster="other", **options)


def started_from(run):
    marks = (Path(run.folder, "" if n is None else f"tasks/{n}", "outputs/n") for n, _ in run.parts)
    return [int(mark.read_text()) if mark.exists() else None for mark in marks]


@pytest.mark.parametrize(
    ("old", "suffix", "new", "expected"),
    [
        ({"sweep": "lr=1,2"}, "", {"sweep": "lr=3,2,1"}, [None, 1, 0]),
        ({"sweep": "lr=1,2"}, "", {"sweep": ["seed=a,b", "lr=2"]}, [1, 1]),
        ({"sweep": "lr=1,1"}, "", {"sweep": "lr=1,1"}, [0, 1]),
        ({"array": "1,2"}, "", {"array": "2,3"}, [2, None]),
        ({"sweep": "lr=1,2"}, "/1", {}, [1]),
        ({}, "", {"sweep": "lr=1,2"}, [9, 9]),
    ],
)
def test_each_task_starts_from_its_match(sim, capsys, old, suffix, new, expected):
    first = ran(sim, "echo ${SLURM_ARRAY_TASK_ID:-9} >outputs/n", **old)

    second = ran(sim, from_run=first.id + suffix, **new)

    assert started_from(second) == expected and ctk.status(second).state == "completed"
    assert ("start with empty outputs" in capsys.readouterr().err) == (None in expected)


def test_a_sweep_with_no_match_is_refused(sim):
    old = ran(sim, "touch outputs/n", sweep="lr=1,2")
    for options in ({}, {"sweep": "lr=3"}, {"sweep": "depth=1"}):
        with pytest.raises(ctk.UsageError, match=f"--from {old.id}/TASK"):
            sim.submit(from_run=old, **options)
    with pytest.raises(ctk.UsageError, match="has no task 7"):
        sim.submit(from_run=f"{old.id}/7")


def test_tasks_that_wrote_only_to_the_shared_folder_need_no_match(sim):
    study = ran(sim, "echo trial >>../../shared/journal", array="0-1")
    new = ran(sim, from_run=study)
    assert ctk.status(new).state == "completed" and text(new, "shared/journal") == "trial\n" * 2


def test_a_trial_and_a_rerun_start_from_the_same_files(sim):
    old = crashed(sim)
    real = sim.submit(from_run=old, smoke="--steps 1", array="5")

    for run, task in ((ctk.status(real.after[0]), None), (ctk.rerun(real), 5)):
        sim.run_job(run, task=task)
        assert run.from_run == old.id
        assert text(run, "outputs/step" if task is None else "tasks/5/outputs/step") == "3\n"


def test_the_old_run_stays_as_it_is_until_the_new_one_has_ended(sim):
    old = crashed(sim)
    ctk.fetch(old)
    new = sim.submit(from_run=old)

    for change in (ctk.forget, ctk.resume):
        with pytest.raises(ctk.CtkError, match=f"run {new.id} .* needs the files"):
            change(old)
    assert old.folder not in [item.path for item in ctk.gc("sim")]

    sim.run_job(new)
    assert old.folder in [item.path for item in ctk.gc("sim") if item.removed]


def test_a_resume_knows_of_another_laptops_job(sim, tmp_path, monkeypatch):
    old = crashed(sim)
    with monkeypatch.context() as other_laptop:
        other_laptop.setenv("CTK_HOME", str(tmp_path / "other"))
        sim.add_setup("true")
        new = sim.submit(from_run=old.id)
    sim.set_queue(new, "PENDING")

    with pytest.raises(ctk.CtkError, match=f"run {new.id} .* needs the files"):
        ctk.resume(old)


def test_an_interrupted_command_is_queued_once(sim, monkeypatch):
    old, send = crashed(sim), Submission.send

    def lose_the_answer(submission):
        send(submission)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Submission, "send", lose_the_answer)
        sim.submit(from_run=old.name)

    assert sim.submit().job_id == "103"  # without --from, it is another request
    assert sim.submit(from_run=old.id).job_id == "102"


def test_resume_says_that_the_project_has_changed(sim, project, capsys):
    run = crashed(sim)
    (project / "train.py").write_text((project / "train.py").read_text())
    sim.run_job(ctk.resume(run), "exit 1")
    assert "--from" not in capsys.readouterr().err

    (project / "train.py").write_text("print('fixed')")
    ctk.resume(run)

    said = " ".join(capsys.readouterr().err.split())
    assert "(train.py)" in said and f"ctk run --from {run.id}" in said


def test_from_is_no_key_of_ctk_toml(project):
    (project / "ctk.toml").write_text('[run]\nfrom_run = "abc"')
    with pytest.raises(ctk.UsageError, match="unknown key"):
        ctk.dry_run("train.py")


def test_a_link_that_the_project_no_longer_has_does_not_come_back(sim, project):
    (project / "local.py").symlink_to("train.py")
    old = ran(sim, "echo 1 >outputs/a; ln -s ../outputs/a workspace/written")
    (project / "local.py").unlink()

    new = ran(sim, "ls workspace >outputs/seen", from_run=old)

    assert text(new, "outputs/seen").split() == ["train.py", "written"]


def test_a_name_may_look_like_a_task_of_another_run(sim):
    old = ran(sim, "echo 1 >outputs/a", name="study/1")

    assert sim.submit(from_run="study/1").from_run == old.id
