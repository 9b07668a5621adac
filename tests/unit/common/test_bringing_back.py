"""The `!` lines of a .ctkignore."""

import os
import subprocess

import pytest

from ctk.common import selection

HIDDEN = {
    *("top.bin", "data/a/train.bin", "data/a/val.bin", "data/b/train.bin", "src/.env"),
    *("raw/deep/x[1].txt", "raw/deep/y.txt", "raw/z.bin", "raw/gen.py", "sub/local.txt"),
}
NEVER = {
    "raw/env/pyvenv.cfg",
    "raw/env/a.bin",
    "raw/a.sif",
    "raw/__pycache__/a",
    "ctk-results/a.bin",
}


@pytest.fixture(autouse=True, params=["git", "no git"])
def files(project, request):
    for name in (*HIDDEN, *NEVER, "data/a/prepare.py", "src/model.py"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    (project / ".gitignore").write_text("*.bin\n.env\nraw/\n")
    (project / "sub/.gitignore").write_text("local.txt\n")
    if request.param == "git":
        subprocess.run(["git", "init", "-q", project], check=True)


def brought_back(project, **options):
    names = list(selection.code_files(project, **options))
    assert len(names) == len(set(names))
    return set(names) & (HIDDEN | NEVER)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", ""),
        ("!data/a/train.bin", "data/a/train.bin"),
        ("\ufeff!train.bin  \r\n", "data/a/train.bin data/b/train.bin"),
        ("!/*.bin", "top.bin"),
        ("!data/*/val.bin", "data/a/val.bin"),
        ("!data/a/", "data/a/train.bin data/a/val.bin"),
        ("!*.bin\ndata/", "top.bin raw/z.bin"),
        ("data/\n!*.bin", "top.bin raw/z.bin"),
        ("data/*\n!raw/*.bin", "raw/z.bin"),
        ("!sub/local.txt", "sub/local.txt"),
        ("!raw/deep/x\\[1].txt", "raw/deep/x[1].txt"),
        ("!raw/**/y.txt", "raw/deep/y.txt"),
        ("!raw\n*.txt", "raw/z.bin raw/gen.py"),
        ("raw/\n!/raw/deep/y.txt", "raw/deep/y.txt"),
        ("!/data/a/val.bin\n*.bin", ""),
    ],
)
def test_a_line_brings_back_what_it_matches(project, lines, expected):
    (project / ".ctkignore").write_text(lines)
    assert brought_back(project) == set(expected.split())


@pytest.mark.parametrize(
    "lines",
    ["/*\n!/src/", "*\n!*/\n!*.py", "data/**\n!*/\n!data/**/*.py", "data/**\n!*.bin", "!*/"],
)
def test_a_list_of_what_to_send_does_not_undo_gits_rules(project, lines):
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / ".ctkignore").write_text(lines)
    assert "src/model.py" in selection.code_files(project)
    assert brought_back(project) == set()


def test_a_list_in_a_subfolder_counts_from_there(project):
    (project / "data/.ctkignore").write_text("!/a/*.bin")
    assert brought_back(project) == {"data/a/train.bin", "data/a/val.bin"}


def test_only_folders_that_may_hold_a_match_are_read(project, monkeypatch):
    (project / ".ctkignore").write_text("!data/a/*.bin\n!/raw/z.bin")
    read, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: read.append(path) or scandir(path))

    assert brought_back(project, without=[project / "data"]) == {"raw/z.bin"}
    assert project / "raw" in read and project / "raw/deep" not in read


def test_a_line_that_is_spelt_like_a_datasets_place_gets_a_warning(project, capsys):
    (project / ".ctkignore").write_text("!./top.bin")
    assert brought_back(project) == set()
    assert "matches nothing. Write !/top.bin" in capsys.readouterr().err
