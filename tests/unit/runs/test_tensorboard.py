"""What `ctk tensorboard` puts in TensorBoard's folder. The tests write the runs' folders."""

import os
import random
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import ctk
from ctk.clusters.host import Host
from ctk.common.errors import Unreachable
from ctk.runs import lookup
from ctk.runs.board import copies, server, tensorboard
from ctk.runs.board.follower import FollowedRun, Follower
from ctk.runs.results.source import Source

EVENTS = "outputs/tb/events.out.tfevents.1"
DATA = random.Random(0).randbytes(5000)


def write(run, name, content=DATA, *, mode="wb", mtime=None):
    path = Path(run.folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(content)
    if mtime:
        os.utime(path, (mtime, mtime))


def start(run, task="."):
    write(run, f"{task}/code.time", b"1000\n")
    write(run, f"{task}/code.sha256", b"")


def files_in(folder):
    """Leave out the number at the end of each link's name."""
    links = (path for path in folder.rglob("*") if path.is_symlink())
    return {str(path.relative_to(folder).with_suffix("")): path.read_bytes() for path in links}


class Board:
    """One run on a board, as if its cluster were another machine."""

    def __init__(self, run, logdir):
        self.follower, self.followed = Follower("sim"), FollowedRun(lookup.find(run), logdir)
        self.follower.runs.append(self.followed)
        self.folder = logdir / f"{run.name}-{run.id}@sim"

    def look(self, *, searches=False):
        if searches:
            self.followed.search.due = 0
        self.follower.look()
        return files_in(self.folder)


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    def open_board(run):
        monkeypatch.setattr(Host, "is_remote", True)
        return Board(run, tmp_path_factory.mktemp("board"))

    return open_board


@pytest.fixture
def lengths(monkeypatch):
    """How many bytes of each file were asked for."""
    asked, read = [], Source.read

    def spy(self, ends, whole, receive):
        asked.extend(end.length for end in ends)
        return read(self, ends, whole, receive)

    monkeypatch.setattr(Source, "read", spy)
    return asked


def test_only_what_the_job_logged_is_shown_under_each_tasks_parameters(sim, board):
    run = sim.submit(sweep={"model": ["a/b", "c" * 300]})
    start(run, "tasks/0")
    write(run, f"tasks/0/{EVENTS}")
    write(run, "tasks/0/workspace/old/tfevents", mtime=1000)  # it came with the code
    write(run, f"tasks/0/{EVENTS}.part")
    write(run, "tasks/0/outputs/model.pt")
    write(run, "tasks/1/workspace/$(x) '\n/tfevents")

    first, second = sorted(board(run).look())

    assert first == "0 model=a_b/tb/events.out.tfevents.1"
    assert second.startswith("1 model=ccc") and second.endswith("c/workspace/$(x) '_/tfevents")


def test_only_new_bytes_travel_also_for_a_later_board(sim, board, lengths):
    run = sim.submit()
    start(run)
    write(run, EVENTS)
    first = board(run)
    first.look()
    first.look()
    write(run, EVENTS, b"more", mode="ab")
    assert list(first.look().values()) == [DATA + b"more"]
    write(run, EVENTS, b"!", mode="ab")

    assert list(board(run).look().values()) == [DATA + b"more!"]
    assert lengths == [len(DATA), 64 + 4, 64 + 1]


@pytest.mark.parametrize("content", [DATA[1:100], DATA[1:] * 2])
def test_a_file_that_was_written_anew_is_copied_anew(sim, board, content):
    run = sim.submit()
    write(run, EVENTS)
    board(run).look()
    write(run, EVENTS, content)
    later = board(run)
    later.follower.look()

    assert list(later.look().values()) == [content]


def test_zeros_at_the_end_wait_for_the_bytes_that_nfs_has_yet_to_show(sim, board):
    run = sim.submit()
    start(run)
    write(run, EVENTS, DATA + bytes(100))
    shown = board(run)
    assert list(shown.look().values()) == [DATA]

    complete = DATA + b"late" + bytes(200) + b"end\0"
    write(run, EVENTS, complete)
    assert list(shown.look().values()) == [complete]


def test_an_ended_run_is_not_searched_again_until_it_is_resumed(sim, board):
    run = sim.submit()
    write(run, EVENTS)
    os.utime(run.folder, (time.time() - 600,) * 2)
    shown = board(run)
    assert len(shown.look()) == 1
    write(run, "outputs/tb/events.out.tfevents.2")
    assert len(shown.look(searches=True)) == 1

    start(run)
    assert len(shown.look()) == 1  # no search is due
    assert len(shown.look(searches=True)) == 2


def test_a_fetched_copy_is_continued_but_not_changed_and_outlives_a_purge(sim, board, lengths):
    run = sim.submit()
    write(run, EVENTS)
    write(run, "outputs/other/tfevents", b"other")
    fetched = ctk.fetch(run).path
    write(run, EVENTS, b"more", mode="ab")
    lengths.clear()
    expected = {"tb/events.out.tfevents.1": DATA + b"more", "other/tfevents": b"other"}

    assert board(run).look() == expected
    assert lengths == [64 + 4] and (fetched / EVENTS).read_bytes() == DATA
    shutil.rmtree(run.folder)
    assert board(run).look() == expected

    os.utime(lookup.find(run).folder / "events", (0, 0))
    copies.remove_old_mirrors()
    assert board(run).look() == expected | {"tb/events.out.tfevents.1": DATA}


def test_a_lost_connection_is_one_warning_and_loses_nothing(sim, board, monkeypatch, capsys):
    def fail(*_):
        raise Unreachable("the connection was lost.")

    run = sim.submit()
    write(run, EVENTS)
    shown = board(run)
    with monkeypatch.context() as patch:
        patch.setattr(Source, "read", fail)
        assert shown.look() == shown.look() == {}

    assert list(shown.look().values()) == [DATA]
    assert capsys.readouterr().err.count("may be out of date") == 1


@pytest.fixture
def logdirs(monkeypatch):
    """A stand-in for the server, which notes its folder."""
    folders = []

    @contextmanager
    def serving(logdir, project):
        folders.append(logdir)
        yield SimpleNamespace(url="http://127.0.0.1:1/")

    monkeypatch.setattr(tensorboard, "serving", serving)
    monkeypatch.setattr(tensorboard, "_SECONDS_BETWEEN_LOOKS", 0.05)
    return folders


def test_the_default_is_the_projects_runs_and_each_new_one(sim, logdirs, capsys):
    first = sim.submit()
    with ctk.tensorboard() as opened:
        assert opened.runs == [first.id]
        assert f"no event files in {first.id} yet" in capsys.readouterr().err
        second = sim.submit("false")
        write(second, EVENTS)
        while not (shown := files_in(logdirs[0])):
            time.sleep(0.05)

    assert shown == {f"{second.name}-{second.id}@sim/tb/events.out.tfevents.1": DATA}
    assert not logdirs[0].exists()


def test_an_allocation_stands_for_the_runs_in_it(sim, logdirs):
    held, inside, _ = (lookup.find(sim.submit("echo", word)) for word in "abc")
    held.is_allocation, inside.run.allocation = True, held.run.id
    held.save()
    inside.save()

    with ctk.tensorboard(held.run.id) as opened:
        assert opened.runs == [inside.run.id]


def test_the_users_tensorboard_is_tried_first_and_ctks_is_not_fetched_unasked(
    project, monkeypatch, capsys
):
    (project / "python").write_text("#!/bin/sh\necho No module named pkg_resources >&2; exit 1")
    (project / "tensorboard").write_text(f"#!{project}/python\n")
    for name in ("python", "tensorboard"):
        (project / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}:{Path(sys.executable).parent}")
    monkeypatch.setenv("CTK_AUTO_INSTALL", "0")

    with pytest.raises(ctk.CtkError, match="on your PATH"), server.serving(project, project):
        pass
    assert "No module named pkg_resources" in capsys.readouterr().err
