"""What gc frees on a cluster, and what it spares. Slurm is a stand-in."""

import shutil
from pathlib import Path

import pytest

import ctk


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


def test_a_run_goes_once_it_was_fetched_and_its_code_after_it(ended):
    ctk.fetch(ended)
    assert [removed(), removed()] == [{"runs"}, {"code"}]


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
