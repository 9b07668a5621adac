"""What gc frees on a cluster, and what it spares. Slurm is a stand-in."""

import os
import shutil
from pathlib import Path

import pytest

import ctk
from ctk.jobs import snapshot
from ctk.runs import lookup


def removed(**options):
    return {Path(item.path).parent.name for item in ctk.gc("sim", **options) if item.removed}


@pytest.fixture
def ended(sim):
    run = sim.submit()
    sim.run_job(run)
    return run


def test_what_a_waiting_job_needs_stays_even_without_its_record(sim, tmp_path):
    sim.submit()
    shutil.rmtree(tmp_path / "ctk/state/runs")
    assert removed(all=True) == set()


def test_the_latest_runs_image_goes_only_with_all(ended):
    assert removed() == set()
    assert removed(all=True) == {"images"}


def test_a_run_goes_once_it_was_fetched_with_its_code(ended):
    ctk.fetch(ended)
    assert removed() == {"runs", "code"}


@pytest.mark.parametrize("change", ["copy deleted", "copy edited", "new result"])
def test_a_run_stays_if_a_result_has_no_true_copy_here(ended, change):
    log = ctk.fetch(ended).path / "log.txt"
    if change == "copy deleted":
        log.unlink()
    elif change == "copy edited":
        log.write_text("my notes")
    else:
        Path(ended.folder, "outputs/late").touch()
    assert removed() == set()


def test_a_run_that_can_be_resumed_stays(sim, ended):
    sim.set_queue(ended, "TIMEOUT")
    ctk.fetch(ended)
    assert removed() == set()


def test_a_run_with_a_task_that_can_be_resumed_stays(sim):
    run = sim.submit(array="0-1")
    for task in (0, 1):
        sim.run_job(run, "exit 1", task=task)
    sim.set_queue(run.model_copy(update={"job_id": "101_1"}), "TIMEOUT")
    ctk.fetch(run)
    assert removed() == set()


def test_only_a_folder_that_never_had_a_job_is_litter(sim):
    sweep, cut_off = sim.submit(array="0"), sim.submit()
    sim.run_job(sweep, task=0)
    ctk.fetch(sweep).path.joinpath("tasks/0/log.txt").unlink()
    backup = shutil.copytree(sweep.folder, sim.root / "runs/bckp2345")
    lookup.find(cut_off).discard()
    for folder in (sweep.folder, cut_off.folder, backup):
        Path(folder, "tried.1").unlink()
        os.utime(folder, (0, 0))

    assert [item.path for item in ctk.gc("sim")] == [cut_off.folder]
    assert [run.folder for run in ctk.list_runs()] == [sweep.folder]


def test_a_job_that_is_queued_while_the_user_confirms_keeps_its_image(sim, ended):
    def confirm(found):
        assert [item.why for item in found] == ["image that no job needs"]
        return bool(sim.submit("another"))

    assert removed(all=True, confirm=confirm) == set()


def test_nothing_goes_in_a_dry_run_or_while_slurm_is_silent(sim, ended):
    assert [item.removed for item in ctk.gc("sim", all=True, dry_run=True)] == [False]
    sim.set_fault("down")
    with pytest.raises(ctk.Unreachable):
        ctk.gc("sim", all=True)
    assert len(list(sim.root.glob("images/*.sif"))) == 1


def test_a_run_that_is_resumed_while_the_user_confirms_stays(sim, ended):
    def confirm(found):
        assert found[0].path == ended.folder
        sim.run_job(ctk.resume(ended), f"touch {ended.folder}/outputs/result2")
        return True

    ctk.fetch(ended)
    assert removed(confirm=confirm) == set()
    assert Path(ended.folder, "outputs/result2").exists()


@pytest.mark.parametrize("sim", ["R&D [1]"], indirect=True)
@pytest.mark.parametrize("link_to", ["root", "outputs", "a link in the dataset", "all runs"])
def test_a_run_stays_while_a_job_reads_it_through_a_link(sim, ended, tmp_path, link_to):
    outputs, link = Path(ended.folder, "outputs"), tmp_path / "set/a/b/c/link"
    link.parent.mkdir(parents=True)
    link.symlink_to(outputs if "link" in link_to or link_to == "outputs" else sim.root)
    data = {"root": link / outputs.relative_to(sim.root), "outputs": link, "all runs": link}
    reader = sim.submit("reader", data=f"earlier={data.get(link_to, tmp_path / 'set')}")
    ctk.fetch(ended)

    assert removed() == set()
    with pytest.raises(ctk.CtkError, match="may be using it"):
        ctk.forget(ended)
    ctk.cancel(reader)
    assert removed() == {"runs"}


def test_what_an_interrupted_gc_left_is_removed(sim, ended):
    left = Path(ended.folder).rename(f"{ended.folder}.removing")
    (left / "outputs").chmod(0)
    assert "runs" in removed()
    assert not left.exists()


def test_a_run_that_never_started_goes_with_all_and_so_does_its_code(sim):
    run = ctk.cancel(sim.submit())
    (layer,) = map(snapshot.layer_path, lookup.find(run).job().experiment.code_layers)
    assert removed() == set()
    ctk.gc()
    assert layer.exists()

    assert removed(all=True) == {"runs", "code", "images"}
    ctk.gc(all=True)
    assert not layer.exists()


def test_versions_of_an_upload_go_once_nothing_would_use_them(sim, ended):
    names = [f"{'a' * 16}.{digit * 16}" for digit in "1234"]
    unused, resumable, claimed, newest = paths = [sim.root / "datasets" / name for name in names]
    for age, path in enumerate(paths):
        path.mkdir(parents=True)
        Path(f"{path}.manifest").touch()
        os.utime(f"{path}.manifest", (age, age))
    Path(f"{claimed}.claimed").touch()
    with Path(ended.folder, "needs").open("a") as needs:
        print(resumable / "one.file", file=needs)

    assert [item.path for item in ctk.gc("sim")] == [str(unused)]
    removed(all=True)

    assert {path.name[:33] for path in newest.parent.iterdir()} == {claimed.name}


def test_forget_deletes_a_run_that_has_ended_after_saying_what_is_lost(sim, tmp_path):
    run = sim.submit()
    with pytest.raises(ctk.CtkError, match="is still pending"):
        ctk.forget(run)
    sim.run_job(run, f"touch {run.folder}/outputs/model.pt; exit 1")

    (item,) = ctk.forget(run, confirm=lambda _: False)
    assert "failed, with 2 file(s) NOT FETCHED" in item.why and Path(run.folder).exists()

    assert ctk.forget(run.id, run.job_id)[0].removed
    assert (ctk.list_runs(), Path(run.folder).exists()) == ([], False)
    assert removed() == {"code", "images"}
    ctk.gc(all=True)
    assert not list(tmp_path.glob("ctk/state/**/*.tar.gz"))


def test_a_run_whose_folder_was_purged_can_be_forgotten(sim):
    run = sim.submit()
    sim.set_queue(run)
    shutil.rmtree(sim.root)

    assert "ctk forget" in ctk.status(run).next_step
    ctk.forget(run)
    assert ctk.list_runs() == []
