"""The folder that a run's tasks share, with the job's real scripts."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ctk
from ctk.clusters.cluster import Cluster
from ctk.runs import lookup, repeat
from ctk.runs.results import fetch


def place_in_container(sim, run):
    arguments, variables = sim.container()
    place = variables["CTK_SHARED_DIR"]
    assert f'type=bind,"source={run.folder}/shared","destination={place}"' in arguments
    return place


@pytest.fixture
def half_failed(sim, monkeypatch):
    """A sweep whose first task has written to the folder, and whose other tasks have failed."""
    monkeypatch.setattr(repeat, "check_image", lambda *_: None)
    monkeypatch.setattr(repeat, "runtime_on", lambda _: sim.runtime)
    run = sim.submit(array="0-3")
    sim.run_job(run, f"echo first >{run.folder}/shared/study", task=0)
    for task in (1, 2, 3):
        sim.run_job(run, "exit 1", task=task)
    return run


def test_it_is_fetched_and_counts_for_gc(sim, half_failed):
    record = lookup.find(half_failed)
    assert "shared/study" in fetch.unfetched(record, Cluster("sim"))
    assert (ctk.fetch(half_failed).path / "shared/study").read_text() == "first\n"
    assert fetch.unfetched(record, Cluster("sim")) == []


def test_a_resumed_run_keeps_it(sim, half_failed):
    sim.run_job(ctk.resume(half_failed), f"echo more >>{half_failed.folder}/shared/study", task=1)
    assert place_in_container(sim, half_failed) == "/shared"
    assert Path(half_failed.folder, "shared/study").read_text() == "first\nmore\n"


def test_failed_tasks_go_on_with_one_copy_and_a_whole_rerun_with_none(sim, half_failed):
    again = ctk.rerun(half_failed, failed=True)
    work = f"echo more >>{again.folder}/shared/study"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda task: sim.run_job(again, work, task=task), (1, 2, 3)))
    whole = ctk.rerun(half_failed)
    sim.run_job(whole, task=0)

    assert Path(again.folder, "shared/study").read_text() == "first\n" + "more\n" * 3
    assert not list(Path(again.folder).glob("shared.*"))
    assert Path(half_failed.folder, "shared/study").read_text() == "first\n"
    assert not list(Path(whole.folder, "shared").iterdir())


def test_the_log_says_when_the_earlier_run_is_gone(sim, half_failed):
    again = ctk.rerun(half_failed, failed=True)
    Path(half_failed.folder).rename(sim.folder / "purged")
    sim.run_job(again, task=1)
    assert "the shared folder starts empty" in Path(again.folder, "tasks/1/log.txt").read_text()
    assert place_in_container(sim, again) == "/shared"


@pytest.mark.parametrize(
    ("variable", "value", "is_taken"),
    [
        ("APPTAINER_BIND", "/a,/gpfs/lab:/shared:ro", True),
        ("SINGULARITY_BINDPATH", "/shared/apps", True),
        ("APPTAINER_MOUNT", "src=/a,dst=/shared", True),
        ("STAND_IN_SHARED", "a file of the image", True),
        ("APPTAINER_BIND", "/gpfs/shared,/shared2", False),
    ],
)
def test_what_a_site_or_an_image_has_there_stays(sim, variable, value, is_taken):
    sim.add_setup(f"export {variable}='{value}'")
    assert place_in_container(sim, sim.finished()) == ("/.ctk-shared" if is_taken else "/shared")


def test_what_apptainers_own_settings_bind_there_stays(sim):
    (sim.folder / "site.conf").write_text("bind path = /gpfs/lab:/shared\n")
    sim.add_setup(f"export APPTAINER_CONFIG_FILE={sim.folder}/site.conf")
    assert place_in_container(sim, sim.finished()) == "/.ctk-shared"


@pytest.mark.parametrize("place", ["/shared", "/shared/lab"])
def test_what_the_user_binds_there_stays(sim, place):
    assert place_in_container(sim, sim.finished(bind=f"{sim.folder}:{place}")) == "/.ctk-shared"
