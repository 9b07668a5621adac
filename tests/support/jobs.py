"""Users who are ready to start jobs, and ways to look at those jobs."""

import copy
import json
import platform
import textwrap

import pytest

from support import bed, checks
from support.host import wait_until
from support.layout import CHECKOUT

PYTHON = '[run]\nimage = "python"\n'
# One image serves most tests of PyTorch. The test cluster's GPUs exist only for the scheduler.
PYTORCH = """
[image]
extends = "pytorch"
cuda = "none"
pip = ["scikit-learn"]
"""
LIBRARIES = PYTORCH.replace("pip = [", 'pip = ["accelerate", "deepspeed", "lightning", "wandb", ')
TWO_NODES = ("--nodes", "2", "--mem", "8G")


def add_cluster(user, *options, host="testcluster", name="tc"):
    return user.json(
        "cluster", "add", name, *(["--host", host] if host else []), "--default", *options
    )


@pytest.fixture
def user(laptop, cluster):
    """The laptop's user, whose default cluster is the test cluster and whose image is `python`.

    ctk's folder there is this test's own, so it lists no other test's runs. The images are shared,
    and so is ctk's own Apptainer at the second site.
    """
    root, images = cluster.scratch / "own", cluster.scratch.parent / "ctk/images"
    cluster.login.sh(f"mkdir -p {root} {images} && ln -s {images} {root}")
    laptop.write("ctk.toml", PYTHON)
    if bed.current_site() == "second":
        runtime = _shared_runtime(laptop, cluster, images.parent)
        cluster.login.sh(f"mkdir {root}/tools && ln -s {runtime} {root}/tools")
    add_cluster(laptop, "--root", root)
    with checks.shared(laptop):
        yield laptop


def _shared_runtime(laptop, cluster, root):
    """A first run installs it, under a folder that outlives the test: it holds its own path."""
    runtime = root / f"tools/apptainer-{platform.machine()}"
    with bed.locked("shared-runtime"):
        if not cluster.login.path(runtime).exists():
            installer = _with_new_settings(laptop, "installer")
            add_cluster(installer, "--root", root, name="shared")
            finish(installer, "--", "true")
    return runtime


def _with_new_settings(user, name):
    other = copy.copy(user)
    other.env = user.env | {
        "XDG_CONFIG_HOME": str(user.folder / name / "config"),
        "XDG_STATE_HOME": str(user.folder / name / "state"),
    }
    other.env.pop("CTK_HOME", None)
    return other


@pytest.fixture
def newcomer(laptop, cluster):
    """Like `user`, but with a folder on the cluster that no other test has sent anything to."""
    add_cluster(laptop, "--root", cluster.scratch / "ctk")
    laptop.write("ctk.toml", PYTHON)
    return laptop


@pytest.fixture
def local_user(laptop):
    laptop.write("ctk.toml", PYTHON)
    return laptop


@pytest.fixture
def login_user(laptop, cluster):
    """Somebody on the login node, who has a SIF file because there is no internet there."""
    user = cluster.ctk_user()
    image = laptop.json("build", "python")
    user.write("python.sif", laptop.path(image["path"]).read_bytes())
    user.write("ctk.toml", '[run]\nimage = "python.sif"\n')
    add_cluster(user, "--root", cluster.scratch / "ctk", host=None)
    return user


@pytest.fixture
def second_user(laptop, cluster):
    """Stands in for a Mac: no Apptainer, no Docker, nothing cached, and no cluster added yet.

    `ssh second` takes this user to the second site, as `colleague`.
    """
    laptop.env |= {"CTK_AUTO_INSTALL": "0", "CTK_HOME": str(laptop.folder / "ctk-home")}
    laptop.hide_program("docker")
    return laptop


@pytest.fixture
def second_root(cluster):
    """An empty folder of `colleague`, for `ctk cluster add --root`."""
    return cluster.fresh_folder("colleague")


def as_on_another_laptop(user, cluster_name="tc"):
    """The same user and project, with new settings and no records."""
    (profile,) = user.json("cluster", "list")
    other = _with_new_settings(user, "other")
    add_cluster(other, "--root", profile["root"], name=cluster_name)
    return other


def write_script(user, text, name="job.py"):
    return user.write(name, textwrap.dedent(text).lstrip("\n"))


def copy_example(user, name):
    for path in (CHECKOUT / "examples" / name).glob("*.py"):
        user.write(path.name, path.read_text())


def finish(user, *args, state="completed", **options):
    """`ctk run` to the end. The result is the run's JSON, with its output as `log`."""
    result = user.ctk("run", "--json", "--follow", *args, check=False, **options)
    assert result.stdout, user.describe(result)
    run = json.loads(result.stdout) | {"log": result.stderr, "status": result.returncode}
    assert run["state"] == state, user.describe(result)
    return run


def wait(user, run, state="completed"):
    ended = user.json("wait", run["id"], check=False)
    assert ended["state"] == state, (ended, log_of(user, run))
    return ended


def log_of(user, run, *options):
    return user.ctk("logs", run["id"], *options).stdout


def wait_for_output(cluster, run, text, *, count=1):
    log = cluster.login.path(run["folder"]) / "log.txt"
    wait_until(lambda: log.exists() and log.read_text().count(text) >= count, timeout=300)


def fetched(user, run):
    return user.path(user.json("fetch", run["id"])["path"])


def reports(user, run, pattern="*.json"):
    """The JSON files that the run wrote to /outputs, in the order of their names."""
    files = sorted((fetched(user, run) / "outputs").glob(pattern))
    return [json.loads(path.read_text()) for path in files]
