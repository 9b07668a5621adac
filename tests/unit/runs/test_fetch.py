"""What `ctk fetch` brings, keeps and leaves out. The tests write the run's folder themselves."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest

import ctk
from ctk.clusters.cluster import Cluster
from ctk.common.files import FIXED_TIME
from ctk.runs import lookup
from ctk.runs.results import download, fetch, label, stillness
from ctk.runs.results.listing import File, Listing, Stamp
from ctk.runs.results.source import Source

SMALL, LARGE = 1000, 300_000
both_sizes = pytest.mark.parametrize("size", [SMALL, LARGE])


def data(size, seed=0):
    return random.Random(seed).randbytes(size)


class Results:
    """A run's folder on the cluster, and the folder `out` that it is fetched to."""

    def __init__(self, run, project):
        self.run, self.there, self.here = run, Path(run.folder), project / "out"
        self.record = lookup.find(run)
        (self.there / "outputs").mkdir(exist_ok=True)

    def write(self, name, content=b"1", *, mode="wb", mtime=None):
        path = self.there / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content)
        if mtime:
            os.utime(path, (mtime, mtime))

    def fetch(self):
        return ctk.fetch(self.run, output=self.here)

    def unfetched(self):
        return fetch.unfetched(self.record, Cluster("sim"))

    def copies(self):
        files = (path for path in self.here.rglob("*") if path.is_file())
        files = (path for path in files if path != self.here / label.FILE)
        return {str(path.relative_to(self.here)): path.read_bytes() for path in files}


@pytest.fixture
def results(sim, project):
    return Results(sim.submit(), project)


@pytest.fixture
def around_reading(monkeypatch):
    """Have something happen just before, and just after, the next files are read."""

    def arrange(before=lambda: None, after=lambda: None):
        read = Source.read

        def read_once(*arguments):
            monkeypatch.setattr(Source, "read", read)
            before()
            outcome = read(*arguments)
            after()
            return outcome

        monkeypatch.setattr(Source, "read", read_once)

    return arrange


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """Put a script in front of one of the cluster's programs, which it may call as `real`."""
    folder = tmp_path / "programs"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def add(name, body):
        (folder / name).write_text(f'#!/bin/bash\nreal() {{ {shutil.which(name)} "$@"; }}\n{body}')
        (folder / name).chmod(0o755)
        return folder / name

    return add


def test_a_run_counts_as_fetched_while_each_result_has_a_true_copy(results):
    assert results.unfetched() == []
    names = ["outputs/ a\\n\n-b ", "outputs/caf\udce9", "outputs/empty", "workspace/deep/er/file"]
    for name, content in zip(names, [data(LARGE), b"1", b"", b"2"], strict=True):
        results.write(name, content)
    (results.there / "outputs/no/files").mkdir(parents=True)
    assert results.unfetched() == names

    assert sorted(results.fetch().files) == names
    assert (results.here / "outputs/no/files").is_dir()
    assert (results.unfetched(), results.fetch().files) == ([], [])
    results.write(names[0], b"more", mode="ab")
    assert results.fetch().bytes_received == 4
    (results.here / names[3]).write_text("my notes")
    assert results.unfetched() == results.fetch().skipped == [names[3]]


@both_sizes
def test_a_file_that_is_rewritten_while_it_is_read_does_not_replace_the_copy(
    results, around_reading, capsys, size
):
    results.write("outputs/model", data(size), mtime=1000)
    results.fetch()
    results.write("outputs/model", bytes(size), mtime=2000)
    around_reading(after=lambda: results.write("outputs/model", data(size, 1), mtime=2000))

    assert results.fetch().skipped == ["outputs/model"]

    assert "changed while it was read. The earlier copy stays" in capsys.readouterr().err
    assert results.copies() == {"outputs/model": data(size)}
    results.fetch()
    assert results.copies() == {"outputs/model": data(size, 1)}


def test_a_first_copy_is_made_only_of_a_true_start(results, around_reading):
    def go_on():
        results.write("outputs/events", b"3", mode="ab")
        results.write("outputs/model", b"other")

    for name in ("events", "model", "removed"):
        results.write(f"outputs/{name}", b"12")
    around_reading(before=(results.there / "outputs/removed").unlink, after=go_on)

    assert sorted(results.fetch().skipped) == ["outputs/model", "outputs/removed"]
    assert results.copies() == {"outputs/events": b"12"}
    assert results.unfetched() == ["outputs/events", "outputs/model"]


@both_sizes
def test_a_log_that_grows_while_it_is_read_is_extended(results, around_reading, size):
    results.write("log.txt", data(size))
    results.fetch()
    inode = (results.here / "log.txt").stat().st_ino
    results.write("log.txt", b"12345", mode="ab")
    around_reading(after=lambda: results.write("log.txt", b"6", mode="ab"))

    fetched = results.fetch()

    assert results.copies() == {"log.txt": data(size) + b"12345"}
    if size == LARGE:
        assert (fetched.bytes_received, (results.here / "log.txt").stat().st_ino) == (5, inode)


def test_an_end_is_added_only_to_the_true_start_and_not_to_a_backup(results, project):
    results.write("log.txt", data(LARGE))
    results.fetch()
    results.write("log.txt", data(LARGE + 5, 1))
    assert results.fetch().bytes_received == LARGE + 5
    os.link(results.here / "log.txt", project / "backup")
    results.write("log.txt", b"end", mode="ab")

    assert results.fetch().bytes_received == 3

    assert results.copies() == {"log.txt": data(LARGE + 5, 1) + b"end"}
    assert (project / "backup").read_bytes() == data(LARGE + 5, 1)


def test_a_half_written_file_that_is_still_never_costs_the_good_copy(results):
    results.write("outputs/model", data(LARGE))
    results.fetch()
    for name in ("code.sha256", "workspace/written"):  # as in a job that is running
        results.write(name)
    results.write("outputs/model", data(LARGE // 2, 1))
    assert results.fetch().skipped == ["outputs/model"]

    (results.there / "code.sha256").unlink()  # it was stopped, and wrote no more
    results.fetch()

    assert results.copies()["outputs/model"] == data(LARGE // 2, 1)
    assert results.copies()["outputs/model.earlier1"] == data(LARGE)


@pytest.mark.parametrize(
    ("wait", "ctime_ns", "seconds"),
    [
        (stillness.wait_for_clock_step, 1000 * 10**9, stillness.COARSE_CLOCK_STEP_SECONDS),
        (stillness.wait_for_clock_step, 1000 * 10**9 + 1, stillness.FINE_CLOCK_STEP_SECONDS),
        (stillness.wait_for_clock_step, 10**9, None),
        (stillness.wait_for_pause, 999 * 10**9, stillness.PAUSE_SECONDS - 1),
    ],
)
def test_a_recent_file_is_given_time_to_show_a_further_write(wait, ctime_ns, seconds):
    file, waited = File(Stamp(1, ctime_ns), ctime_ns, 0o644), []
    listing = Listing(files={"log.txt": file}, running_tasks={""}, cluster_time=1000)
    listing.wait_until_older_than = waited.append
    wait(listing, ["log.txt"])
    assert waited == ([seconds] if seconds else [])


@pytest.fixture
def cut_short(results, wrap):
    """A fetch of 3 MB has ended early. This is how many bytes it kept."""
    results.write("outputs/model", data(3_000_000))
    cut = wrap("tar", 'real "$@" | head -c 2500000')
    with pytest.raises(ctk.CtkError):
        results.fetch()
    cut.unlink()
    (kept,) = map(len, results.copies().values())
    assert 0 < kept < 3_000_000 and results.unfetched() == ["outputs/model"]
    return kept


@pytest.mark.parametrize("seed", [0, 1], ids=["same", "rewritten"])
def test_a_cut_fetch_goes_on_inside_the_file_if_it_is_still_the_same(results, cut_short, seed):
    results.write("outputs/model", data(3_000_000, seed))
    assert results.fetch().bytes_received == 3_000_000 - (0 if seed else cut_short)
    assert results.copies() == {"outputs/model": data(3_000_000, seed)}


def test_what_a_cut_fetch_left_goes_when_the_run_is_fetched_elsewhere(results, cut_short):
    ctk.fetch(results.run)
    assert results.copies() == {}


def test_an_end_that_is_cut_off_meanwhile_is_not_added(results, around_reading):
    results.write("log.txt", data(LARGE))
    results.fetch()
    results.write("log.txt", b"12345", mode="ab")
    around_reading(before=lambda: os.truncate(results.there / "log.txt", LARGE + 2))
    assert results.fetch().skipped == ["log.txt"]
    assert results.copies() == {"log.txt": data(LARGE)}


def test_offline_wandb_runs_are_pointed_out(results, capsys):
    for place in ("outputs", "workspace"):
        results.write(f"{place}/wandb/offline-run-1/run.wandb")
    results.fetch()
    assert capsys.readouterr().err.count(f"wandb sync {results.here}/") == 2


def test_zeros_in_place_of_a_read_error_are_not_taken_for_the_file(results, wrap):
    results.write("outputs/bad", b"@" * 20)
    results.write("outputs/good")
    error = "tar: outputs/bad: Warning: Read error at byte 0: Input/output error"
    wrap("tar", f'real "$@" | tr @ "\\0"; echo "{error}" >&2')
    assert results.fetch().skipped == ["outputs/bad"]
    assert results.copies() == {"outputs/good": b"1"}


def test_what_cannot_be_listed_is_named_and_never_counts_as_fetched(results, wrap, capsys):
    wrap("find", 'real "$@"; echo "find: \'outputs/x\': Stale file handle" >&2; exit 1')
    assert results.fetch().skipped == results.unfetched() == ["outputs/x"]
    assert "outputs/x: it cannot be read on sim (Stale file handle)" in capsys.readouterr().err


def test_many_tasks_and_small_files_start_few_processes(results, wrap, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "BATCH_FILES", 40)
    for task in range(60):
        results.write(f"tasks/{task}/log.txt", data(SMALL))
        results.write(f"tasks/{task}/workspace/code.py", mtime=FIXED_TIME)
        results.write(f"tasks/{task}/code.sha256")
    results.fetch()
    for task in range(60):
        results.write(f"tasks/{task}/log.txt", b"more", mode="ab")
    for name in ("find", "tar", "stat", "head", "cat"):
        wrap(name, f'echo {name} >>{tmp_path}/started; real "$@"')

    assert len(results.fetch().files) == 60

    assert len((tmp_path / "started").read_text().split()) < 10


def test_code_is_told_from_results_by_the_time_of_its_own_task(results):
    now = int(time.time())
    times = {"fixed": FIXED_TIME, "early": now - 200, "late": now - 100}
    for task, code_time in enumerate(times.values()):
        results.write(f"tasks/{task}/code.sha256")
        if task:
            results.write(f"tasks/{task}/code.time", f"{code_time}\n".encode())
        for name, mtime in times.items():
            results.write(f"tasks/{task}/workspace/{name}", mtime=mtime)

    assert [name.replace("workspace/", "")[6:] for name in results.unfetched()] == [
        *("0/early", "0/late", "1/fixed", "1/late", "2/early", "2/fixed")
    ]


def test_links_lead_to_the_copies_or_are_reported(results):
    results.write("tasks/3/outputs/model")
    results.write("beside/the results")
    elsewhere = f"/home/me/scratch/runs/{results.run.id}/tasks/3/outputs/model"
    inside = ["model", "/outputs/model", f"{results.there}/tasks/3/outputs/model", elsewhere]
    targets = [*inside, "/etc", "../data/set", f"{results.there}/beside"]
    names = [f"tasks/3/outputs/{number}" for number in range(len(targets))]
    for name, target in zip(names, targets, strict=True):
        (results.there / name).symlink_to(target)
    assert results.unfetched()[:-1] == names

    assert sorted(results.fetch().skipped) == names[4:]

    assert {str((results.here / name).readlink()) for name in names[:4]} == {"model"}
    assert not any(os.path.lexists(results.here / name) for name in names[4:])
    assert results.unfetched() == names[6:]


def test_a_name_may_change_its_kind(results):
    for name in ("file", "folder/a", "real/a", "mine/a"):
        results.write(f"outputs/{name}", b"old")
    (results.there / "outputs/link").symlink_to("real")
    results.fetch()
    (results.here / "outputs/mine/notes").write_bytes(b"my own")
    shutil.rmtree(results.there / "outputs")
    for name in ("file/a", "folder", "link/a", "mine"):
        results.write(f"outputs/{name}", b"new")

    assert results.fetch().skipped == results.unfetched() == ["outputs/mine"]

    assert {name[8:]: content for name, content in results.copies().items()} == {
        **dict.fromkeys(["file/a", "folder", "link/a"], b"new"),
        **dict.fromkeys(["file.earlier1", "folder.earlier1/a", "real/a", "mine/a"], b"old"),
        "mine/notes": b"my own",
    }


def test_a_name_that_this_disk_confuses_with_another_leaves_its_copy_alone(results, capsys):
    results.write("outputs/Loss", data(SMALL))
    results.fetch()
    os.link(results.here / "outputs/Loss", results.here / "outputs/loss")  # as case folding does
    results.write("outputs/loss", data(SMALL) + b"more")

    assert results.fetch().skipped == results.unfetched() == ["outputs/loss"]
    assert "cannot tell it from outputs/Loss" in capsys.readouterr().err


def test_a_file_that_the_user_makes_during_the_fetch_stays(results, around_reading):
    results.write("outputs/notes")
    around_reading(after=lambda: (results.here / "outputs/notes").write_bytes(b"mine"))
    assert results.fetch().skipped == ["outputs/notes"]
    assert results.copies() == {"outputs/notes": b"mine"}


@pytest.mark.parametrize("known_by", ["ledger", "log"])
def test_a_second_run_is_refused_a_folder_where_all_names_collide(sim, results, project, known_by):
    second = Results(sim.submit("another"), project)
    for each in (results, second):
        each.write("outputs/model", each.run.id.encode())
        if known_by == "log":
            each.write("log.txt", f"ctk: === attempt 1 of run {each.run.id} ===\n".encode())
    results.fetch()
    if known_by == "log":
        (results.record.folder / "fetched.jsonl").unlink()
    before = results.copies()

    with pytest.raises(ctk.UsageError, match=f"holds the results of run {results.run.id}"):
        second.fetch()

    assert results.copies() == before


def test_runs_whose_results_have_different_names_can_share_a_folder(sim, results, project, capsys):
    second = Results(sim.submit("another"), project)
    for seed, each in enumerate((results, second)):
        each.write(f"outputs/model-{seed}")
        each.write("log.txt", f"ctk: === attempt 1 of run {each.run.id} ===\n".encode())
    results.fetch()

    fetched = second.fetch()

    assert (fetched.files, fetched.skipped) == (["outputs/model-1"], ["log.txt"])
    assert f"holds the results of run {results.run.id}" in capsys.readouterr().err


def test_the_runs_own_folder_is_no_place_for_its_copies(results):
    with pytest.raises(ctk.UsageError, match="would be deleted with it"):
        ctk.fetch(results.run, output=results.there / "copy")


@pytest.mark.parametrize("output", [None, "out"])
def test_copies_move_with_their_project(results, project, monkeypatch, output):
    results.write("outputs/model", b"old")
    ctk.fetch(results.run, output=output)
    renamed = project.rename(project.with_name("renamed"))
    monkeypatch.chdir(renamed)
    assert results.unfetched() == []
    results.write("outputs/model", b"newer")

    fetched = ctk.fetch(results.run, output=output)

    assert (fetched.path / "outputs/model").read_bytes() == b"newer" and not project.exists()


def test_copies_are_recognised_after_the_ledger_is_damaged(results):
    contents = {"outputs/small": b"1", "outputs/large": data(LARGE), "log.txt": data(SMALL)}
    edited = {"outputs/edited": data(LARGE), "outputs/short": b"12"}
    for name, content in (contents | edited).items():
        results.write(name, content)
    results.fetch()
    damage = b'\xff\0{"name": 1}\n[1]\n{"folder": "\\u0000", "project": null}\n' + b"[" * 100_000
    (results.record.folder / "fetched.jsonl").write_bytes(damage)
    (results.record.folder / "job.json").unlink()
    edited = {"outputs/edited": data(LARGE, 1), "outputs/short": b"1"}
    for name, content in edited.items():
        (results.here / name).write_bytes(content)
    results.write("log.txt", b"more", mode="ab")
    assert len(results.unfetched()) == 5

    fetched = results.fetch()

    assert fetched.files == ["log.txt"] and fetched.bytes_received < 2 * SMALL
    assert sorted(fetched.skipped) == results.unfetched() == sorted(edited)
    assert results.copies() == contents | edited | {"log.txt": data(SMALL) + b"more"}


def test_each_task_of_a_sweep_has_its_own_link_to_its_wandb_artifacts(sim, capsys):
    run = sim.submit(array="3-4")
    for task in (3, 4):
        wandb = f"{run.folder}/tasks/{task}/outputs/wandb"
        sim.run_job(run, f"mkdir -p {wandb}/{{offline-run-1,data/artifacts}}", task=task)

    folder = ctk.fetch(run).path

    staged = sim.container()[1]["WANDB_DATA_DIR"].removesuffix("/wandb/data")
    said = capsys.readouterr().err
    assert f"ln -sfn {folder}/tasks/4/outputs {staged} && wandb sync {folder}/tasks/4/" in said
    assert said.count(staged) == 1 and said.count("wandb sync") == 2
