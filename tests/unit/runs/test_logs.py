"""Reading logs: by attempt and by task, in any pieces, in flat memory and with few processes."""

import os
import shutil
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctk.clusters.host import Host
from ctk.runs.following import log_reader
from ctk.runs.following.log_lines import Lines, Output
from ctk.runs.following.log_reader import Filter, Reader
from ctk.runs.model import Run, Task

FIRST, SECOND = (b"ctk: === attempt %d of run x, on n1 ===\n" % number for number in (1, 2))


class Logs:
    """A run's folder, and a reader of it."""

    def __init__(self, folder, *, tasks=0, write=None, **wanted):
        self.folder, self.pieces = folder, []
        listed = [Task(index=index) for index in range(tasks)]
        run = Run(id="x", name="x", cluster="c", folder=str(folder), submitted_at=0, tasks=listed)
        self.record, cluster = SimpleNamespace(run=run), SimpleNamespace(host=Host("c"))
        self.reader = Reader(self.record, cluster, Filter(**wanted), write or self.pieces.append)

    def add(self, text, task=None):
        path = Path(self.folder, "" if task is None else f"tasks/{task}", "log.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(text)
        return path

    def read(self):
        self.pieces.clear()
        self.reader.read()
        return b"".join(self.pieces)


@pytest.fixture
def before_program(tmp_path, monkeypatch):
    """Run this code whenever a script starts one of these programs."""

    def install(code, *programs):
        for name in programs:
            path = tmp_path / "bin" / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(f'#!/bin/sh\n{code}\nexec {shutil.which(name)} "$@"\n')
            path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    return install


@pytest.mark.parametrize(
    ("label", "attempt", "expected"),
    [
        ("", 1, FIRST + b"a\r\n\r1%\r2%" + b"." * 5000 + b"\n"),
        ("", 2, SECOND + b"b\n"),
        ("> ", 1, b"> " + FIRST + b"> a\r\n> \r> 1%\r> 2%" + b"." * 5000 + b"\n"),
    ],
    ids=["first", "second", "labelled"],
)
@given(size=st.integers(1, 3000))
def test_an_attempt_is_picked_however_the_log_is_cut(label, attempt, expected, size):
    log = b"early\n" + FIRST + b"a\r\n\r1%\r2%" + b"." * 5000 + SECOND + b"b"
    pieces = []
    lines = Lines(Output(pieces.append), label, attempt)

    for start in range(0, len(log), size):
        lines.add(log[start : start + size])
    lines.flush()

    assert b"".join(pieces) == expected


@pytest.mark.linux
def test_progress_bars_show_as_they_come_and_lines_of_tasks_stay_whole(tmp_path):
    logs = Logs(tmp_path, tasks=3)
    logs.add(b"1%\r2%\r3", task=0)
    logs.add(b"one\nhal", task=2)
    assert logs.read() == b"[task 0] 1%\r[task 0] 2%\r\n[task 2] one\n"

    logs.add(b"%\n", task=0)
    logs.add(b"late\n", task=1)
    logs.add(b"f\n", task=2)
    assert logs.read() == b"[task 0] 3%\n[task 1] late\n[task 2] half\n"
    assert not logs.reader.read()


@pytest.mark.linux
def test_any_bytes_pass_unchanged(tmp_path):
    logs = Logs(tmp_path)
    text = b"\n==> ./log.txt <==\n\0\xff" * 10_000

    for _ in range(2):
        logs.add(text)
        assert logs.read() == text


@pytest.mark.linux
@pytest.mark.parametrize(("tasks", "attempt"), [(0, 1), (1, None)])
@pytest.mark.parametrize("update", [b"\r" + b"#" * 99, b"." * 100], ids=["bar", "dots"])
def test_an_endless_line_takes_little_memory(tmp_path, tasks, attempt, update):
    sizes = []
    logs = Logs(tmp_path, tasks=tasks, attempt=attempt, write=lambda text: sizes.append(len(text)))
    logs.add(FIRST + update * 50_000, task=0 if tasks else None)

    tracemalloc.start()
    logs.reader.read()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert sum(sizes) > 4_990_000 and peak < 1_500_000


@pytest.mark.linux
def test_many_tasks_take_few_processes(tmp_path, before_program):
    logs = Logs(tmp_path, tasks=600)
    for task in range(600):
        logs.add(b"%d\n" % task, task)
    before_program(f"echo >>{tmp_path}/started", "stat", "dd", "head", "cat")

    assert logs.read() == b"".join(b"[task %d] %d\n" % (task, task) for task in range(600))
    assert logs.read() == b""
    assert len((tmp_path / "started").read_text()) < 20


@pytest.mark.linux
def test_a_log_that_shrinks_while_it_is_read_disturbs_no_other(tmp_path, before_program):
    logs = Logs(tmp_path, tasks=2)
    for text in (b"old\n", b"new\n"):
        logs.read()
        shrinking, _ = logs.add(text, task=0), logs.add(text, task=1)
    before_program(f"echo 0 >{shrinking}", "dd")

    assert logs.read() == b"[task 1] new\n"
    assert logs.read() == b"[task 0] 0\n"


@pytest.mark.linux
def test_the_reader_follows_a_run_that_a_refresh_has_replaced(tmp_path):
    logs = Logs(tmp_path, tasks=1)
    logs.add(b"text\n", task=1)
    logs.record.run = logs.record.run.model_copy(update={"tasks": [Task(index=1)]})

    assert logs.read() == b"[task 1] text\n"


def numbered(first, last):
    return b"".join(b"%d\n" % number for number in range(first, last + 1))


@pytest.mark.linux
@pytest.mark.parametrize(
    ("count", "attempt", "expected"),
    [
        (0, None, b""),
        (2, None, b"9\n10"),
        (10**30, None, b"early\n" + FIRST + numbered(1, 5) + b"50%" + SECOND + b"9\n10"),
        (2, 1, b"5\n50%\n"),
        (99, 1, FIRST + numbered(1, 5) + b"50%\n"),
        (99, 2, SECOND + b"9\n10\n"),
        (0, 2, b""),
        (2, 3, b""),
    ],
)
def test_a_tail_is_the_last_lines_of_what_is_wanted(tmp_path, count, attempt, expected):
    logs = Logs(tmp_path, tail=count, attempt=attempt)
    logs.add(b"early\n" + FIRST + numbered(1, 5) + b"50%" + SECOND + b"9\n10")

    logs.reader.read()
    logs.reader.flush()

    assert b"".join(logs.pieces) == expected


@pytest.mark.linux
def test_a_tail_is_followed_in_each_task_and_in_those_that_start_later(tmp_path):
    logs = Logs(tmp_path, tasks=3, tail=1, attempt=1)
    logs.add(FIRST + numbered(1, 3), task=0)
    logs.add(FIRST + numbered(4, 6) + SECOND, task=1)
    assert logs.read() == b"[task 0] 3\n[task 1] 6\n"

    logs.add(b"a\nb\n", task=0)
    logs.add(b"of the second attempt\n", task=1)
    logs.add(FIRST + b"c\n", task=2)
    assert logs.read() == b"[task 0] a\n[task 0] b\n[task 2] " + FIRST + b"[task 2] c\n"


@pytest.mark.linux
@pytest.mark.parametrize(
    ("count", "expected"), [(1, b"8"), (2, b"7\n8"), (4, b"5\n6\n7\n8"), (6, b"3\n4\n5\n6\n7\n8")]
)
def test_a_ranks_tail_reaches_into_earlier_attempts(tmp_path, monkeypatch, count, expected):
    monkeypatch.setattr(log_reader, "_has_rank_logs", lambda *_: True)
    logs = Logs(tmp_path, rank=1, tail=count)
    logs.record.run.attempts = 4
    for attempt, text in {1: numbered(1, 3), 2: numbered(4, 6), 4: b"7\n8"}.items():
        (tmp_path / f"attempts/{attempt}").mkdir(parents=True)
        (tmp_path / f"attempts/{attempt}/rank.1.log").write_bytes(text)

    assert logs.read() == expected


@pytest.mark.linux
@pytest.mark.parametrize("attempt", [None, 1, 2])
def test_a_tail_sends_little_of_a_huge_progress_bar(tmp_path, monkeypatch, capsys, attempt):
    sizes, add = [], Lines.add
    monkeypatch.setattr(Lines, "add", lambda *given: (sizes.append(len(given[1])), add(*given)))
    logs = Logs(tmp_path, tail=3, attempt=attempt)
    bar = (b"\r" + b"#" * 99) * 50_000
    logs.add(FIRST + bar + b"\rend 1\n" + SECOND + bar + b"\rend 2\n")

    assert logs.read().endswith(b"#\rend %d\n" % (attempt or 2))
    assert sum(sizes) < 300_000 and "only their last" in capsys.readouterr().err
