"""The .git folder that a job gets, read by the real git."""

import subprocess
import tarfile

import pytest

from ctk.common import paths
from ctk.jobs import snapshot
from ctk.runs.launch import read_request

pytestmark = pytest.mark.linux


def git(folder, line):
    settings = "-c user.name=T -c user.email=t@example.org"
    command = line.replace("git ", f"git {settings} ")
    return subprocess.check_output(["bash", "-ec", command], cwd=folder, text=True).strip()


@pytest.fixture
def workspace(project, tmp_path_factory):
    """Snapshots the project, and unpacks it as a job does."""

    def unpack():
        experiment, _ = read_request(["train.py"], {"cluster": "local"})
        folder = tmp_path_factory.mktemp("workspace")
        for layer in experiment.code_layers:
            subprocess.run(["tar", "-xf", snapshot.layer_path(layer), "-C", folder], check=True)
        return folder

    return unpack


@pytest.mark.parametrize(
    "setup",
    [
        "git init -q",
        "git init -q --object-format=sha256",
        "git init -q; git config index.version 4; git config core.splitIndex true",
    ],
)
def test_the_job_sees_the_commit_the_branch_and_the_edits(project, workspace, setup):
    git(project, f"{setup}; git checkout -qb lab/one; echo 1 >'a b'; git add .; git commit -qm one")
    assert git(workspace(), "git status --short; git describe --always --dirty") == git(
        project, "git describe --always"
    )

    git(project, "git commit -qm two --allow-empty; echo 2 >'a b'; touch new")
    questions = "git rev-parse HEAD; git branch --show-current; git log -1; git status -s; git diff"
    assert git(workspace(), questions) == git(project, questions)


def test_no_history_no_deleted_text_and_no_password_is_sent(project, workspace):
    git(
        project,
        """git init -q; echo old-secret >gone; echo old-text >kept; git add .; git commit -qm one
        echo text >kept; git commit -qam two; rm gone; git checkout -q --detach
        git remote add origin https://me:password@example.org/lab/code.git""",
    )

    folder = workspace()

    everything = git(folder, "git cat-file --batch-all-objects --batch-check='%(objecttype)'")
    assert sorted(everything.split()) == ["commit", "tree"]
    assert git(folder, "git diff; git remote get-url origin") == "https://example.org/lab/code.git"


def test_a_project_in_a_folder_of_a_repository_has_its_commit(project, workspace):
    (project / "ctk.toml").touch()
    commit = git(project.parent, "git init -q; git add project; git commit -qm 1; git rev-parse @")
    assert git(workspace(), "git describe --always --dirty --abbrev=40") == commit

    (project / "train.py").write_text("print(2)")
    assert git(workspace(), "git describe --always --dirty --abbrev=40") == f"{commit}-dirty"


def test_an_edit_sends_no_part_of_the_repository_again(project):
    def newest_layer(text):
        (project / "train.py").write_text(text)
        layer = read_request(["train.py"], {"cluster": "local"})[0].code_layers[-1]
        with tarfile.open(snapshot.layer_path(layer)) as archive:
            return archive.getnames()

    git(project, "git init -q; git add .; git commit -qm one")
    assert ".git/HEAD" in newest_layer("print(1)")
    assert newest_layer("print(2)") == ["train.py"]


def test_the_kept_pack_follows_the_edited_files_and_may_be_damaged(project, workspace):
    git(project, "git init -q; echo 1 >a; echo 2 >b; git add .; git commit -qm one; echo 3 >a")
    workspace()
    (project / "b").write_text("4")
    assert git(workspace(), "git diff") == git(project, "git diff")

    (kept,) = (paths.state_dir() / "snapshots").glob("*.git")
    kept.write_text('{"format": 1')
    assert git(workspace(), "git diff") == git(project, "git diff")
