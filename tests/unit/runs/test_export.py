"""`ctk export`: what the archive holds, and what it must not. Slurm is a stand-in."""

import gzip
import hashlib
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.stand_in_slurm import PROGRAMS

import ctk
from ctk.common.errors import CtkError, UsageError
from ctk.images.sif import header
from ctk.jobs import snapshot
from ctk.runs.secrets import Secrets

# Made up, in parts, so that no scanner takes this file for a leak.
HUB_TOKEN = "hf_" + "aB3" * 11
HEX_KEY = "0123456789abcdef" * 2 + "01234567"


def give_image(sim, definition=b""):
    """A SIF's header before a filesystem that is empty, which only the cluster will have."""
    content = header.make(arch=sim.image.arch, filesystem_bytes=32, definition=definition)
    content += bytes(32) + definition
    sim.image.path.write_bytes(content)
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    sim.image = sim.image.model_copy(update={"digest": digest, "size": len(content)})


@pytest.fixture
def unpacked(sim, tmp_path):
    """The function that exports a run, and returns the result and the unpacked folder."""
    give_image(sim)

    def unpack(run):
        result = ctk.export(run, output=tmp_path / "paper.tar")
        subprocess.run(["tar", "-xf", result.path, "-C", tmp_path], check=True)
        return result, tmp_path / "paper"

    return unpack


def git(folder, *words):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.test")
    return subprocess.check_output(["git", *identity, "-C", folder, *words], text=True).strip()


def test_the_archive_has_the_runs_code_and_image_from_the_cluster(sim, project, unpacked):
    (project / "link.py").symlink_to("train.py")
    sim.submit()
    (project / "train.py").write_text("print('second')")
    run = sim.submit()
    (project / "train.py").write_text("print('today')")
    shutil.rmtree(snapshot.layer_path("any").parent)

    result, folder = unpacked(run)

    assert (folder / "code/link.py").is_symlink()
    assert (folder / "code/train.py").read_text() == "print('second')"
    assert (folder / "image.sif").read_bytes() == sim.image.path.read_bytes()
    with tarfile.open(result.path) as archive:
        assert {(each.uid, each.uname) for each in archive} == {(0, "")}
    assert str(sim.folder).encode() not in result.path.read_bytes()


def test_no_secret_is_in_the_archive(sim, project, unpacked, monkeypatch):
    monkeypatch.setenv("LAB_LOGIN", "declared-1234")
    files = {
        "settings.txt": "DATABASE=from-a-file",
        "deploy/.env.production": "A=never-passed",
        ".env.example": "A=sample",
        "ctk.toml": '[run]\naccount = "def-professor"',
        "requirements.txt": "--index-url https://me:index-password@packages.test/simple\nnumpy",
        "login.py": f"wandb.login(key='{HEX_KEY}')\nother = 'declared-1234'",
        "cache.bin": f"\0{HUB_TOKEN}",
        "id": "-----BEGIN OPENSSH PRIVATE" + " KEY-----\nkeymaterial",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    env = {"DB_PASSWORD": "pw1", "STORE": "s3://me:bucket-pw@store.test", "MAX_TOKENS": "512"}
    command = ["train.py", "--password", "typed-word", f"hub.token={HUB_TOKEN}", "--lr", "3e-4"]
    run = sim.submit(*command, secret="LAB_LOGIN", env=env, env_file="settings.txt")

    result, folder = unpacked(run)

    secrets = "declared-1234 from-a-file never-passed def-professor index-password keymaterial"
    for secret in (*secrets.split(), "pw1", "bucket-pw", "typed-word", HUB_TOKEN, HEX_KEY):
        assert secret.encode() not in result.path.read_bytes()
    assert result.left_out == ["cache.bin", "deploy/.env.production", "id"]
    assert result.edited == ["login.py", "requirements.txt"]
    assert result.variables == "LAB_LOGIN DATABASE DB_PASSWORD STORE SECRET_1 SECRET_2".split()  # noqa: SIM905
    script = (folder / "settings.sh").read_text()
    assert '--password "$SECRET_1" hub.token="$SECRET_2" --lr 3e-4' in script
    assert "MAX_TOKENS=512" in script and (folder / "code/.env.example").exists()


@pytest.mark.parametrize(
    "text",
    [
        "url = f'https://{user}:{password}@host/simple'",
        "--index-url https://${TOKEN}@host/simple",
        "git+ssh://git@github.com/lab/code@v1.0",
        "http://localhost:8080/@me",
        "name = 'task-specific-pretraining-2024-large'",
        f'{{"token": "{HEX_KEY}", "sha256": "{HEX_KEY}"}}',
        "api_key = read_key_from_the_environment_v2()",
    ],
)
def test_ordinary_code_is_left_as_it_is(text):
    assert Secrets([], {}, {}).without(text) == text


def test_ordinary_options_and_variables_are_no_secrets():
    words = ["--eos_token", "<|endoftext|>", "--use_auth_token", "True", "--key", "loss"]
    given = {"TOKENIZERS_PARALLELISM": "false", "HF_TOKEN_PATH": "/a/b", "USE_AUTH": "1"}
    secrets = Secrets([], given, {"PYTHONPATH": "src"})

    assert secrets.marked(words) == words and not secrets.wanted


def test_a_secret_word_counts_anywhere_in_a_variables_name():
    given = {"DB_PASSWORD_PROD": "hunter2", "SECRET_KEY_BASE": "Zk29", "HF_TOKEN_WRITE": "zz9"}
    secrets = Secrets([], given, {})

    assert secrets.wanted.keys() == given.keys()
    words = ["--api-key", "letters", "--token=Zx81", "--auth-token=QQ==", "--use_auth_token", "a"]
    expected = "--api-key REMOVED --token=REMOVED --auth-token=REMOVED --use_auth_token a"
    assert secrets.hidden(words) == expected.split()


def test_a_word_of_the_code_stays_there_though_its_variable_is_named_like_a_key():
    secrets = Secrets([], {"TEXT_KEY": "input_ids", "MY_KEY": HEX_KEY}, {})

    assert secrets.without(f"model(input_ids='{HEX_KEY}')") == "model(input_ids='REMOVED')"


def test_tasks_that_were_repeated_need_no_earlier_run_if_they_shared_nothing(sim, unpacked):
    sweep = sim.submit(array="0")
    sim.run_job(sweep, "exit 1", task=0)

    assert unpacked(ctk.rerun(sweep, failed=True))[0].runs == []


def test_a_home_folder_that_does_not_exist_is_named(sim):
    give_image(sim)
    with pytest.raises(UsageError, match="nobody9"):
        ctk.export(sim.submit(), output="~nobody9/paper.tar")


@pytest.mark.parametrize("is_edited", [False, True])
def test_git_knows_the_commit_but_no_remote_and_no_earlier_text(sim, project, unpacked, is_edited):
    git(project, "init", "-q")
    git(project, "remote", "add", "origin", "https://git.test/private-path/code")
    git(project, "add", ".")
    git(project, "commit", "-qm", "first")
    blob = git(project, "rev-parse", "HEAD:train.py")
    if is_edited:
        (project / "train.py").write_text("# the secret is gone")

    result, folder = unpacked(sim.submit())

    code = folder / "code"
    assert git(code, "log", "-1", "--format=%H %s") == git(project, "log", "-1", "--format=%H %s")
    assert blob not in git(code, "cat-file", "--batch-all-objects", "--batch-check")
    assert b"private-path" not in result.path.read_bytes()


def test_an_image_with_a_secret_is_refused(sim, tmp_path):
    give_image(sim, f"%environment\nexport HF_TOKEN={HUB_TOKEN}".encode())

    with pytest.raises(CtkError, match="image has a secret"):
        ctk.export(sim.submit(), output=tmp_path / "a.tar")


@pytest.mark.parametrize(
    ("lost", "message"), [("images/*.sif", "the image of run"), ("code/*", "the code of run")]
)
def test_a_failed_export_leaves_the_earlier_file(sim, unpacked, tmp_path, lost, message):
    run = sim.submit()
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out/a.tar").write_text("earlier")
    shutil.rmtree(snapshot.layer_path("any").parent)
    next(sim.root.glob(lost)).unlink()

    with pytest.raises(CtkError, match=message):
        ctk.export(run, output=path, force=True)

    assert list(path.parent.iterdir()) == [path] and path.read_text() == "earlier"


def test_the_file_is_named_by_the_user_and_replaced_only_on_request(sim, unpacked, project, capsys):
    run = sim.submit(name="best/one")

    assert ctk.export(run, output=project.parent).path.name == f"best-one-{run.id}.tar"
    assert "in the project" not in capsys.readouterr().err
    for output, message in [
        (project.parent, "exists"),
        ("a.zip", "tar file"),
        ("no/such/a.tar", "not a folder"),
    ]:
        with pytest.raises(UsageError, match=message):
            ctk.export(run, output=output)
    Path("a.tar.gz").write_text("earlier")
    ctk.export(run, output="a.tar.gz", force=True)
    assert b"a/run.sh" in gzip.decompress(Path("a.tar.gz").read_bytes())
    assert "the next run would send it" in capsys.readouterr().err


@pytest.fixture
def repeat(sim, tmp_path):
    """The function that calls an export's run.sh, with `work` in the container's place."""
    (program := tmp_path / "bin/apptainer").parent.mkdir()
    help_text = "if [[ $1 == inspect || $2 == --help ]]; then echo --no-eval && exit; fi"
    program.write_text(f'#!/bin/bash\n{help_text}\nexec {PROGRAMS}/apptainer "$@"')
    program.chmod(0o755)

    def run(folder, *words, work="true", **variables):
        env = os.environ | {"PATH": f"{program.parent}:{os.defpath}", "STAND_IN_WORK": work}
        command = [folder / "run.sh", *words]
        return subprocess.run(
            command, cwd=folder, env=env | variables, capture_output=True, text=True, check=False
        )

    return run


def settings_of(task_folder):
    text = Path(task_folder, "attempts/1/settings.sh").read_text()
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))


def test_the_job_has_the_settings_that_it_had_on_the_cluster(sim, unpacked, repeat):
    """This also finds a new setting of job.sh that an export lacks."""
    options = {"launcher": "torchrun", "procs": 2, "keep": "*.pt", "requeue": 2, "signal": "USR1"}
    run = sim.finished("train.py", "$(id) 'x'", warn="1", force=True, **options)
    _, folder = unpacked(run)

    said = repeat(folder)

    there, here = settings_of(run.folder), settings_of(folder / "results")
    assert said.returncode == 0, said
    assert {name for name in there if there[name] != here[name]} <= {
        *("image", "code_layers", "root", "run_dir", "task_dir", "environment"),
        *("scheduler", "start_with", "cpus_per_task", "nodes"),
        *("scratch_is_ram", "require_driver"),  # "no", or empty
    }


def test_the_script_says_all_that_it_needs_before_it_starts(sim, unpacked, repeat):
    (sim.folder / "a.tar").touch()
    first = sim.finished(work="echo 1 > /outputs/weights")
    options = {"stage": "./data=~/a.tar:rw", "bind": f"{sim.folder}:/lab", "env": "MY_PASSWORD=pw"}
    run = sim.submit(data=f"prep=run:{first.id}", gpus="2", force=True, **options)
    result, folder = unpacked(run)
    given = ("--data", "./data=.", "--data=/lab=.", "--run", f"{first.id}={first.folder}")

    for words, message in [
        ((), f"./data=PATH\n  --data /lab=PATH\n  --run {first.id}=FOLDER\n"),
        (("--data", "prep=."), "with a name that this run has"),
        (("--data", "/lab=none"), "no such file or folder"),
        (("--task", "0"), "there is no task"),
        (("--procs", "0"), "takes a number from 1 on"),
        (given, "needs 2 GPU(s), and this machine has 1"),
    ]:
        said = repeat(folder, *words, MY_PASSWORD="own", CUDA_VISIBLE_DEVICES="3")
        assert said.returncode == 2 and message in said.stderr
    assert "export MY_PASSWORD=..." in repeat(folder, *given).stderr
    assert (result.datasets, result.runs) == (["./data", "/lab"], [first.id])
    assert not (folder / "results").exists()


def test_a_task_of_a_pack_has_its_share_and_a_failure_spares_the_rest(sim, unpacked, repeat):
    _, folder = unpacked(sim.submit("train.py", sweep="lr=1,2", pack=2, gpus="2", force=True))
    work = "exit $((APPTAINERENV_SLURM_ARRAY_TASK_ID == 0 ? 7 : 0))"

    said = repeat(folder, work=work, CUDA_VISIBLE_DEVICES="3,4")

    arguments, variables = sim.container()
    assert said.returncode == 7 and "task 0 failed" in said.stderr
    assert arguments[-2:] == ["--lr", "2"] and variables["CUDA_VISIBLE_DEVICES"] == "3"
    assert variables["SLURM_ARRAY_TASK_COUNT"] == "2"
    assert "already has results" in repeat(folder, "--task", "1", "--gpus", "0").stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"launcher": "torchrun", "gpus": "4"}, ["torchrun", "4", "4"]),
        ({"launcher": "plain"}, ["srun", "0", "2"]),
        ({"launcher": "plain", "gpus": "4"}, None),
        ({"launcher": "own"}, None),
    ],
)
def test_one_machine_stands_in_for_two_nodes_or_says_that_it_cannot(
    sim, unpacked, repeat, options, expected
):
    _, folder = unpacked(sim.submit("train.py", nodes=2, force=True, **options))

    said = repeat(folder, CUDA_VISIBLE_DEVICES="0,1,2,3")

    if expected:
        settings = settings_of(folder / "results")
        assert [settings[it] for it in ("launcher", "gpus_per_node", "procs_per_node")] == expected
    else:
        assert said.returncode == 2 and "To run it as one node, pass --procs" in said.stderr
