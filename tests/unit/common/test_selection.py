import subprocess

import pytest

from ctk import UsageError
from ctk.common import ignore_files, selection

FILES = ["data/x", "out/logs/x", "outlogs", "a", "m", "z", "7", "[", "f.log", "a b "]


@pytest.fixture(autouse=True)
def files(project):
    for name in FILES:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()


@pytest.mark.linux
@pytest.mark.parametrize(
    "line",
    [
        *("data\\", "out\\logs\\", "out\\logs", "data\\/", "!", "/", "[", "\\[", "[[a]", "a b\\ "),
        *("[z-a]", "[!z-a]", "[a-Z7]", "[[:digit:]z]", "[![:alpha:]]", "[[:none:]]", "[^a-m]"),
        *("caf\udce9", "x\0", "*" * 60 + " data " + "*" * 60, "out/****/x", "*\n!*/\n![am]"),
    ],
    ids=ascii,
)
def test_a_gitignore_means_the_same_without_git(project, line):
    (project / "caf\udce9").touch()
    (project / ".gitignore").write_bytes(f"*.log\n{line}\n".encode(errors="surrogateescape"))
    without_git = set(selection.code_files(project))
    subprocess.run(["git", "init", "-q", project], check=True)
    assert "f.log" not in without_git
    assert without_git == set(selection.code_files(project))


@pytest.mark.parametrize(
    ("line", "advice"),
    [("data\\", "write data/"), ("out\\logs\\", "write out/logs/"), ("!", "remove"), ("[a", "")],
)
def test_a_ctkignore_line_that_is_no_pattern_is_named(project, line, advice):
    (project / ".ctkignore").write_text(f"# C:\\data\n{line}\n")
    with pytest.raises(UsageError, match=rf"\.ctkignore, line 2: .* not a pattern.\n.*{advice}"):
        list(selection.code_files(project))


def test_a_backslash_within_a_ctkignore_line_gets_a_warning(project, capsys):
    (project / ".ctkignore").write_text("\\#a\nout\\logs\n")
    assert "out/logs/x" in set(selection.code_files(project))
    (warning,) = capsys.readouterr().err.splitlines()
    assert "line 2" in warning and warning.endswith("write out/logs")


def test_too_long_a_list_is_refused(project):
    (project / ".ctkignore").write_text("a\n" * (ignore_files.MAX_LINES + 1))
    with pytest.raises(UsageError, match="more than 10,000 lines"):
        list(selection.code_files(project))
