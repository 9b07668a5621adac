"""One request makes one job. The scripts are the real ones; Slurm is a stand-in."""

from dataclasses import replace
from pathlib import Path

import pytest

import ctk
from ctk.runs import lookup, records
from ctk.runs.submitting import interrupted, submit_call
from ctk.runs.submitting.submission import Submission
from ctk.runs.submitting.submit import submit
from ctk.runs.submitting.submit_call import Refused


def runs_on(sim):
    return [path.name for path in sim.root.glob("runs/*")]


def test_a_run_is_queued_with_its_image_and_code(sim):
    run = sim.submit("train.py")

    assert (run.job_id, run.state) == ("101", "pending")
    needs = [Path(line) for line in Path(run.folder, "needs").read_text().splitlines()]
    assert [path.parent.name for path in needs] == ["code", "images"]
    assert all(path.exists() for path in needs)


def test_a_job_whose_answer_was_lost_is_found_at_once(sim):
    sim.set_fault("loses_answer")
    assert sim.submit().job_id == "101"
    assert len(sim.submitted) == 1


@pytest.mark.parametrize("fault", ["down", "dies_after_queueing"])
@pytest.mark.parametrize("asks_status", [False, True])
def test_the_same_command_finishes_an_interrupted_submission(sim, fault, asks_status):
    sim.set_fault(fault)
    with pytest.raises(ctk.Unreachable, match="never twice"):
        sim.submit()
    sim.set_fault("")
    if asks_status:
        assert ctk.status().state == ("unknown" if fault == "down" else "pending")

    run = sim.submit()

    assert (run.job_id, run.state) == ("101", "pending")
    assert len(sim.submitted) == 1
    assert runs_on(sim) == [known.id for known in ctk.list_runs()] == [run.id]


def test_a_job_that_slurm_has_forgotten_is_still_not_queued_twice(sim):
    sim.set_fault("dies_after_queueing")
    with pytest.raises(ctk.Unreachable):
        sim.submit()
    sim.set_fault("")
    sim.run_job(lookup.find_cached(None).run.model_copy(update={"job_id": "101"}))

    assert ctk.status(sim.submit()).state == "completed"
    assert len(sim.submitted) == 1


def test_a_server_whose_submission_was_interrupted_is_started_anew_once_it_has_ended(sim):
    server = replace(sim.spec(), kind="server")
    sim.set_fault("dies_after_queueing")
    with pytest.raises(ctk.Unreachable):
        submit(server)
    sim.set_fault("")
    sim.run_job(ctk.status())
    assert ctk.status().state == "completed"

    assert submit(server).job_id == "102"


def interrupt(sim, fault, start):
    sim.set_fault(fault)
    with pytest.raises(ctk.Unreachable):
        start()
    sim.set_fault("")


@pytest.mark.parametrize(("fault", "rate"), [("dies_after_queueing", "0.1"), ("down", "0.5")])
@pytest.mark.parametrize("is_noticed_first", [True, False])
def test_the_record_describes_the_job_that_was_queued(
    sim, project, monkeypatch, capsys, fault, rate, is_noticed_first
):
    (project / ".env").write_text("LR=0.1")
    interrupt(sim, fault, lambda: sim.submit(env_file=".env"))
    (project / ".env").write_text("LR=0.5")
    if not is_noticed_first:  # as when the first call arrives only after the second has looked
        monkeypatch.setattr(interrupted, "find", lambda *_, **__: lookup.find_cached(None))

    run = sim.submit(env_file=".env")

    assert len(sim.submitted) == 1
    assert ctk.show(run).env == {"LR": rate}
    assert f"LR={rate}" in Path(run.folder, "job.sh").read_text()
    assert ("does not have the changes" in capsys.readouterr().err) == (rate == "0.1")


@pytest.mark.parametrize("fault", ["down", "dies_after_queueing"])
@pytest.mark.parametrize("at_job", [1, 2])
def test_a_trial_is_queued_once(sim, monkeypatch, fault, at_job):
    send = Submission.send

    def send_with_fault(submission):
        if len(sim.submitted) == at_job - 1:
            sim.set_fault(fault)
        return send(submission)

    with monkeypatch.context() as patch:
        patch.setattr(Submission, "send", send_with_fault)
        interrupt(sim, "", lambda: sim.submit(smoke="--steps 1"))

    assert sim.submit(smoke="--steps 1").job_id == "102"
    assert ["--dependency=afterok:101" in line for line in sim.submitted] == [False, True]
    assert sim.submit(smoke="--steps 1").job_id == "104"


def test_an_interrupted_rerun_of_the_latest_run_is_queued_once(sim):
    run = sim.submit(array="0")
    sim.run_job(run, "exit 1", task=0)
    interrupt(sim, "dies_after_queueing", lambda: ctk.rerun(failed=True))

    assert (ctk.rerun(failed=True).job_id, len(sim.submitted)) == ("102", 2)


def test_a_resume_that_never_arrived_is_given_up_in_time(sim, monkeypatch):
    def cut(*_):
        raise ctk.Unreachable("the connection was lost.")

    run = sim.finished(work="exit 3")
    before = ctk.show(run)
    monkeypatch.setattr(submit_call, "call", cut)
    interrupt(sim, "", lambda: ctk.resume(run, time="5m"))
    assert ctk.status(run).state == "unknown"

    monkeypatch.setattr(records, "MINUTES_TO_GET_A_JOB", 0)

    assert ctk.show(run) == before


def test_the_same_command_after_a_finished_submission_is_a_new_run(sim):
    assert [sim.submit().job_id for _ in range(2)] == ["101", "102"]


@pytest.mark.parametrize("is_first_run", [True, False])
@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("refuses", {}, "Slurm on sim refuses this job:\n  sbatch: error: Invalid account"),
        ("", {"data": "set=/nowhere"}, "'set': /nowhere does not exist, or cannot be read, on sim"),
        ("", {"bind": "$NO_SUCH/a"}, r"--bind, on sim: \$NO_SUCH, used in \$NO_SUCH/a, is not set"),
    ],
)
def test_a_refusal_leaves_nothing_behind(sim, is_first_run, fault, options, message):
    earlier = [] if is_first_run else [sim.submit().id]
    sim.set_fault(fault)

    with pytest.raises(Refused, match=message):
        sim.submit(**options)

    assert runs_on(sim) == [run.id for run in ctk.list_runs()] == earlier
    assert len(list(sim.root.glob("images/*.sif"))) == len(earlier)


def test_a_run_waits_only_for_a_run_that_can_still_complete(sim):
    first = sim.submit()
    sim.submit("second", after=first.id)
    sim.run_job(first)
    failing = sim.submit("third", after=first.id)
    sim.run_job(failing, "exit 1")

    with pytest.raises(ctk.CtkError, match="is failed, so nothing is started after it"):
        sim.submit("fourth", after=failing.id)
    assert ["--dependency=afterok:101" in line for line in sim.submitted] == [False, True, False]


def test_resume_queues_the_unfinished_tasks_in_the_same_folder(sim):
    run = sim.submit(sweep="n=a,b,c")
    for task, work in enumerate(["true", "exit 1", "true"]):
        sim.run_job(run, work, task=task)
    Path(run.folder, "tasks/1/outputs/checkpoint").touch()

    resumed = ctk.resume(run, time="5m")
    assert "#SBATCH --array=1\n" in Path(run.folder, "job.sh").read_text()
    sim.run_job(resumed, task=1)

    ended = ctk.status(run)
    assert [(task.job_id, task.attempts) for task in ended.tasks] == [
        ("101", 1),
        ("102", 2),
        ("101", 1),
    ]
    assert ended.state == "completed"
    assert Path(run.folder, "tasks/1/outputs/checkpoint").exists()


def test_a_refused_resume_leaves_the_run_as_it_was(sim):
    run = sim.submit()
    sim.run_job(run, "exit 3")
    before = ctk.show(run)
    sim.set_fault("refuses")

    with pytest.raises(Refused):
        ctk.resume(run, time="5m")

    assert ctk.show(run) == before
    assert Path(run.folder, "job.sh").read_text() == before.script


def test_resume_leaves_an_array_alone_whose_tasks_all_completed(sim):
    run = sim.submit(array="0")
    sim.run_job(run, task=0)
    assert (ctk.resume(run).state, len(sim.submitted)) == ("completed", 1)


def test_rerun_repeats_the_failed_tasks_with_the_resources_that_they_had(sim):
    run = sim.submit(sweep="n=a,b", cpus=3)
    for task, work in enumerate(["true", "exit 1"]):
        sim.run_job(run, work, task=task)

    again = ctk.rerun(run, failed=True, mem="1G")

    assert [(task.index, task.parameters) for task in again.tasks] == [(1, {"n": "b"})]
    resources = ctk.show(again).resources
    assert (resources.cpus_per_node, resources.megabytes_per_node) == (3, 1024)
    with pytest.raises(ctk.UsageError, match="does not take --image"):
        ctk.rerun(run, image="python")
