"""How often a wait asks Slurm, and when it gives up. Only a sleep moves the clock."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from support.clock import Clock

import ctk
from ctk.common.errors import LoginRefused, Unreachable
from ctk.runs import lookup
from ctk.runs.access import notebook
from ctk.runs.following import pace, waiting
from ctk.runs.following.log_reader import Filter
from ctk.runs.model import Run, Task
from ctk.runs.records import RunRecord


class Pretence:
    """A cluster whose job ends at `ends_at`, and which Slurm calls ended two seconds later."""

    def __init__(self, clock):
        self.clock, self.ends_at, self.error = clock, 3600, None
        self.questions, self.tries = [], []
        self.count_notes = lambda now: 0
        self.looks_ended = lambda now: now >= self.ends_at

    def refresh(self, group, cluster):
        self._connect()
        self.questions.append(self.clock.now)
        if self.clock.now >= self.ends_at + 2:
            group[0].run.state = "completed"

    def read(self):
        self._connect()
        return False

    def flush(self):
        pass

    @property
    def notes(self):
        return b"notes %d %d" % (self.count_notes(self.clock.now), self.clock.now >= self.ends_at)

    def call(self, script, *arguments):
        return "yes\n" if self.looks_ended(self.clock.now) else ""

    def _connect(self):
        self.tries.append(self.clock.now)
        if self.error:
            raise self.error


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (waiting, pace):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def record():
    run = Run(id="r", name="job", cluster="sim", folder="/r", submitted_at="2026-01-01T00:00:00Z")
    return RunRecord(run=run, project="p", confirmed=True)


@pytest.fixture
def pretence(clock, record, monkeypatch):
    pretence = Pretence(clock)
    monkeypatch.setattr(waiting, "status", pretence)
    monkeypatch.setattr(waiting, "Reader", lambda *_: pretence)
    monkeypatch.setattr(waiting, "Cluster", lambda _: SimpleNamespace(host=pretence))
    return pretence


def test_an_hour_in_the_queue_costs_a_question_a_minute(pretence, record, clock):
    looks = notebook._while_active(
        waiting.Watcher(record, waiting.Cluster("sim"), Filter(), None), record
    )
    with pytest.raises(ctk.CtkError, match="JupyterLab has ended"):
        notebook._wait_for_port(looks, bytearray(), record.run.id)

    assert pretence.questions[:7] == [0, 5, 15, 35, 75, 135, 195]
    assert len(pretence.questions) <= 60 + 7
    assert clock.now < 3600 + 10


def test_the_end_of_a_busy_sweep_is_noticed_as_soon(pretence, record, clock):
    record.run.tasks = [Task(index=0)]
    pretence.count_notes = lambda now: now

    waiting.watch(record, Filter(), None)

    assert len(pretence.questions) <= 60 + 7
    assert clock.now < 3600 + 4


def test_files_that_keep_announcing_an_end_cannot_flood_slurm(pretence, record):
    pretence.count_notes, pretence.looks_ended = lambda now: now, lambda now: True

    waiting.watch(record, Filter(), None)

    for start in pretence.questions:
        assert sum(start <= moment < start + 300 for moment in pretence.questions) <= 10 + 10


def test_a_wait_backs_off_to_a_minute_and_gives_up_after_ten(pretence, record):
    pretence.error = Unreachable("no route")

    with pytest.raises(Unreachable, match=f"no route\nRun {record.run.id} goes on"):
        waiting.watch(record, Filter(), None)

    assert pretence.tries == [0, 1, 3, 7, 15, 31, *range(63, 604, 60)]


def test_a_refused_login_ends_a_wait_at_once(pretence, record):
    pretence.error = LoginRefused("denied", "Log in.")

    with pytest.raises(Unreachable, match=r"denied\nLog in\.\nRun \w+ goes on"):
        waiting.watch(record, Filter(), None)

    assert pretence.tries == [0]


@pytest.mark.parametrize(("error", "said"), [(None, "still"), (Unreachable("no"), "last seen")])
def test_a_timeout_is_not_overslept(pretence, record, clock, error, said):
    pretence.error = error

    with pytest.raises(ctk.CtkError, match=f"{said} pending"):
        waiting.watch(record, Filter(), None, timeout=100)

    assert clock.now == 100


def test_a_timeout_ends_a_call_that_hangs(sim, monkeypatch):
    run = sim.submit()
    monkeypatch.setattr(waiting, "_SECONDS_FOR_A_LAST_LOOK", 0.2)
    sim.add_setup("exec sleep 600")

    with pytest.raises(Unreachable, match=r"(?s)last seen pending.*did not answer in time"):
        ctk.wait(run, timeout=0)


def test_the_files_of_a_real_job_bring_the_next_question_forward(sim, clock):
    record = lookup.find_cached(sim.submit())
    looks = waiting.Watcher(record, waiting.Cluster("sim"), Filter(), None).looks()
    next(looks)

    sim.run_job(record.run)

    assert len(list(looks)) == 1
    assert record.run.state == "completed" and clock.now < 1


def test_a_sweep_has_ended_when_the_last_attempt_of_each_task_has(sim, tmp_path):
    def has_ended(name, notes):
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(notes)
        return waiting.Cluster("sim").host.call(waiting._HAS_ENDED, tmp_path, "0", "1") == "yes\n"

    assert not has_ended("0/attempts/9/job", "exit_code 1\n")
    assert has_ended("1/attempts/1/job", "started 1\nexit_code 0\n")
    assert not has_ended("0/attempts/10/job", "started 1\n")
    assert has_ended("cancelled", "")
