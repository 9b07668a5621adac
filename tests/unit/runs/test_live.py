"""What `ctk status` says of a running job. Slurm is a stand-in, and the tests write the samples."""

import json
import time
from pathlib import Path

import pytest
from support.clock import Clock

import ctk
from ctk.cli import reports
from ctk.cli import watching as display
from ctk.common.errors import Unreachable
from ctk.runs import lookup
from ctk.runs.following import pace, waiting, watching
from ctk.runs.state import evidence


class Job:
    """A job that has run on two nodes for ten minutes, with two hours left."""

    def __init__(self, sim, task=None, **options):
        self.sim, self.run, self.now = sim, sim.submit(**options), int(time.time())
        self.attempt = Path(self.run.folder, "" if task is None else f"tasks/{task}", "attempts/1")
        self.attempt.mkdir(parents=True)
        self.note(f"job_id {self.run.job_id}\nnodes n1 n2\nstarted {self.now - 600}")
        self.slurm_id = self.run.job_id + ("" if task is None else f"_{task}")
        self.set_queue(self.now + 7230)

    def set_queue(self, end, state="RUNNING"):
        line = f"{self.slurm_id}|{state}|None|{self.now - 600},{end}|{self.run.folder}\n"
        (self.sim.folder / "queue").write_text(line)

    def note(self, text):
        with (self.attempt / "job").open("a") as notes:
            print(text, file=notes)

    def sample(self, name, text, age=0):
        (self.attempt / f"live.{name}").write_text(f"{self.now - age} {text}\nof a longer line\n")


def printed(run, capsys):
    capsys.readouterr()
    reports.print_run(run)
    return " ".join(capsys.readouterr().out.split())


def test_a_nodes_tasks_add_up_and_its_gpus_count_once(sim, capsys):
    job = Job(sim, cpus=8, mem="16G")
    job.sample("0.n1", "150 1024 GPU-a,97,30720,40960,0 GPU-b,0,3,40960,300")
    job.sample("1.n1", "100 512 GPU-a,97,30720,40960,0 GPU-b,0,3,40960,310")
    job.sample("0.n2", "5 100 GPU-c,0,0,40960,59 MIG-d,,,,")

    found = ctk.status(job.run)

    assert found.live.ends_at.timestamp() == job.now + 7230 and found.live.seconds_used >= 600
    idle = [[gpu.idle_seconds for gpu in node.gpus] for node in found.live.nodes]
    assert idle == [[None, 300], [None, None]]
    text = printed(found, capsys)
    assert "nodes n1, n2 time 10m" in text and "n1: GPU 1 has had no work for 5m" in text
    assert "n1 2.5 of 8 1.5G of 16G 0 97% 30G of 40G" in text and "n2 1 unknown unknown" in text


@pytest.mark.parametrize("text", ["0 9 GPU-a,0,0,40960,900", "junk"])
def test_a_stale_or_damaged_sample_says_nothing(sim, capsys, text):
    job = Job(sim)
    job.sample("0.n1", text, age=0 if text == "junk" else 120)

    found = ctk.status(job.run)

    assert [(node.cpus, node.gpus) for node in found.live.nodes] == [(None, [])] * 2
    shown = printed(found, capsys)
    assert "idle" not in shown and ("n1 has sent no figures for 2m" in shown) == (text != "junk")


def test_a_job_may_have_no_limit_and_is_not_live_once_it_has_ended(sim):
    job = Job(sim)
    job.set_queue("NONE")
    assert ctk.status(job.run).live.seconds_left is None

    job.note(f"exit_code 0\nended {job.now}")
    assert ctk.status(job.run).live is None


def test_a_sweep_shows_each_running_task(sim, capsys):
    job = Job(sim, task=1, array="0-1")
    job.sample("0.n1", "100 512 GPU-a,0,0,40960,90")

    text = printed(ctk.status(job.run), capsys)

    assert "idle GPUs in task 1" in text and "1 running - n1, n2 10m" in text


def test_an_allocation_shows_its_runs_and_its_release(sim, capsys):
    job = Job(sim)
    record = lookup.find(job.run)
    record.is_allocation = True
    record.save()
    with (sim.folder / "queue").open("a") as queue:
        print(f"{job.slurm_id}_0|RUNNING|None|1|/runs/sweep", file=queue)
        print(f"{job.slurm_id}_1|PENDING|None|1|/runs/sweep", file=queue)
        print("999|RUNNING|None|1|/runs/other", file=queue)
    job.note(f"idle_until {job.now + 60}\nidle_until 0")
    live = ctk.status(job.run).live
    assert (live.runs, live.released_at) == ({"sweep": "running"}, None)

    job.set_queue(job.now + 9000)
    job.note(f"idle_until {job.now + 3659}")
    assert "runs none released in 1h, if" in printed(ctk.status(job.run), capsys)


def test_a_mig_slice_has_no_average(sim):
    job = Job(sim)
    (job.attempt / "gpus.n1").write_text("580.1, A100\n")
    (job.attempt / "use.0.n1").write_text("3 100 0\n")
    assert ctk.status(job.run).history[0].gpu_percent == 0

    job.sample("0.n1", "5 100 MIG-d,,,,")
    assert ctk.status(job.run).history[0].gpu_percent is None


def test_a_watch_reads_samples_between_its_questions_and_outlives_a_lost_link(sim, monkeypatch):
    job, clock, questions, seen = Job(sim), Clock(), [], []
    gather, gather_samples = evidence.gather, evidence.gather_samples

    def unreliable(*given):
        if 10 < clock.now < 20:
            raise Unreachable("the stand-in's link is down.")
        return gather_samples(*given)

    for module in (waiting, pace, watching):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(evidence, "gather", lambda *given: questions.append(1) or gather(*given))
    monkeypatch.setattr(evidence, "gather_samples", unreliable)

    for run in watching.watch(job.run):
        seen.append(run)
        job.sample("0.n1", f"100 {len(seen)}")
        if clock.now > 60:
            job.note(f"exit_code 3\nended {job.now}")
            job.set_queue(job.now, "FAILED")

    megabytes = {run.live.nodes[0].megabytes for run in seen if run.live}
    assert len(questions) <= 6 and len(megabytes) >= 10
    assert (seen[-1].state, seen[-1].live) == ("failed", None)


def test_a_pipe_gets_each_new_state_and_no_repeats(sim, capsys):
    run = sim.submit()
    states = [run.model_copy(update={"state": s}) for s in ("pending", "pending", "failed")]
    capsys.readouterr()

    assert display.show(states, as_json=True).state == "failed"

    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line)["state"] for line in lines] == ["pending", "failed"]
