import pytest
from support import tiny
from support.layout import SOFTWARE


@pytest.fixture
def user(laptop):
    """A laptop with Apptainer, an empty store, and a home of its own for the engines' files."""
    laptop.env["HOME"] = str(laptop.write(laptop.folder / "home/.profile", "").parent)
    return tiny.use_apptainer(laptop)


@pytest.fixture
def with_docker(user, docker):
    user.env["CTK_ENGINE"] = "docker"
    return user


@pytest.fixture
def with_buildah(user):
    """No Buildah is installed, so ctk fetches one. The shared cache keeps it for the next test."""
    user.env["CTK_ENGINE"] = "buildah"
    del user.env["CTK_HOME"]
    return user


@pytest.fixture
def with_podman(user):
    prefix = SOFTWARE / "podman"
    user.env |= {"CTK_ENGINE": "podman", "PATH": f"{user.env['PATH']}:{prefix}/bin"}
    # What a distribution's package would have put in /etc.
    policy = (prefix / "etc/containers/policy.json").read_text()
    user.write(f"{user.env['HOME']}/.config/containers/policy.json", policy)
    networks = f'[network]\nnetwork_config_dir = "{user.folder}/networks"\n'
    user.write(user.folder / "config/containers/containers.conf", networks)
    yield user
    user.run(["podman", "system", "migrate"])  # ends the process that holds its namespace


@pytest.fixture(params=["docker", "buildah", "podman"])
def with_engine(request):
    return request.getfixturevalue(f"with_{request.param}")
