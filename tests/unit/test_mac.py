"""What a Mac does differently. These run on every system."""

import subprocess
import sys

import pytest

import ctk
from ctk.clusters import manifest
from ctk.common import selection
from ctk.common.errors import CtkError
from ctk.images.recipes.indexes import Indexes
from ctk.jobs import snapshot

APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00"
IMPORT_EVERYTHING = """
import importlib, os, pkgutil, ctk
for name in "sched_getaffinity copy_file_range O_DIRECT O_PATH O_TMPFILE posix_fadvise".split():
    vars(os).pop(name, None)
for module in pkgutil.walk_packages(ctk.__path__, "ctk."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


def test_every_module_loads_without_linuxs_functions():
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], check=True)


def test_status_and_gc_need_no_bash_there(project, monkeypatch, capsys):
    (latest,) = snapshot.take(project)
    unused = snapshot.layer_path("0" * 20)
    unused.write_bytes(b"old code")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("PATH", str(project))

    assert ctk.list_runs() == []
    assert capsys.readouterr().err == ""
    assert [(item.path, item.size, item.removed) for item in ctk.gc()] == [(str(unused), 8, True)]
    assert snapshot.layer_path(latest).exists() and not unused.exists()


def test_finders_files_are_neither_code_nor_data(project):
    (project / "cats").mkdir()
    (project / "cats/._mine").write_text("only named like one")
    before = manifest.scan(project).version
    (project / "cats/.DS_Store").write_bytes(b"icon positions")
    (project / "._train.py").write_bytes(APPLE_DOUBLE)

    assert sorted(selection.code_files(project)) == ["cats/._mine", "train.py"]
    assert manifest.scan(project).version == before
    assert "cats/._mine" in [entry.name for entry in manifest.scan(project).entries]


@pytest.mark.parametrize(("stored", "typed"), [("fit.py", "Fit.py"), ("e\u0301.py", "\u00e9.py")])
def test_a_script_that_only_a_mac_finds_is_refused_with_its_spelling(project, stored, typed):
    (project / stored).touch()

    with pytest.raises(CtkError, match=f"Write it as {stored}"):
        snapshot.take(project, script=project / typed)


def test_pips_settings_are_read_where_a_mac_keeps_them(project, monkeypatch):
    folder = project / "Library/Application Support/pip"
    folder.mkdir(parents=True)
    (folder / "pip.conf").write_text("[global]\nindex-url = https://index.example/simple")
    monkeypatch.setenv("HOME", str(project))
    for name in ("PIP_CONFIG_FILE", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)

    assert Indexes.of_user(project).variables["PIP_INDEX_URL"] == "https://index.example/simple"


def test_its_first_cluster_is_the_default(project, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    added = [ctk.add_cluster(name, site=name) for name in ("narval", "fir")]

    assert [each.default for each in added] == [True, False]
