"""`run:RUN` and `--after`, with the real scripts. Slurm and Apptainer are stand-ins."""

import re
from pathlib import Path

import pytest

import ctk
from ctk.jobs import combining
from ctk.runs import allocation
from ctk.runs.submitting import submission

WRITES = "echo 1 >/outputs/tokens"


def awaited(sim):
    """The jobs that the latest job was queued after."""
    found = re.search(r"afterok:(\S+) --kill-on-invalid-dep=yes", sim.submitted[-1])
    return found[1].split(":") if found else []


def mounted(sim, place):
    pattern = f'type=bind,"source=(.*)","destination={place}",ro'
    (source,) = filter(None, (re.fullmatch(pattern, word) for word in sim.container()[0]))
    return source[1]


def test_a_job_waits_for_every_run_that_it_names(sim, project):
    done = sim.finished(work=WRITES)
    runs = [sim.submit(name=name) for name in ("a-step", "b-step", "c-step", "d-step")]
    (project / "ctk.toml").write_text('[run]\nafter = "a-step"\n[datasets]\nd = "run:d-step/x"')

    last = sim.submit(after=[runs[1], 104, done.id, "b-step"], data=f"e=run:{done.id}", stage="d")

    assert awaited(sim) == ["102", "103", "104", "105"]
    assert last.after == [run.id for run in (*runs[:3], done)]


@pytest.mark.parametrize(("stored", "after"), [("abc", ["abc"]), (None, []), (["a"], ["a"])])
def test_records_with_one_after_still_open(stored, after):
    assert combining.from_record({"after": stored}).after == after


def test_a_trial_waits_for_the_earlier_steps(sim):
    first, second = sim.submit(), sim.submit()
    sim.submit(after=first, data=f"a=run:{second.id}", smoke="")
    assert "afterok:101:102 " in sim.submitted[2] and awaited(sim) == ["103", "102"]


def test_a_step_that_ends_during_an_upload_is_not_given_to_slurm(sim, monkeypatch):
    first, send = sim.submit(), submission.send_image
    monkeypatch.setattr(sim.spec().cluster.__class__, "was_uploaded", lambda *_: False)
    monkeypatch.setattr(submission, "send_image", lambda *a: (send(*a), sim.run_job(first)))

    sim.submit(after=first)

    assert len(sim.submitted) == 2 and awaited(sim) == []


def test_a_name_is_settled_at_the_submission(sim):
    prep = sim.submit(name="prep")
    train = sim.submit(data="set=run:prep/tokens")
    sim.run_job(prep, f"echo 1 >{prep.folder}/outputs/tokens")
    newer = sim.finished(name="prep", work=WRITES)

    sim.run_job(train)

    assert mounted(sim, "/data/set") == f"{prep.folder}/outputs/tokens"
    assert ctk.show(ctk.rerun(train)).datasets[0].run == prep.id
    assert ctk.show(ctk.rerun(train, data="set=run:prep/tokens")).datasets[0].run == newer.id


def test_a_path_that_was_not_written_is_named(sim):
    prep = sim.submit()
    train = sim.submit(data=f"set=run:{prep.id}/train.bin")
    sim.run_job(prep, f"cd {prep.folder}; touch outputs/val.bin workspace/train.bin")

    sim.run_job(train)

    failed = ctk.status(train)
    assert failed.state == "failed" and "dataset 'set'" in failed.reason
    assert "has: val.bin" in failed.error and "/../workspace/train.bin" in failed.error
    with pytest.raises(ctk.CtkError, match="dataset 'set': there are no files at"):
        sim.submit(data=f"set=run:{prep.id}/train.bin")
    sim.finished(data=f"set=run:{prep.id}/../workspace/train.bin")
    assert mounted(sim, "/data/set") == f"{prep.folder}/workspace/train.bin"


def test_a_sweep_is_laid_out_as_fetch_does(sim):
    sweep = sim.submit(sweep="lr=1,2")
    sim.run_job(sweep, f"echo 0 >{sweep.folder}/tasks/0/outputs/model", task=0)
    sim.set_queue(sweep.model_copy(update={"job_id": "101_1"}), "RUNNING")

    sim.submit(data=f"best=run:{sweep.id}/tasks/0/outputs/model")
    assert awaited(sim) == []
    every = sim.submit(data=f"all=run:{sweep.id}")
    assert awaited(sim) == ["101"]

    sim.run_job(sweep, task=1)
    sim.run_job(every)
    assert Path(mounted(sim, "/data/all"), "tasks/0/outputs/model").read_text() == "0\n"
    for part, message in (("model", "is a sweep"), ("tasks/5", "has no such task")):
        with pytest.raises(ctk.UsageError, match=message):
            sim.submit(data=f"a=run:{sweep.id}/{part}")


@pytest.mark.parametrize(
    ("task", "part", "file"),
    [(None, "", "deep/best/w"), (None, "/deep/best/w", ""), (3, "", "tasks/3/outputs/deep/best/w")],
)
def test_a_link_to_outputs_stays_in_its_own_run(sim, task, part, file):
    prep = sim.submit(array=None if task is None else str(task))
    outputs = Path(prep.folder, "" if task is None else f"tasks/{task}", "outputs")
    work = f"cd {outputs}; mkdir e3 deep; echo weights >e3/w; ln -s /outputs/e3 deep/best"
    sim.run_job(prep, work, task=task)

    seen = sim.folder / "seen"
    source = r"""$(sed -zn 's|.*source=\(.*\)",.*/data/a",ro|\1|p' "$STAND_IN/arguments")"""
    run = sim.submit(data=f"a=run:{prep.id}{part}")
    sim.run_job(run, f"cat {source}{file and '/'}{file} >{seen}")

    assert seen.read_text() == "weights\n" and not Path(run.folder, "views").exists()
    assert (outputs / "deep/best").readlink() == Path("/outputs/e3")


def test_a_staged_link_into_the_shared_folder_brings_its_file(sim):
    sweep = sim.submit(array="0")
    work = f"cd {sweep.folder}; echo weights >shared/w; ln -s /shared/w tasks/0/outputs/best"
    sim.run_job(sweep, work, task=0)

    run = sim.submit(stage=f"a=run:{sweep.id}/tasks/0/outputs")
    sim.run_job(run, f"cat .ctk/data/a/best >{sim.folder}/seen")

    assert (sim.folder / "seen").read_text() == "weights\n"


def test_an_empty_after_waits_for_nothing(sim):
    assert sim.submit(after=[""]).after == []


def test_a_run_in_an_allocation_reads_the_run_that_the_allocation_does(sim, monkeypatch):
    monkeypatch.setattr(allocation, "obtain_image", lambda _: sim.image)
    monkeypatch.setattr(allocation, "runtime_on", lambda _: sim.runtime)
    first = sim.finished(work=WRITES, name="prep")
    held = ctk.alloc(data="a=run:prep", stage="b=run:prep:rw", force=True)
    later = sim.submit(name="prep")

    script = ctk.dry_run("true", inside=held)

    assert first.id in script and later.id not in script


def test_the_outputs_of_a_run_that_did_not_complete_need_force(sim):
    stopped = sim.finished(work=f"{WRITES}; exit 1")
    with pytest.raises(ctk.CtkError, match=r"may be incomplete(.|\n)*--force"):
        sim.submit(data=f"a=run:{stopped.id}")
    assert ctk.status(sim.finished(data=f"a=run:{stopped.id}", force=True)).state == "completed"


def test_nothing_waits_for_a_sweep_that_has_a_failed_task(sim):
    sweep = sim.submit(array="0-1")
    sim.run_job(sweep, "exit 1", task=0)
    sim.set_queue(sweep.model_copy(update={"job_id": "101_1"}), "RUNNING")
    with pytest.raises(ctk.CtkError, match=f"task 0 of run {sweep.id} .* is failed"):
        sim.submit(after=sweep)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "a=run:"}, "Write run:RUN"),
        ({"data": "a=run:/x"}, "Write run:RUN"),
        ({"data": "a=run:true/../job.sh"}, "leads out of"),
        ({"data": "a=run:nothing"}, "there is no run 'nothing'"),
        ({"data": "a=run:true:rw"}, "cannot be :rw"),
        ({"bind": "run:true:/x"}, "Use --data"),
        ({"after": ["true", "nothing"]}, "there is no run 'nothing'"),
        ({"from_run": " "}, "needs a run"),
    ],
)
def test_mistakes_queue_nothing(sim, options, message):
    sim.submit()
    with pytest.raises(ctk.UsageError, match=message):
        sim.submit(**options)
    assert len(sim.submitted) == 1


def test_a_run_on_the_login_node_neither_waits_nor_is_waited_for(sim, monkeypatch):
    queued = sim.submit()
    with pytest.raises(ctk.UsageError, match="only a batch job can wait"):
        sim.submit(data=f"a=run:{queued.id}", on_login=True)

    monkeypatch.setenv("STAND_IN_WORK", "sleep 60")
    download = sim.submit(on_login=True)
    try:
        with pytest.raises(ctk.UsageError, match="still running on the login node"):
            sim.submit(data=f"a=run:{download.id}")
    finally:
        ctk.cancel(download)


def failed_pipeline(sim):
    """Slurm has cancelled the later steps, and has forgotten all three."""
    prep = sim.submit(name="prep")
    train = sim.submit(name="train", data="set=run:prep", array="0-1")
    report = sim.submit(name="report", after="train")
    sim.run_job(prep, "echo \"No module named 'tiktoken'\"; exit 1")
    return prep, train, report


def test_later_steps_end_with_the_reason_of_the_one_that_failed(sim):
    prep, train, report = failed_pipeline(sim)
    reason = (
        f"an earlier step, run {prep.id} (prep), failed: the Python module 'tiktoken' is missing"
    )

    for part in (ctk.status(report), ctk.status(train), *ctk.status(train).tasks):
        assert (part.state, part.reason) == ("cancelled", reason)


def test_a_waiting_run_names_its_step_and_an_unexplained_end_stays_unknown(sim):
    prep = sim.submit(name="prep")
    train = sim.submit(after=prep)
    sim.set_queue(train, "PENDING", "Dependency")
    assert ctk.status(train).reason == f"it waits for run {prep.id} (prep) to complete"

    sim.set_queue(prep, "RUNNING")
    assert ctk.status(train).state == "unknown"


def test_a_pipeline_is_resumed_step_by_step(sim, capsys):
    prep, train, report = failed_pipeline(sim)
    with pytest.raises(ctk.CtkError, match=f"run {prep.id} .prep. is failed"):
        ctk.resume(train)

    ctk.resume(prep)

    assert f"ctk resume {train.id} && ctk resume {report.id}" in " ".join(
        capsys.readouterr().err.split()
    )
    assert "tiktoken" in ctk.status(report).reason
    ctk.resume(train)
    assert awaited(sim) == ["104"]
    ctk.resume(report)
    assert awaited(sim) == ["105"]


def test_a_rerun_says_that_it_does_not_wait_for_a_failed_step(sim, capsys):
    *_, report = failed_pipeline(sim)
    ctk.rerun(ctk.status(report))
    assert awaited(sim) == [] and "does not wait" in " ".join(capsys.readouterr().err.split())


def test_gc_spares_outputs_until_the_run_that_reads_them_has_completed(sim):
    prep = sim.finished(work=WRITES)
    ctk.fetch(prep)
    train = sim.submit(data=f"set=run:{prep.id}")

    def would_go():
        return prep.folder in [item.path for item in ctk.gc("sim", everything=True, dry_run=True)]

    assert not would_go()
    sim.run_job(train, "exit 1")
    assert not would_go()
    assert f"NEEDED to resume {train.id}" in ctk.forget(prep, confirm=lambda _: False)[0].why
    sim.run_job(ctk.resume(train))
    assert would_go()


def test_a_dry_run_may_name_a_step_that_is_not_submitted_yet(project):
    ctk.add_cluster("fir", site="fir", default=True)
    script = ctk.dry_run("train.py", data="set=run:prep/a b", from_run="old/2", after="other")
    assert re.search(r"/runs/prep'? 'outputs/a b'\)", script)
    assert re.search(r"/runs/old'? tasks/2 1\)", script)
