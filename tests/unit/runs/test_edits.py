"""Edits reach a session's workspace. The scripts are real, and Slurm is a stand-in."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import Host
from ctk.common.errors import Unreachable
from ctk.jobs import snapshot
from ctk.runs import lookup
from ctk.runs.access import edits
from ctk.runs.results.listing import list_results


class Session:
    """A run whose job is not started. The test calls the job's own functions in its place."""

    def __init__(self, sim, *, is_session=True, **options):
        self.run = sim.submit(**options)
        self.record, self.cluster = lookup.find_cached(self.run), Cluster("sim")
        job = self.record.job()
        job.experiment = job.experiment.changed(is_session=is_session)
        self.record.save_job(job)
        self.layers, self.folder = job.experiment.code_layers, Path(self.run.folder)
        self.workspace = self.folder / "workspace"

    def call(self, function):
        settings = f"root=$PWD/../..; workdir=/workspace; code_layers=({' '.join(self.layers)})"
        code = f"set -o pipefail; source lib/code.sh; {settings}; {function}"
        subprocess.run(["bash", "-c", code], cwd=self.folder, check=True)
        return self

    def send(self):
        edits.send_once(self.record, self.cluster)

    def results(self):
        listing = list_results(self.record, self.cluster)
        return {name.removeprefix("workspace/") for name in (*listing.files, *listing.links)}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def tree(folder):
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else path.is_file() and (path.read_text(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
    }


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it did not happen")


@pytest.fixture
def here(project):
    write(Path.cwd(), {"a.py": "A = 1\n", "b.py": "B = 1\n", "old/c.py": "C = 1\n"})
    return Path.cwd()


@pytest.fixture
def calls(monkeypatch):
    """The first argument of each call of apply_edits.sh."""
    made, stream = [], Host.stream

    def counted(self, script, *arguments, **options):
        made.extend(arguments[:1] if script.path.stem == "apply_edits" else ())
        return stream(self, script, *arguments, **options)

    monkeypatch.setattr(Host, "stream", counted)
    return made


def test_every_kind_of_change_arrives_and_none_is_a_result(sim, here, calls):
    write(here, {"was_file": "", "was_folder/x": "", "run.sh": ""})
    (here / "link").symlink_to("a.py")
    session = Session(sim).call("unpack_code")
    session.send()
    assert calls == []

    (here / "old").rename(here / "new")
    for name in ("was_file", "was_folder/x", "link"):
        (here / name).unlink()
    (here / "was_folder").rmdir()
    (here / "link").symlink_to("b.py")
    (here / "run.sh").chmod(0o755)
    odd = ["-rf", "a b/$(touch x)`y`]*", "line\nbreak\\", os.fsdecode(b"\xff")]
    layers = set(snapshot.layer_path("*").parent.iterdir())
    for text in ("first", "second"):
        write(here, dict.fromkeys(["a.py", "was_file/x", "was_folder", *odd], text))
        session.send()
        assert tree(session.workspace) == tree(here)

    session.send()
    assert calls == ["apply", "apply"]
    assert set(snapshot.layer_path("*").parent.iterdir()) == layers
    write(session.workspace, {"a.py": "theirs", "made": ""})
    assert session.results() == {"a.py", "made"}
    session.call("remove_unchanged_code")
    assert session.results() == {"a.py", "made", "link", odd[2]}  # as of submitted code


def test_what_was_changed_there_stays_and_is_reported(sim, here, capsys, tmp_path):
    session = Session(sim).call("unpack_code")
    write(session.workspace, {"a.py": "theirs", "b.py": "theirs", "new.py": "theirs"})
    (session.workspace / "away").symlink_to(tmp_path)
    (session.workspace / "old/c.py").chmod(0o755)
    write(here, dict.fromkeys(["a.py", "new.py", "away/x", "old/c.py"], "mine"))
    (here / "b.py").unlink()

    session.send()

    assert "kept its own version of a.py, away/x, b.py, new.py," in capsys.readouterr().err
    there = tree(session.workspace)
    assert {there[name][0] for name in ("a.py", "b.py", "new.py")} == {"theirs"}
    assert there["old/c.py"] == ("mine", True) and not (tmp_path / "x").exists()
    (session.workspace / "a.py").unlink()
    session.send()
    assert (session.workspace / "a.py").read_text() == "mine"


def test_python_sees_edits_of_the_same_size_within_a_second(sim, here, tmp_path):
    session = Session(sim).call("unpack_code")
    for value in "123":
        write(here, {"a.py": f"A = {value}\n"})
        session.send()
        python = [sys.executable, "-E", "-X", f"pycache_prefix={tmp_path}/pyc", "-S", "-c"]
        said = subprocess.check_output([*python, "import a; print(a.A)"], cwd=session.workspace)
        assert said.decode().strip() == value


def test_what_is_not_code_never_travels(sim, here):
    write(here, {".gitignore": "*.log\n", "keys": "A=1\n", "set/x": ""})
    session = Session(sim, env_file=["keys"], data=["set=local:set"]).call("unpack_code")
    before = set(tree(session.workspace))
    write(here, dict.fromkeys(["x.log", "keys", ".keys.swp", "keys~", "set/y", "more"], "B=2\n"))
    write(here, {"ctk.toml": '[run]\nenv_file = ["more"]\n'})

    session.send()

    assert set(tree(session.workspace)) - before == {"ctk.toml"}


@pytest.mark.parametrize("case", ["training", "elsewhere", "ended", "bad settings"])
def test_nothing_is_sent(sim, here, case, monkeypatch, tmp_path, capsys):
    session = Session(sim, is_session=case != "training").call("unpack_code")
    write(here, {"a.py": "new"})
    if case == "elsewhere":
        write(tmp_path, {"other/ctk.toml": ""})
        monkeypatch.chdir(tmp_path / "other")
    elif case == "ended":
        write(session.folder, {"attempts/1/job": "ended 1\n"})
    elif case == "bad settings":
        write(here, {"ctk.toml": "[run"})

    session.send()

    assert (session.workspace / "a.py").read_text() == "A = 1\n"
    assert ("may not have reached" in capsys.readouterr().err) == (case == "bad settings")


def test_an_edit_whose_reply_was_lost_can_be_taken_back(sim, here, monkeypatch):
    session, call = Session(sim).call("unpack_code"), Host.call

    def without_reply(*arguments, **options):
        call(*arguments, **options)
        raise Unreachable("lost")

    write(here, {"a.py": "new"})
    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(Host, "call", without_reply)
        session.send()
    write(here, {"a.py": "A = 1\n"})
    session.send()

    assert tree(session.workspace) == tree(here)


def test_the_thread_waits_for_the_job_survives_a_mistake_and_is_silent(
    sim, here, calls, capsys, monkeypatch
):
    session = Session(sim)
    write(here, {"a.py": "queued", "b.py": "queued"})
    monkeypatch.setenv("CTK_VERBOSE", "1")
    capsys.readouterr()

    with edits.kept_fresh(session.record, session.cluster):
        wait_for(lambda: "wait" in calls)
        session.call("unpack_code")
        wait_for(lambda: tree(session.workspace) == tree(here))
        write(session.workspace, {"b.py": "theirs"})
        write(here, {"ctk.toml": "[run", "b.py": "mine", "deep/er/d.py": ""})
        time.sleep(1)
        assert calls == ["apply", "wait", "apply"]
        write(here, {"ctk.toml": ""})
        wait_for((session.workspace / "deep/er/d.py").exists)
        assert capsys.readouterr().err == ""

    assert "kept its own version of b.py," in capsys.readouterr().err


def test_a_later_layer_replaces_a_link(sim, here):
    for target in ("../a.py", "../b.py"):
        for name in ("link", "file"):
            (here / "old" / name).unlink(missing_ok=True)
            (here / "old" / name).symlink_to(target)
        snapshot.take(here)
    (here / "old/file").unlink()
    write(here, {"old/file": "text"})

    session = Session(sim).call("unpack_code")

    assert len(session.layers) == 3 and tree(session.workspace) == tree(here)


def test_a_layer_of_format_1_still_removes_files(sim, here):
    snapshot.take(here)
    write(here, {".ctk-removed": "old/c.py\0"})

    session = Session(sim).call("unpack_code")

    assert not {".ctk-removed", "old"} & set(tree(session.workspace))


def test_what_an_earlier_ctk_noted_of_a_workspace_is_read(sim, here):
    session = Session(sim).call("unpack_code")
    write(session.workspace, {"a.py": "sent", "b.py": "submitted"})
    sent, submitted = (f"f{hashlib.sha256(text).hexdigest()}" for text in (b"sent", b"submitted"))
    start = {"submitted": {"b.py": submitted}, "seen": {"b.py": [9, 1, submitted]}, "seen_ns": 1}
    notes = {"code.json": start, "edits.json": {"submission": 1, "versions": {"a.py": [sent]}}}
    write(session.record.folder, {n: json.dumps({"format": 1, **it}) for n, it in notes.items()})

    session.send()

    assert tree(session.workspace) == tree(here)
