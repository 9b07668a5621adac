"""--model with the real huggingface_hub and ctk's real scripts. The hub is a stand-in."""

import csv
import re
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants
from support import stand_in_hub

import ctk
from ctk.common.errors import CtkError, UsageError
from ctk.jobs import models
from ctk.runs.models import formats

TINY = "lab/tiny"
FILES = {
    "config.json": b"{}",
    "model.safetensors": b"first weights" * 1000,
    "pytorch_model.bin": b"the same, pickled",
    "odd $folder/naïve, 'name'.txt": b"text",
    "empty": b"",
}
WANTED = {name: content for name, content in FILES.items() if name != "pytorch_model.bin"}
LATER = FILES | {"config.json": b'{"later": true}'}


@pytest.fixture
def hub(project, tmp_path, monkeypatch):
    for name in ("HF_HOME", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with stand_in_hub.serving() as hub:
        url = f"http://127.0.0.1:{hub.port}"
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "laptop/hub"),
            "HF_TOKEN_PATH": str(tmp_path / "token"),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "DOWNLOAD_CHUNK_SIZE": 1000,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        hub.first = hub.publish(TINY, FILES, "main", "v1")
        yield hub


def loaded(sim, run, revision="main"):
    """Run the job, and return the files that its mounts and variables give it for this revision."""
    sim.run_job(run)
    arguments, variables = sim.container()
    rows = csv.reader(word for word in arguments if word.startswith("type=bind"))
    mounts = {row[2].partition("=")[2]: row[1].partition("=")[2] for row in rows}
    folder = Path(variables["HF_HUB_CACHE"], "models--lab--tiny")
    assert variables["HF_HUB_OFFLINE"] == "1" and variables["HF_HUB_CACHE"] in mounts
    snapshot = folder / "snapshots" / Path(mounts[f"{folder}/refs"], revision).read_text()
    files = (path for path in snapshot.rglob("*") if path.is_file())
    return {str(path.relative_to(snapshot)): path.read_bytes() for path in files}


def cache_of(sim):
    return sim.root / "cache/huggingface/hub"


def weights_in(cache):
    return next(cache.glob("*/snapshots/*/model.safetensors")).resolve()


@pytest.mark.parametrize("sim", ['odd, "root" $HOME'], indirect=True)
def test_a_job_gets_the_model_and_no_byte_comes_twice(sim, hub):
    first, second = sim.submit(model=TINY), sim.submit(model=TINY)

    assert loaded(sim, first) == loaded(sim, second) == WANTED
    assert hub.sent == {name: len(content) for name, content in WANTED.items() if content}
    (shown,) = ctk.show(first).models
    assert (shown.id, shown.revision, shown.commit) == (TINY, "main", hub.first)
    (repo,) = huggingface_hub.scan_cache_dir(cache_of(sim)).repos
    assert repo.refs["main"].commit_hash == hub.first


def test_each_queued_job_keeps_its_commit_and_revisions_share_files(sim, hub):
    queued = sim.submit(model=TINY)
    hub.publish(TINY, LATER, "main", "refs/pr/1")
    later = sim.submit(model=[TINY, f"{TINY}@{hub.first}"])
    tagged = sim.submit(model=[f"{TINY}@refs/pr/1", f"{TINY}@v1"])

    assert loaded(sim, later)["config.json"] == LATER["config.json"]
    assert loaded(sim, queued) == loaded(sim, tagged) == WANTED
    assert loaded(sim, tagged, "refs/pr/1")["config.json"] == LATER["config.json"]
    assert hub.sent["model.safetensors"] == len(FILES["model.safetensors"])
    assert (cache_of(sim) / "models--lab--tiny/refs/main").read_text() == hub.first


@pytest.mark.parametrize(
    ("configured", "typed", "chosen"),
    [
        ("a/b c/d", "a/b@v1", "a/b@v1 c/d@main"),
        ("a/b@v1", "a/b", "a/b@main"),
        ("", "a/b a/b@v1 a/b@main", "a/b@v1 a/b@main"),
        ("a/b@v2 a/b@v1", "", "a/b@v2 a/b@v1"),
    ],
)
def test_a_flag_replaces_a_configured_revision_and_main_stays_main(configured, typed, chosen):
    found = models.choose(f"{configured} {typed}".split(), typed=typed.split())
    assert list(map("@".join, found)) == chosen.split()


@pytest.mark.parametrize("options", [{"env": {"HF_HUB_OFFLINE": "0"}}, {"on_login": True}])
def test_a_run_that_may_ask_the_hub_is_warned(sim, hub, capsys, options):
    sim.spec(model=f"{TINY}@v1", **options)
    assert "in place of the recorded commit" in capsys.readouterr().err


def test_a_purge_is_named_and_resume_and_rerun_get_the_same_commit(sim, hub):
    run = sim.submit(model=TINY)
    hub.publish(TINY, LATER, "main")
    weights_in(cache_of(sim)).unlink()
    sim.run_job(run)

    assert "a model was purged" in ctk.status(run).reason
    assert loaded(sim, ctk.resume(run, force=True)) == WANTED
    shutil.rmtree(cache_of(sim))
    assert loaded(sim, ctk.rerun(run, force=True)) == WANTED


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_cut_download_goes_on_where_it_stopped(sim, hub, ignores_ranges):
    hub.bytes_until_outage = len(FILES["config.json"]) + 5000
    with pytest.raises(CtkError, match="answered 502"):
        sim.submit(model=TINY)
    assert sim.submitted == []
    hub.bytes_until_outage, hub.ignores_ranges = None, ignores_ranges

    assert loaded(sim, sim.submit(model=TINY)) == WANTED
    assert hub.sent["config.json"] == len(FILES["config.json"])
    assert hub.sent["model.safetensors"] == len(FILES["model.safetensors"]) + 5000 * ignores_ranges


def test_wrong_bytes_are_never_installed(sim, hub):
    hub.flips_bits = True
    with pytest.raises(CtkError, match=r"model\.safetensors.* did not arrive whole"):
        sim.submit(model=TINY)
    assert sim.submitted == [] and not list(cache_of(sim).glob("*/refs/*"))

    hub.flips_bits = False
    assert loaded(sim, sim.submit(model=TINY)) == WANTED


def test_what_this_machine_has_is_not_downloaded_again(sim, hub):
    huggingface_hub.hf_hub_download(TINY, "model.safetensors")

    assert loaded(sim, sim.submit(model=TINY)) == WANTED
    assert hub.sent["model.safetensors"] == len(FILES["model.safetensors"])


def test_the_cache_is_in_the_hf_home_of_the_login_shell_if_that_is_usable(sim, hub):
    sim.add_setup(f"export HF_HOME={sim.folder}/mine")
    assert loaded(sim, sim.submit(model=TINY, env={"HF_HOME": "/outputs/hf"})) == WANTED
    assert weights_in(sim.folder / "mine/hub") and not cache_of(sim).exists()

    sim.add_setup("export HF_HOME=/dev/null/of-the-site")
    assert loaded(sim, sim.submit(model=TINY)) == WANTED
    assert weights_in(cache_of(sim))


def test_without_the_hub_a_model_is_as_the_last_run_had_it(sim, hub, capsys):
    sim.submit(model=TINY)
    hub.is_down = True

    assert loaded(sim, sim.submit(model=TINY)) == WANTED
    assert f"gets commit {hub.first[:12]}" in capsys.readouterr().err
    with pytest.raises(CtkError, match="answered 503"):
        sim.submit(model=f"{TINY}@v1")


@pytest.mark.parametrize(
    ("model", "token", "error"),
    [
        ("lab/tinny", None, "has no model 'lab/tinny' that is public"),
        (f"{TINY}@v2", None, "has no branch, tag or commit 'v2'"),
        (TINY, None, "is gated, and this machine has no token"),
        (TINY, "hf_ofSomebodyElse", "is gated, and your token has no access"),
    ],
)
def test_a_model_that_cannot_be_had_is_refused(sim, hub, monkeypatch, model, token, error):
    hub.gated.add(TINY)
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UsageError, match=error):
        sim.spec(model=model)


def test_the_token_of_hf_auth_login_opens_a_gated_model_and_is_kept_nowhere(sim, hub, tmp_path):
    hub.gated.add(TINY)
    (tmp_path / "token").write_text(stand_in_hub.TOKEN)

    assert loaded(sim, sim.submit(model=TINY)) == WANTED
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert [f.name for f in files if stand_in_hub.TOKEN.encode() in f.read_bytes()] == ["token"]


def test_a_name_from_the_hub_cannot_lead_out_of_the_cache(sim, hub):
    hub.publish(TINY, {"../../../x": b"text"}, "main")
    with pytest.raises(CtkError, match="not valid"):
        sim.spec(model=TINY)


def test_gc_frees_only_its_own_models_and_only_when_no_job_could_load_them(sim, hub):
    def freed(**options):
        return [Path(item.path).name for item in ctk.gc("sim", **options) if "/hub/" in item.path]

    run = sim.submit(model=TINY)
    (cache_of(sim) / "models--lab--by-hand").mkdir()
    assert freed(everything=True) == []
    sim.run_job(run)
    assert freed() == []
    assert freed(everything=True) == ["models--lab--tiny"]
    assert [path.name for path in cache_of(sim).iterdir()] == ["models--lab--by-hand"]


def test_a_job_that_lacks_a_model_is_pointed_to_the_option(sim):
    error = "OSError: We couldn't connect to 'https://huggingface.co' to load the files"
    run = sim.finished(work=f'echo "{error}"; exit 1')
    assert "--model ID" in ctk.status(run).next_step


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("https://huggingface.co/lab/tiny/tree/main", "Use --model lab/tiny"),
        ("{model}", "Repeat --model for each"),
        *((text, "is not the name") for text in ("", "./weights", "a/b/c", "a b", "a--b", "@v1")),
        *((text, "after the @") for text in ("lab/tiny@", "lab/tiny@../x", "lab/tiny@a b")),
    ],
)
def test_a_dry_run_checks_the_name(project, text, error):
    with pytest.raises(UsageError, match=re.escape(error)):
        ctk.dry_run("true", model=[text])


@pytest.mark.parametrize(
    ("kept", "left_out", "packages"),
    [
        (
            "config.json model.safetensors tokenizer.model 2_Dense/pytorch_model.bin",
            "pytorch_model.bin tf_model.h5 flax_model.msgpack rust_model.ot onnx/a.onnx 64.tflite",
            ["torch"],
        ),
        ("model.safetensors flax_model.msgpack", "tf_model.h5", ["flax"]),
        ("pytorch_model.bin adapter_model.safetensors training_args.bin", "tf_model.h5", []),
        ("model.safetensors open_clip_pytorch_model.bin", "pytorch_model.bin", []),
        ("config.json onnx/model.onnx", "", []),
        (
            "model-1-of-2.safetensors model.safetensors.index.json original/tokenizer.model",
            "pytorch_model-1-of-2.bin consolidated.safetensors original/consolidated.00.pth",
            [],
        ),
        (
            "model_index.json unet/diffusion_pytorch_model.safetensors",
            "v1-5-pruned.ckpt v1-5-pruned.safetensors unet/diffusion_pytorch_model.bin",
            [],
        ),
    ],
)
def test_the_weights_come_in_the_formats_that_the_image_loads(kept, left_out, packages):
    files = [models.ModelFile(name=name, size=1, blob="") for name in f"{kept} {left_out}".split()]
    model = models.Model(id=TINY, revision="main", commit="", files=files)
    assert [file.name for file in formats.narrow(model, packages).files] == kept.split()
