"""`ctk export`: what the archive holds, and what it must not. Slurm is a stand-in."""

import gzip
import hashlib
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import ctk
from ctk.common.errors import CtkError, UsageError
from ctk.images.sif import header
from ctk.jobs import snapshot
from ctk.runs.export.secrets import Secrets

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
    script = (folder / "run.sh").read_text()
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


@pytest.mark.parametrize(
    "launcher", ["plain", "torchrun", "srun", "jax", "mpi", "own", "tensorflow"]
)
def test_the_script_passes_shellcheck_and_says_what_it_needs(sim, unpacked, launcher):
    (sim.folder / "a.tar").touch()
    run = sim.submit(
        "train.py",
        "$(id) 'x'",
        launcher=launcher,
        sweep="lr=1,2",
        stage="./data=~/a.tar:rw",
        bind=f"{sim.folder}:/lab",
        keep="*.pt",
        service="serve --port $CTK_SERVICE_PORT",
        force=True,
    )
    _, folder = unpacked(run)

    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, "-x", "-S", "warning", "run.sh"], cwd=folder, check=True)
    said = subprocess.run([folder / "run.sh"], capture_output=True, text=True, check=False)
    assert said.returncode == 2
    assert "--data /workspace/data=PATH\n  --data /lab=PATH" in said.stderr
