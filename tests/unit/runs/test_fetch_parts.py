"""Listing a run's results, fetching a part of them, and the file that says what made them."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.offline import ctk_command

import ctk
from ctk.runs.results.source import Source

FILES = ["outputs/metrics.json", "outputs/ckpt/epoch2.pt", "outputs/ckpt/epoch10.pt"]
FILES += ["outputs/plots/#1 é.png", "workspace/runs/config.json"]


def write(run, *names, content=b"1"):
    for name in names:
        path = Path(run.folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def listed(run, **options):
    return [result.name for result in ctk.list_results(run, **options)]


@pytest.fixture
def run(sim):
    made = sim.submit()
    write(made, *FILES)
    return made


def test_the_list_and_the_fetch_take_what_the_globs_choose(run):
    for options, positions in [
        ({"include": "*.json"}, [0, 4]),
        ({"include": "ckpt"}, [1, 2]),
        ({"include": "./outputs/ckpt/"}, [1, 2]),
        ({"include": "/outputs/*.json"}, [0]),
        ({"include": ["#1 é.png", "**/epoch?.pt"]}, [1, 3]),
        ({"exclude": ["ckpt/", "workspace"]}, [0, 3]),
    ]:
        assert set(listed(run, **options)) == {FILES[place] for place in positions}, options

    fetched = ctk.fetch(run, include="outputs", exclude="*.pt")
    assert set(fetched.files) == {FILES[0], FILES[3]}


def test_the_list_copies_nothing_and_says_what_is_here(run, project):
    assert listed(run, include="*.pt") == FILES[1:3]
    assert not (project / "ctk-results").exists()
    ctk.fetch(run, include="metrics.json")
    write(run, os.fsdecode(b"outputs/\xff\n.bin"), content=bytes(2500))

    table = ctk_command("fetch", "--list")
    found = json.loads(ctk_command("fetch", "--list", "--json").stdout)

    assert [each["name"] for each in found if each["fetched"]] == ["outputs/metrics.json"]
    assert len(table.stdout.splitlines()) == 1 + len(found) == 7 and "2.5 kB" in table.stdout
    assert "6 file(s), 2.5 kB in all" in table.stderr


def test_gc_keeps_a_run_until_every_part_is_fetched(sim):
    run = sim.finished(work="echo 1 >/outputs/a.json; echo 2 >/outputs/b.pt")

    ctk.fetch(run, exclude="*.pt")
    ctk.gc("sim")
    assert Path(run.folder, "outputs/b.pt").exists()

    assert ctk.fetch(run, include="*.pt").files == ["outputs/b.pt"]
    ctk.gc("sim")
    assert not Path(run.folder).exists()


def test_a_task_comes_with_the_shared_folder_and_globs_start_at_each_task(sim):
    run = sim.submit(sweep="n=" + ",".join("abcdefghijk"))
    write(run, "shared/study.log", *(f"tasks/{task}/outputs/m.pt" for task in (0, 1, 10)))
    Path(run.folder, "tasks/1/outputs/study").symlink_to("/.ctk-shared/study.log")

    fetched = ctk.fetch(run, task=1)

    assert set(fetched.files) == {
        "shared/study.log",
        "tasks/1/outputs/m.pt",
        "tasks/1/outputs/study",
    }
    assert (fetched.path / "tasks/1/outputs/study").read_text() == "1"
    assert listed(run, include="outputs/*.pt", task=[0, 10]) == [
        "tasks/0/outputs/m.pt",
        "tasks/10/outputs/m.pt",
    ]
    assert listed(run, task="0,2-9", exclude="shared") == ["tasks/0/outputs/m.pt"]
    assert listed(run, include="tasks/10") == ["tasks/10/outputs/m.pt"]
    assert listed(run, include="shared/*") == ["shared/study.log"]
    with pytest.raises(ctk.UsageError, match="has no task 11"):
        ctk.fetch(run, task=11)


def test_a_link_brings_what_it_leads_to(run):
    Path(run.folder, "outputs/last.pt").symlink_to("/outputs/ckpt/epoch10.pt")
    Path(run.folder, "outputs/best.pt").symlink_to("last.pt")

    assert listed(run, include="best.pt", exclude="last.pt") == ["outputs/best.pt"]
    fetched = ctk.fetch(run, include="best.pt")

    assert (fetched.path / "outputs/best.pt").read_text() == "1" and len(fetched.files) == 3


def test_a_mistake_fetches_nothing(run, project):
    for options, message in [
        ({"include": "ckpt/epoch2.pt"}, "matches ckpt/epoch2.pt.\n.*starts at the top"),
        ({"include": ""}, "not a glob"),
        ({"exclude": "!*.pt"}, "not a glob"),
        ({"task": 0}, "is no sweep"),
    ]:
        with pytest.raises(ctk.CtkError, match=message):
            ctk.fetch(run, **options)
    assert not (project / "ctk-results").exists()


def test_a_glob_that_does_nothing_is_named(run, capsys):
    ctk.fetch(run, include=["*.json", "*.csv"], exclude="checkpoints")

    said = capsys.readouterr().err
    assert "matches '*.csv'" in said and "matches checkpoints" in said and "json" not in said


def test_a_partial_fetch_keeps_what_an_interrupted_one_received(run, monkeypatch):
    write(run, "outputs/big.pt", content=bytes(300_000))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Source, "stat", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        ctk.fetch(run, include="big.pt")

    ctk.fetch(run, exclude="big.pt")
    rest = ctk.fetch(run)

    assert (rest.files, rest.bytes_received) == (["outputs/big.pt"], 0)
    assert not list(rest.path.glob(".ctk-*"))


def test_a_fetched_folder_says_what_made_it_and_holds_no_secret(sim, project, monkeypatch):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (project / "train.py").write_text("key = 'hunter1'")
    monkeypatch.setenv("TOKEN", "hunter2")
    run = sim.submit("train.py", "a b", sweep="n=1,2", secret=["TOKEN"], env={"KEY": "hunter3"})

    text = (ctk.fetch(run).path / "ctk-run.json").read_text()

    label = json.loads(text)
    assert (label["command"], label["tasks"]["1"]) == ("python train.py 'a b'", {"n": "2"})
    assert (label["commit"], label["uncommitted"]) == (commit, ["train.py"])
    assert label["image_digest"] == sim.image.digest and "hunter" not in text


def test_the_label_never_replaces_another_file(sim, project):
    first, second = sim.submit(), sim.submit("echo")
    (project / "own").mkdir()
    (project / "own/ctk-run.json").write_text("my notes")

    for run, folder in [(first, "own"), (first, "both"), (second, "both")] * 2:
        ctk.fetch(run, output=folder)

    assert (project / "own/ctk-run.json").read_text() == "my notes"
    labels = {str(p.relative_to(project)): p for p in project.glob("*/ctk-run*")}
    del labels["own/ctk-run.json"]
    assert {name: json.loads(path.read_text())["id"] for name, path in labels.items()} == {
        f"own/ctk-run-{first.id}.json": first.id,
        "both/ctk-run.json": first.id,
        f"both/ctk-run-{second.id}.json": second.id,
    }


def test_the_file_that_says_what_made_a_folder_hides_a_token_of_the_command(sim):
    run = sim.submit("train.py", "--token", "Zx81kq0Pw", "--lr=1")

    label = json.loads((ctk.fetch(run).path / "ctk-run.json").read_text())

    assert label["command"] == "python train.py --token REMOVED --lr=1"
