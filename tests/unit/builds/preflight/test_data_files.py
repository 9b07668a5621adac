"""Datasets in the workspace, and data that stays on this machine."""

import pytest

IGNORED = {
    ".gitignore": "*.bin\nout/",
    "data/a/prepare.py": "",
    "data/a/train.bin": "1",
    "out/x.pt": "",
}


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ('open(join(folder, "train.bin"))', []),
        ("load('./data/a/train.bin')", []),
        ("", ["--tokens", "data/a/train.bin"]),
        ("", ["data.path=/workspace/data/a/train.bin"]),
    ],
)
def test_an_ignored_file_that_the_job_names_gets_one_warning(bench, code, arguments):
    bench.write(IGNORED | {"train.py": code})

    said = bench.check("train.py", *arguments)

    assert said.startswith("warning: the job may need") and "line 1, ignores '*.bin'" in said
    assert bench.check("train.py", *arguments) == ""


@pytest.mark.parametrize(
    ("code", "arguments", "options"),
    [
        ('save(model, "out/x.pt")', ["--out-dir", "out", "--log=out/x.pt"], {}),
        ('# open("data/a/train.bin")\nopen("data/a/train.bin", "wb")', [], {}),
        ('open("data/a/train.bin")', [], {"data": "./data/a=/x"}),
        ('open(join(folder, "train.bin"))', [], {"data": "a=/x"}),
        ('open("/etc/passwd"), "data/a", "nowhere.bin"', ["x" * 300 + ".y"], {}),
    ],
)
def test_no_warning_for_what_is_written_or_mounted(bench, code, arguments, options):
    bench.write(IGNORED | {"train.py": code})
    assert bench.check("train.py", *arguments, **options) == ""


@pytest.mark.parametrize("init", [{}, {"data/__init__.py": ""}])
def test_a_dataset_that_covers_an_imported_module_is_refused(bench, init):
    bench.write({"train.py": "from data import load", "data/load.py": "", **init})

    assert bench.check(data="./data/set=/x") == bench.check(data="./data=local:data") == ""
    assert "a dataset takes the place of its folder" in bench.check(data="./data=/x")


def test_a_dataset_may_bring_modules_and_cover_unused_ones(bench):
    bench.write({"train.py": "import data.tables, lib", "data/prepare.py": ""})
    assert bench.check(data=["./data=/x", "./lib.py=/y"]) == ""


def test_a_variable_that_the_shell_has_removed(bench):
    bench.write({"train.py": "import os\nos.environ['SLURM_TMPDIR']"})
    assert "Put it in single quotes" in bench.check(stage="/data=/x")
    assert bench.check(stage="$SLURM_TMPDIR/data=/x") == ""
