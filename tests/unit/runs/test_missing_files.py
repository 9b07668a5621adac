"""What `ctk status` says when a job misses a file that this machine has."""

import subprocess

import pytest

import ctk
from ctk.runs import lookup
from ctk.runs.state import missing_files

PYTHON = "FileNotFoundError: [Errno 2] No such file or directory: '{}'"


@pytest.fixture(autouse=True)
def files(project):
    for name in ("data/a/prepare.py", "data/a/train.bin", "data/a/val.bin", "raw/x", "../beside/x"):
        write(project / name)
    (project / ".gitignore").write_text("*.bin\nraw/\n")
    subprocess.run(["git", "init", "-q", project], check=True)


def write(path, size=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.truncate(size)


def explained(run, path, message=PYTHON):
    return "\n".join(missing_files.explain(lookup.find_cached(run), message.format(path)) or [])


def said(sim, path, **options):
    return explained(sim.submit(**options), path)


def test_the_rule_is_named_and_the_advice_works(sim, project):
    error = PYTHON.format("data/a/train.bin")
    status = ctk.status(sim.finished(work=f'echo "{error}"; exit 1'))

    assert "it is not sent, because .gitignore, line 1, ignores '*.bin'" in status.reason
    assert "--data ./data/a=local:data/a" in status.next_step
    lines = status.next_step.partition(".ctkignore:")[2]
    (project / ".ctkignore").write_text(lines.replace(" ", ""))
    assert said(sim, "data/a/val.bin") == ""  # since it is sent now


def test_each_program_words_it_in_its_own_way(sim):
    run = sim.submit()
    for message in [
        "[rank1]: " + PYTHON,
        "FileNotFoundError: {} not found.",
        "cat: {}: No such file or directory",
        "OSError: Unable to open file (unable to open file: name = '{}', errno = 2)",
        "AssertionError: the file `/workspace/{}` doesn't exist",
    ]:
        assert "ignores '*.bin'" in explained(run, "data/a/train.bin", message), message


def test_no_guess_where_sending_is_not_the_cause(sim):
    run = sim.submit()
    for path in ("data/a/nowhere.bin", "train.py", "/usr/bin/env", "x" * 300):
        assert explained(run, path) == ""
    assert explained(run, "raw/x", "WARNING: {} not found, so the defaults are used") == ""


def test_a_path_in_the_home_folder_is_another_one_here(sim, tmp_path, monkeypatch):
    run, home = sim.submit(), tmp_path / "laptop"
    monkeypatch.setenv("HOME", str(home))
    write(home / "sets/x")
    write(home / ".netrc")

    there = sim.folder / "sets/x"
    assert explained(run, there).endswith(f"--data {there}=local:{home}/sets/x")
    assert explained(run, sim.folder / ".netrc") == ""


def test_a_path_counts_from_where_the_run_started(sim, project, monkeypatch):
    monkeypatch.chdir(project / "data")
    text = said(sim, "../raw")
    assert "line 2, ignores 'raw/'" in text and "--data ../raw=local:../raw" in text
    assert text.endswith(".ctkignore:\n  !/raw/x")


def test_large_files_are_better_a_dataset(sim, project):
    write(project / "data/a/val.bin", 900_000_000)
    text = said(sim, "data/a/train.bin")
    assert "900.0 MB, so upload it as a dataset: --data ./data/a=local:data/a" in text


def test_the_advice_never_covers_a_package(sim, project):
    write(project / "data/a/__init__.py")
    assert "--data ./data/a/val.bin=local:data/a/val.bin" in said(sim, "data/a/val.bin")


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        (
            "../beside/x",
            {},
            "outside the project, so it is not sent\nUpload it: --data /beside/x=local:/",
        ),
        (
            "{project}/train.py",
            {},
            "the project is at /workspace in the job\nWrite the path as train.py",
        ),
        ("link/x", {}, "link is a link to a folder outside the project"),
        ("ctk-results/r/last.pt", {}, "never sends ctk-results as code"),
        ("keys", {"env_file": "keys"}, "it is an env file"),
        ("empty", {}, "an empty folder is not sent"),
        ("raw/new.txt", {}, "its folder raw/ is not sent"),
        ("raw/x", {"data": "set=local:raw"}, "has at /data/set\nTo have that at its usual path"),
        ("raw/x", {"data": "./raw=/usr"}, "the dataset at /workspace/raw takes its place"),
        ("/tmp/set/x", {"stage": "/set=local:raw"}, "the dataset is at /set\nIf you typed $SLURM"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_other_reasons(sim, project, path, options, expected):
    (project / "link").symlink_to(project / "../beside")
    (project / "empty").mkdir()
    (project / "keys").write_text("A=1")
    write(project / "ctk-results/r/last.pt")
    assert expected in said(sim, path.format(project=project), **options)


def test_a_file_that_was_made_after_the_submission(sim, project):
    run = sim.submit()
    write(project / "late.txt")
    assert "when the run was submitted" in explained(run, "late.txt")
