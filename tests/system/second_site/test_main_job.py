"""The main job at the second site, from a laptop that stands in for a Mac."""

import copy
import json
import re

import pytest
import tomlkit
from support import tiny, wheels
from support.jobs import add_cluster, finish, reports, write_script
from support.layout import CACHE
from support.training import FIT_A_LINE

pytestmark = pytest.mark.second_site

DESCRIBE = """
    cd / && find bin etc opt usr var .singularity.d -xdev ! -name hosts ! -name resolv.conf \\
        ! -name passwd ! -name group ! -name localtime -printf '%p %y %m %l\\n' | sort
    find etc opt usr .singularity.d/env -xdev -type f ! -name hosts ! -name resolv.conf \\
        ! -name passwd ! -name group ! -name localtime -print0 | sort -z | xargs -0 cksum
    env | grep -vE '^(APPTAINER|SINGULARITY)_' | sort
"""


def with_apptainer(user):
    """The same project on a Linux laptop, which builds for itself."""
    other = copy.copy(user)
    other.env = {**user.env, "XDG_CACHE_HOME": str(CACHE), "CTK_AUTO_INSTALL": None}
    other.env["CTK_HOME"], other._hidden_files = None, ()
    return other


def assert_a_local_build_agrees(user, root):
    """Both start with no lock, so each resolves the packages itself."""
    remote = user.json("build", "--output=../remote.sif")
    lock = user.path("ctk.lock")
    remote_lock = json.loads(lock.read_text())
    lock.unlink()
    other = with_apptainer(user)
    add_cluster(other, "--root", root, "--account=lab", host="second")

    local = other.json("build")

    assert local["path"].startswith(str(CACHE))
    assert json.loads(lock.read_text()) == remote_lock
    of_file = dict.fromkeys(("path", "digest", "size"))
    assert local | of_file == remote | of_file
    here, there = (tiny.inside(other, each, "sh", "-c", DESCRIBE) for each in (local, remote))
    assert "/site-packages/" in here and "PATH=" in here
    differences = sorted(set(here.splitlines()) ^ set(there.splitlines()))
    if differences:
        pytest.fail("only one of the images has:\n" + "\n".join(differences[:50]))


def test_two_commands_train_on_two_nodes_and_the_next_build_is_small(
    second_user, second_root, cluster
):
    user = second_user
    user.write("requirements.txt", "torch\n")
    write_script(user, FIT_A_LINE, "train.py")

    user.ctk(
        "cluster",
        "add",
        "lab",
        "--host=second",
        "--account=lab",
        "--default",
        "--root",
        second_root,
    )
    run = finish(user, "--gpus", "8", "train.py")

    nodes, slopes = zip(*reports(user, run), strict=True)  # which fetches them
    assert nodes == ("n009",) * 4 + ("n010",) * 4
    assert slopes == pytest.approx([3] * 8, abs=0.01)
    assert "Installing Apptainer" in run["log"] and "only with a GPU" in run["log"]

    user.write("ctk.toml", '[image]\nextends = "pytorch"\npip = ["humanize"]\nenv = { A = "b" }')
    said = user.ctk("build", env={"CTK_VERBOSE": "1"}).stderr
    assert set(re.findall(r"(?m)^Installing (.*) \.\.\.$", said)) <= {"humanize"}
    on_login_node, in_job = said.split("in a job on lab")
    assert (on_login_node.count(" pip install "), in_job.count(" pip install ")) == (0, 1)
    assert_a_local_build_agrees(user, second_root)


@pytest.mark.full
def test_files_of_the_laptop_and_source_packages_give_the_same_image(second_user, second_root):
    user = second_user
    setup = "from setuptools import setup; setup(name='{}', version='1', py_modules=['{}'], {})"
    inside, outside = wheels.wheel("inside", "1.0", scripts=["go"]), wheels.wheel("outside", "2.0")
    linked = wheels.wheel("linked", "3.0")
    source = wheels.sdist("old", "1", {"setup.py": setup.format("old", "old", ""), "old.py": ""})
    for folder, (name, content) in {
        "a b": inside,
        "..": outside,
        "../house": linked,
        ".": source,
    }.items():
        user.write(f"{folder}/{name}", content)
    user.write("needs.txt", "six\n")
    user.write("setup.py", setup.format("own", "own", "install_requires=open('needs.txt').read()"))
    user.write("src/own.py", "")
    lines = [
        f"./a b/{inside[0]}",
        f"../{outside[0]}",
        f"./{source[0]}",
        "-f ../house",
        "linked",
        "-e .",
    ]
    recipe = {"pip": lines, "apt": ["hello"], "conda": ["jq"], "run": ["go >/opt/version"]}
    user.write("ctk.toml", tomlkit.dumps({"image": recipe}))
    add_cluster(user, "--root", second_root, "--account=lab", host="second")

    assert_a_local_build_agrees(user, second_root)

    lock = user.path("ctk.lock").read_text()
    assert str(second_root) not in lock and '"six"' in lock
    for options in (["--locked"], ["--update"], ["--locked", "--compression=gzip"]):
        assert user.json("build", *options)["packages"]["linked"] == "3.0"


@pytest.mark.full
def test_a_build_that_starts_on_the_login_node_is_finished_in_a_job(laptop, cluster):
    user = cluster.ctk_user()
    user.env["CTK_REGISTRY_MIRROR"] = laptop.env["CTK_REGISTRY_MIRROR"]
    del user.env["CTK_BASE_SOURCE"]
    user.write("ctk.toml", '[image]\npip = ["six"]')
    add_cluster(user, "--root", cluster.scratch / "ctk", host=None)

    log = finish(user, "--gpus=1", "--account=mine", "--", "python", "-c", "import six")["log"]

    assert "in a job" in log and '"six"' in user.path("ctk.lock").read_text()
    jobs = cluster.slurm("squeue", "--noheader", "--states=all", "--format=%a %Z").splitlines()
    assert [job.split()[0] for job in jobs if f"{cluster.scratch}/ctk/builds" in job] == ["mine"]
    assert user.json("build")["digest"] == user.json("images")[0]["digest"]
