"""A laptop that has no Apptainer, and may not fetch one, stands in for a Mac."""

import json
import re
import signal
from pathlib import Path

import pytest
import tomlkit
from support import tiny, tiny_torch, torch_index, wait_until
from support.bases import push_trusting_base
from support.marks import only_in_full
from support.network import offered_to_login
from support.wheels import sdist, wheel

from ctk.images.sif import header

PYTHON = """\
%post
    cd /opt && mkdir -p bin lib/python3.12/site-packages && touch bin/python3 bin/python3.12
    cd lib/python3.12/site-packages && mkdir -p torch/lib torch-2.9.0.dist-info
    echo "cuda = '12.6'" >torch/version.py
    printf 'x\\0sm_70 sm_80 compute_90\\0' >torch/lib/libtorch_python.so
    chmod 700 torch && chown -R 7 torch
%environment
    export PATH=/opt/bin:$PATH
"""


@pytest.fixture
def user(laptop, cluster):
    laptop.env |= {"CTK_HOME": str(laptop.folder / "ctk"), "CTK_AUTO_INSTALL": "0"}
    tools = cluster.scratch.parent / "ctk/tools"  # so that only one test installs the builder
    cluster.login.sh(f"mkdir -p {tools} && ln -s {tools} {cluster.scratch}")
    laptop.ctk(
        "cluster", "add", "test", "--host=testcluster", "--root", cluster.scratch, "--default"
    )
    return laptop


def set_in_profile(user, **keys):
    profile = user.folder / "ctk/config/clusters/test.toml"
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    user.write(profile, lines + profile.read_text())


def run(user, image, *command):
    return user.ctk("run", "--follow", "--image", image, "--", *command)


def build_jobs(cluster):
    lines = cluster.slurm("squeue", "--noheader", "--states=all", "--format=%i %Z").splitlines()
    return [line.split()[0] for line in lines if f"{cluster.scratch}/builds/" in line]


def test_run_builds_in_a_job_once_and_again_after_a_purge(user, cluster):
    outside = user.write(user.folder / "outside/word", "from the laptop")
    tiny.write_definition(
        user, f"    {outside} /opt/{{{{ NAME }}}}\n%arguments\nNAME=word\n{PYTHON}"
    )

    assert "from the laptop" in run(user, "image.def", "cat", "/opt/word").stdout
    again = run(user, "image.def", "true")
    assert "Building" not in again.stderr and "the image" not in again.stderr
    assert len(build_jobs(cluster)) == 1
    assert "from the laptop" in run(user, "image", "cat", "/opt/word").stdout  # by its name
    assert not list(cluster.login.path(cluster.scratch / "builds").iterdir())

    # What the cluster reported is what this machine would have found.
    image = user.json("build", "image.def")
    user.ctk("build", "image.def", "--output=fetched.sif")
    with_apptainer = {"PATH": f"{user.env['PATH']}:{tiny.APPTAINER.parent}"}
    inspected = user.json("inspect", "fetched.sif", env=with_apptainer)
    inspected = {key: inspected[key] for key in image}  # without its labels, help and runscript
    assert {**inspected, "name": "", "path": ""} == {**image, "name": "", "path": ""}
    assert image["gpu_architectures"] == ["sm_70", "sm_80", "compute_90"]
    assert (image["packages"], image["cuda"]) == ({"torch": "2.9.0"}, "12.6")
    assert image["glibc"]
    offset = header.read(user.path("fetched.sif")).offset
    packed = user.run([tiny.APPTAINER.with_name("unsquashfs"), "-s", "-o", offset, "fetched.sif"])
    assert "Compression zstd" in packed.stdout  # gzip is far slower

    cluster.login.path(image["path"]).unlink()
    assert "from the laptop" in run(user, "image.def", "cat", "/opt/word").stdout
    assert len(build_jobs(cluster)) == 2


@pytest.mark.full
def test_on_another_cpu_a_dockerfile_is_built_here_and_converted_there(user, docker):
    user.write("activate.sh", '#!/bin/sh\nexport ACTIVE=yes\nexec "$@"\n', mode=0o755)
    steps = 'WORKDIR /opt\nCOPY activate.sh .\nRUN touch /tmp/lost\nENTRYPOINT ["./activate.sh"]'
    tiny.write_dockerfile(user, steps)
    user.env["PATH"] += f":{tiny.APPTAINER.parent}"
    as_another_cpu = ["setarch", "linux32", "ctk"]  # which changes what uname says
    command = ["run", "--follow", "--image=Dockerfile", "--", "sh", "-c", "echo active=$ACTIVE"]
    result = user.run([*as_another_cpu, *command])
    assert "active=yes" in result.stdout and "in a job on test" in result.stderr
    assert "temporary folder (/tmp/lost)" in result.stderr


def test_a_sif_is_shipped_unchanged(user, cluster):
    tiny.write_definition(user, '%runscript\nexport ACTIVE=yes\nexec "$@"')
    env = {"PATH": f"{user.env['PATH']}:{tiny.APPTAINER.parent}"}
    user.run(["apptainer", "build", "theirs.sif", "image.def"], env=env)
    image = user.json("build", "theirs.sif")
    assert cluster.login.path(image["path"]).read_bytes() == user.path("theirs.sif").read_bytes()
    assert "active=yes" in run(user, "theirs.sif", "sh", "-c", "echo active=$ACTIVE").stdout


@pytest.mark.full
def test_a_build_ignores_the_partition_that_the_user_keeps_for_jobs(user, cluster):
    set_in_profile(user, setup="export SBATCH_PARTITION=no-such-partition")
    tiny.write_definition(user, "")
    assert cluster.login.path(user.json("build", "image.def")["path"]).is_file()
    assert len(build_jobs(cluster)) == 1


def test_an_interrupted_wait_picks_up_the_same_job(user, cluster):
    gate = cluster.scratch / "go"
    tiny.write_definition(user, f"%pre\nuntil [ -e {gate} ]; do sleep 0.2; done")
    waiting = user.start("build", "image.def")
    wait_until(lambda: build_jobs(cluster))
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(60) == 130

    resumed = user.start("build", "image.def")
    assert any("in a job" in line for line in resumed.stderr)
    cluster.login.write(gate, "")
    assert cluster.login.path(resumed.communicate()[0].strip()).is_file()
    assert len(build_jobs(cluster)) == 1


@pytest.mark.parametrize("version", ["usual", *only_in_full("1.1.3")])
def test_on_the_login_node_a_failure_is_shown_and_leaves_nothing(user, cluster, version):
    scratch = cluster.login.write(cluster.scratch / "local/.keep", "").parent
    set_in_profile(
        user, build_on_login=True, module=f"apptainer/{version}", node_scratch=str(scratch)
    )
    steps = "%post\nmkdir /tmp/x /opt/x; touch /tmp/x/a /opt/x/a; chown -R 7 /tmp/x /opt/x\n"
    tiny.write_definition(user, steps + "echo it broke $((6 * 7)); false")

    failed = user.ctk("build", "--remote", "image.def", check=False)

    assert failed.returncode == 1 and "it broke 42" in failed.stderr
    assert [path.name for path in cluster.login.path(scratch).iterdir()] == [".keep"]
    tiny.write_definition(user, steps)
    assert Path(user.json("build", "--remote", "image.def")["path"]).is_relative_to(cluster.scratch)
    assert not build_jobs(cluster)


def test_a_build_that_would_find_no_internet_is_refused_before_the_queue(user, cluster):
    set_in_profile(user, internet=False)
    user.write("image.def", "Bootstrap: docker\nFrom: registry.test/absent\n")
    failed = user.ctk("build", "image.def", check=False)
    assert failed.returncode == 1 and "have no internet" in failed.stderr
    assert not build_jobs(cluster)


@pytest.fixture
def colleague(user, cluster):
    """Builds on the login node, from an account that has no subordinate ids."""
    account = cluster.login_as("colleague")
    assert "colleague" not in account.path("/etc/subuid").read_text()
    root = account.sh("mktemp -d -p $SCRATCH").stdout.strip()
    account.sh(f"mkdir -p $SCRATCH/tools && ln -s $SCRATCH/tools {root}")
    user.ctk("cluster", "add", "test", "--user=colleague", "--root", root)
    set_in_profile(user, build_on_login=True)
    yield account
    account.run(["rm", "-rf", root])


def test_a_fakeroot_that_cannot_run_in_the_image_is_left_out(user, colleague):
    # The tiny base lacks the programs that the host's fakeroot, a shell script, calls.
    tiny.write_definition(user, "%post\ntouch /opt/a")
    built = user.ctk("build", "image.def", env={"CTK_VERBOSE": "1"})
    assert "Trying without it" in built.stderr


@pytest.fixture
def behind_a_proxy(user, colleague, docker, registry, proxy):
    push_trusting_base(user, f"{registry.host}/remote/library/debian:bookworm-slim")
    user.env["CTK_REGISTRY_MIRROR"] = f"{registry.host}/remote"
    exports = " ".join(f"{name}={value}" for name, value in proxy.items())
    # With no fakeroot either. The package and the step both give a file to another user.
    exports += " no_proxy=registry.test,pytorch.test APPTAINER_IGNORE_FAKEROOT_COMMAND=1"
    set_in_profile(user, setup=f"export {exports}")


@pytest.mark.full
def test_a_job_with_no_network_compiles_what_needs_torch(user, behind_a_proxy, registry):
    offered = [tiny_torch.torch("99+cpu"), wheel("ctk-a", "1")]
    for name, content in [*offered, sdist("ctk-fused", "1", {"setup.py": tiny_torch.SETUP})]:
        user.write(f"wheels/{name}", content)
    user.write("../lab/setup.py", "import setuptools\nsetuptools.setup(name='lab', version='2')")
    user.write("../lab/lab.py", "from importlib.metadata import version\nprint(version('lab'))")
    user.write("requirements.txt", "-f wheels\ntorch==99+cpu\nctk-fused\n-e ../lab")
    user.write("train.py", "import ctk_fused, lab")
    user.env["CTK_TORCH_INDEX"] = "none"
    profile = user.path(user.folder / "ctk/config/clusters/test.toml")
    profile.write_text(profile.read_text().replace("build_on_login = true", ""))

    with registry.reachable_from_login():
        job = user.ctk("run", "--follow", "train.py", timeout=900)

    assert re.search(r"(?m)^99\+cpu None \w+ (n009|n010)\n2$", job.stdout)


@pytest.mark.parametrize("pins", only_in_full("uv.lock", "ctk.lock", None))
def test_a_recipe_is_built_on_a_login_node_that_has_a_proxy(user, behind_a_proxy, registry, pins):
    """Tiny wheels stand in for PyTorch's, and each refuses to load beside another build."""
    recipe = {"apt": ["libutempter0"], "run": ["chown 7:7 /opt"]}
    report = "print(triton.BUILD, shutil.which('fakeroot'))"
    user.write("train.py", "import shutil, torchcodec, torchvision, triton\n" + report)

    with (
        torch_index.serving(user.folder / "index") as index,
        offered_to_login(index.port),
        registry.reachable_from_login(),
    ):
        tiny_torch.fill(index)
        user.env |= {"CTK_TORCH_INDEX": index.url, "UV_DEFAULT_INDEX": index.pypi_url}
        recipe["pip"] = [f"--index-url {index.pypi_url}"]
        if pins == "uv.lock":
            tiny_torch.lock_by_uvs_guide(user, index, "markers", explicit=False)
            recipe["requirements"] = "uv.lock"
        else:
            recipe["pip"] += ["torch", "torchvision", "torchcodec"]
        user.write("ctk.toml", tomlkit.dumps({"image": recipe}))
        if pins == "ctk.lock":
            user.ctk("build", env={"PATH": f"{user.env['PATH']}:{tiny.APPTAINER.parent}"})
        del user.env["UV_DEFAULT_INDEX"]  # which lacks the builder's libraries
        job = user.ctk("run", "--follow", "train.py")

    assert "on the login node" in job.stderr and "cu126 None" in job.stdout
    # A job with a GPU would now have told ctk the driver, which allows a newer CUDA.
    set_in_profile(user, driver="580.65.06")
    assert user.json("build")["packages"]["torchvision"] == "0.29.1+cu126"
