"""What a build on the cluster asks of Slurm, and what it takes along."""

import io
import os
import tarfile
import time
from pathlib import Path

import pytest
from support import wheels

from ctk.builds import allocations, recipe_bundle
from ctk.builds.order import BuildFolder, Order
from ctk.clusters import profile
from ctk.clusters.cluster import Cluster
from ctk.common import paths, stored
from ctk.common.project import Project
from ctk.common.target import Target
from ctk.images import garbage, sources
from ctk.images.recipes.indexes import Indexes
from ctk.images.recipes.plan import BuildPlan
from ctk.images.request import Request
from ctk.jobs.options import RunOptions


def requests_at(site, **run):
    profile.save("there", {"site": site})
    return allocations.candidates("build", Cluster("there"), RunOptions(**run))


def test_the_job_has_the_runs_account_and_asks_for_a_gpu_only_as_a_last_resort(project):
    *without, last = requests_at("narval", account="def-b", qos="fast", gpus="8")

    assert [each.get("--qos") for each in without] == ["fast", None]
    assert {each["--account"] for each in (*without, last)} == {"def-b"}
    assert not any("--gpus-per-node" in each for each in without)
    assert (last["--gpus-per-node"], last["--nodes"], last["--time"]) == ("a100:1", "1", "02:00:00")


def test_sites_rules_shape_the_job(project):
    (trillium,) = requests_at("trillium")
    assert trillium["--gpus-per-node"] == "h100:1" and "--mem" not in trillium
    assert requests_at("tamia", account="aip-x")[-1]["--gpus-per-node"] == "h100:4"
    assert requests_at("csd3", account="X-GPU")[-1]["--partition"] == "ampere"
    assert requests_at("octopus", account="x")[0]["--partition"] == "container-build"


@pytest.fixture
def sent(project, tmp_path, monkeypatch):
    """Gives this machine's plan, and the order as the cluster reads it."""

    def send(recipe):
        Path("ctk.toml").write_text(f"[image]\n{recipe}")
        source = sources.classify(Request(None, Project.find(), Target("there", has_gpus=False)))
        plan, folder = BuildPlan.make(source.recipe, source.request), BuildFolder(tmp_path / "a b")
        archive = io.BytesIO()
        recipe_bundle.make(plan, "name", folder, tmp_path).write(archive, lambda count: None)
        with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar:
            tar.extractall(
                folder.path, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {})
            )
        return plan, stored.load(Order, folder.path / folder.ORDER), folder

    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return send


def test_a_plan_means_the_same_there_and_takes_only_the_files_that_it_reads(sent):
    for folder, (name, content) in {
        ".": wheels.wheel("a", "1"),
        "..": wheels.wheel("b", "1"),
    }.items():
        Path(folder, name).write_bytes(content)
    Path("pyproject.toml").write_text('[project]\nname = "own"\nversion = "1"\ndependencies = []')
    Path("src").mkdir()
    Path("src/own.py").touch()
    Path(".env").write_text("TOKEN=secret")
    Path("weights.bin").write_bytes(bytes(2_000_000))

    plan, order, folder = sent(
        'pip = ["./a-1-py3-none-any.whl", "../b-1-py3-none-any.whl", "-e ."]'
    )

    assert order.plan.key() == plan.key()
    files = {path.name for path in (folder.path / folder.FILES).rglob("*") if path.is_file()}
    code = {"pyproject.toml", "own.py", "train.py", "ctk.toml"}  # the package's build may read it
    assert files == {"a-1-py3-none-any.whl", "b-1-py3-none-any.whl", *code}
    assert all(folder.path.as_uri() in line for line in order.plan.requirements.pip[:2])


def test_the_laptop_names_the_packages_and_the_cluster_the_way_to_them(sent, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://lab.test/simple")
    monkeypatch.setenv("https_proxy", "http://home.test")
    _, order, _ = sent('pip = ["six"]')

    site = tmp_path / "pip.conf"
    site.write_text(
        f"[global]\nindex-url = https://site.test/simple\nfind-links = {tmp_path}\n"
        f"constraint = {site}\nno-index = true\n"
    )
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    for name, value in {"PIP_CONFIG_FILE": str(site), "https_proxy": "http://site.test"}.items():
        monkeypatch.setenv(name, value)
    for name, value in order.environ.items():
        monkeypatch.setenv(name, value)
    there = Indexes.of_user(tmp_path)

    assert (there.options, there.constraints) == ([], [])
    assert there.variables["UV_EXTRA_INDEX_URL"] == "https://lab.test/simple"
    assert there.variables["UV_INDEX_URL"] == "https://site.test/simple"
    assert there.variables["https_proxy"] == "http://site.test"


def test_what_a_purge_could_have_damaged_is_not_used_again(project):
    days = {"layers/old": 29, "layers/used/files": 8, "layers/used": 20, "downloads/old": 8}
    days |= {"layers/new/files": 6, "downloads/new": 6}
    for name in days:
        (paths.cache_dir() / name).mkdir(parents=True, exist_ok=True)
    for name, age in days.items():
        os.utime(paths.cache_dir() / name, (time.time() - age * 86400,) * 2)

    garbage.discard_old_caches()

    kept = {name for name in days if (paths.cache_dir() / name).exists()}
    assert kept == {"layers/used", "layers/new/files", "downloads/new"}


def test_a_sites_wheels_and_the_users_publishing_token_stay_out(sent, tmp_path, monkeypatch):
    (house := tmp_path / "house").mkdir()
    (house / "a.whl").touch()
    monkeypatch.setenv("PIP_CONSTRAINT", "/cvmfs/soft.test/constraints.txt")
    monkeypatch.setenv("UV_PUBLISH_TOKEN", "secret")
    monkeypatch.setenv("UV_FIND_LINKS", str(house))

    _, order, _ = sent('pip = ["six"]')

    assert "secret" not in order.model_dump_json() and "cvmfs" not in order.model_dump_json()
    assert order.environ["UV_FIND_LINKS"] != str(house)
    assert Path(order.environ["UV_FIND_LINKS"], "a.whl").exists()
