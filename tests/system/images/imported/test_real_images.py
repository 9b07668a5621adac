"""The files in containers/, and a conda image, on a Debian base from the tests' own registry."""

import pytest
from support import CHECKOUT
from support.bases import push_trusting_base
from support.tiny import inside

pytestmark = pytest.mark.full


@pytest.fixture
def trusting_base(with_docker, registry):
    return push_trusting_base(with_docker, f"{registry.host}/trusting/debian:bookworm-slim")


@pytest.mark.parametrize("starter", ["Dockerfile", "image.def"])
def test_a_starter_builds_and_runs_a_script(with_docker, trusting_base, starter):
    user = with_docker
    for name in (starter, "requirements.txt"):
        user.write(name, (CHECKOUT / "containers" / name).read_text())
    user.write("ctk.toml", f'[image]\nsource = "{starter}"\nbuild_args.BASE = "{trusting_base}"\n')
    user.write("train.py", "import numpy\nprint('sum', numpy.arange(4).sum())\n")

    result = user.ctk("run", "train.py")

    assert "sum 6" in result.stdout
    assert "warning" not in result.stderr
    assert "numpy" in user.json("build")["packages"]


def test_the_builder_image_makes_a_sif(with_docker, trusting_base):
    user, tag = with_docker, f"ctk-builder:{with_docker.folder.name}"
    dockerfile = CHECKOUT / "containers/builder/Dockerfile"
    options = ["--network=host", f"--build-arg=BASE={trusting_base}", f"--tag={tag}"]
    user.run(["docker", "build", *options, "--file", dockerfile, CHECKOUT])
    try:
        container = ["docker", "run", "--rm", "--network=host", f"--volume={user.project}:/project"]
        source = f"docker://{trusting_base}"
        user.run([*container, tag, "build", source, "--compression=gzip", "--output=image.sif"])
    finally:
        user.run(["docker", "rmi", tag])
    assert inside(user, "image.sif", "cat", "/etc/debian_version").startswith("12")


def test_a_real_conda_environment_is_activated_by_its_entrypoint(with_docker, trusting_base):
    user, installer = with_docker, CHECKOUT / "ci/testbed/conda_install.py"
    user.run(["python", installer, user.project / "tools", user.folder / "downloads", "micromamba"])
    dockerfile = f"""
        FROM {trusting_base}
        COPY tools /opt/tools
        ENV MAMBA_ROOT_PREFIX=/opt/conda
        RUN /opt/tools/bin/micromamba create --yes --name app --channel conda-forge python=3.12
        ENTRYPOINT ["/opt/tools/bin/micromamba", "run", "--name", "app"]
    """
    user.write("Dockerfile", dockerfile)
    user.write("train.py", "import os\nprint('inside', os.environ['CONDA_PREFIX'])\n")

    assert "inside /opt/conda/envs/app" in user.ctk("run", "train.py").stdout
    assert user.json("build")["python"] == "3.12"
