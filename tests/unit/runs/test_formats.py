"""What each released format stored for one real run. Add a folder for a new one; change none."""

import json
import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest

import ctk
from ctk.clusters.cluster import Cluster
from ctk.clusters.probe import Facts
from ctk.clusters.ssh import SshHost
from ctk.common import chunks, stored
from ctk.common.errors import Unreachable
from ctk.jobs import script, snapshot
from ctk.jobs.options import RunOptions
from ctk.jobs.placement import place
from ctk.jobs.spec import JobSpec, Runtime
from ctk.runs import lookup, records
from ctk.runs.comparison.rows import rows_of
from ctk.runs.results import label
from ctk.runs.results.ledger import Ledger
from ctk.runs.results.listing import Stamp
from ctk.runs.state import evidence


@pytest.fixture(params=["1"])
def home(request, project, tmp_path):
    sample = Path(__file__).with_name("formats") / request.param
    return shutil.copytree(sample, tmp_path / "ctk", dirs_exist_ok=True)


@pytest.fixture
def record(home):
    return lookup.find_cached("r9s3myjd")


def assert_holds(found, expected):
    """Later versions may add keys, but lose and change none."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize(
    ("pattern", "model"),
    [
        ("runs/*/run.json", records.RunRecord),
        ("runs/*/job.json", records.SubmittedJob),
        ("clusters/tc/facts.json", Facts),
        ("snapshots/*.json", snapshot._Index),
    ],
)
def test_records_open_whole(home, pattern, model):
    (path,) = home.glob(f"state/{pattern}")
    written = json.loads(path.read_text())
    del written["format"]
    assert_holds(stored.load(model, path).model_dump(mode="json"), written)


def test_show_reports_what_it_did_without_its_cluster(home, record, monkeypatch):
    def unreachable(*_, **__):
        raise Unreachable("the stand-in for SSH reaches no host.")

    monkeypatch.setattr(SshHost, "connect", unreachable)

    shown = ctk.show(record.run.id).model_dump(mode="json")
    assert_holds(shown, json.loads((home / "show.json").read_text()))


def test_the_run_can_be_compared_and_its_folder_labelled(record, tmp_path):
    _, row = rows_of(record)
    label.write(tmp_path, record)

    assert (row.arguments, row.parameters, row.metrics) == ("job.py", {"lr": "1e-2"}, {"loss": 0.5})
    assert json.loads((tmp_path / label.FILE).read_text())["command"] == "python job.py"


def test_the_run_can_be_planned_again_with_its_profile_and_code(record):
    job = record.job()
    experiment = job.experiment.with_flags(RunOptions(data={"pets": "/moved"}))

    placement = place(experiment, Cluster("tc"))

    assert placement.resources == job.resources and placement.resources.account == "lab"
    assert placement.variables == {"CTK_DATA_PETS": "/data/pets", "MODE": "fast", "A": "é b"}
    assert experiment.command_of(1) == ["python", "job.py", "--lr", "1e-2"]
    with tarfile.open(snapshot.layer_path(experiment.code_layers[-1])) as layer:
        assert layer.extractfile(".ctk-removed").read() == b"old.py\0"
    text = script.render(JobSpec(placement, job.experiment.image, Runtime()), record.run_folder)
    assert f"code_layers=({' '.join(experiment.code_layers)})" in text


@pytest.mark.linux
def test_the_notes_of_a_job_are_read(home, record):
    unread = record.run.model_copy(deep=True)
    unread.folder = str(shutil.move(home / "on-cluster", home / unread.id))
    for task in unread.tasks:
        task.state = "unknown"

    found = evidence.gather(Cluster("local"), [unread])[unread.id]

    assert found.job_ids(1)[0] == record.run.job_id
    for task in record.run.tasks:
        assert found.of_task(task.index).history() == task.history
        assert found.of_task(task.index).metrics() == b'{"loss": 0.5}'


def test_fetched_files_are_still_known_in_a_project_that_has_moved(record, project):
    line = json.loads((record.folder / "fetched.jsonl").read_text().splitlines()[-1])
    size, mtime_ns = line["here"]
    copy = project / "ctk-results/r9s3myjd" / line["name"]
    copy.parent.mkdir(parents=True)
    copy.write_bytes(bytes(size))
    os.utime(copy, ns=(mtime_ns, mtime_ns))
    assert Ledger(record, project).has_copy(line["name"], Stamp(*line["there"]))


def test_an_image_is_cut_where_its_stored_index_says(home, tmp_path):
    (tmp_path / "image").write_bytes(random.Random(0).randbytes(500_000))
    written = chunks.read_index((home / "image.chunks").read_bytes())
    assert len(written) > 3 and chunks.read_index(chunks.index(tmp_path / "image")) == written
