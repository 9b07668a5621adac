"""Markers and the fixtures that most system tests use. docs/contributing.md describes them."""

import compileall
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import hypothesis
import pytest
from support import CHECKOUT, Cluster, Laptop, bed, network, ssh

pytest_plugins = [
    "support.docker",
    "support.jobs",
    "support.mirror",
    "support.offline",
    "support.stand_in_slurm",
    "support.torch_index",
]

START_SITE = pytest.StashKey()

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption(
        "--group",
        choices=["laptop", "shared", "exclusive", "second"],
        help="run only the tests that need no cluster, that share it, that need it alone, "
        "or that are written for the second site",
    )
    parser.addoption(
        "--site",
        choices=["first", "second"],
        default="first",
        help="run the cluster's tests at this site, unless they are marked for the other",
    )


def pytest_configure():
    """Let the tests interrupt their programs, also when the suite runs under `nohup` or `&`.

    A program inherits an ignored signal, but starts with the default for a handled one.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def needs_second_site(item):
    return bool(item.get_closest_marker("second_site")) or "second_user" in item.fixturenames


def site_of(item):
    return "second" if needs_second_site(item) else item.config.getoption("--site")


def group_of(item):
    if needs_second_site(item):
        return "second"
    if item.get_closest_marker("exclusive"):
        return "exclusive"
    return "shared" if "cluster" in item.fixturenames else "laptop"


def is_wanted(item):
    if item.config.getoption("--group") not in (None, group_of(item)):
        return False
    if site_of(item) == "second" and item.get_closest_marker("first_site"):
        return False
    return item.config.getoption("--full") or not item.get_closest_marker("full")


def starts_early(item):
    """Whether the test would leave the other workers idle if it came late.

    One that needs the laptop alone stops them all, and the upgrade test is among the longest.
    """
    needs_laptop_alone = item.get_closest_marker("exclusive") and "cluster" not in item.fixturenames
    return bool(needs_laptop_alone) or item.path.name == "test_upgrade.py"


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = sorted(filter(is_wanted, items), key=starts_early, reverse=True)
    items.sort(key=site_of)  # so that the site changes only once
    if not Path("/dev/nvidiactl").exists():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="this machine has no NVIDIA GPU"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Wait for a turn before any fixture or timeout starts.

    An exclusive test has the cluster to itself or, if it uses no cluster, the laptop.
    """
    exclusive = bool(item.get_closest_marker("exclusive"))
    with ExitStack() as turns:
        if "cluster" in item.fixturenames:
            turns.enter_context(bed.turn("laptop", exclusive=False))
            turn = bed.turn_at_site(site_of(item), exclusive=exclusive)
            item.stash[START_SITE] = turns.enter_context(turn)
        elif "laptop" in item.fixturenames:
            turns.enter_context(bed.turn("laptop", exclusive=exclusive))
        return (yield)


@pytest.fixture(scope="session")
def testbed():
    if os.geteuid() != 0:
        pytest.fail("system tests need root to make their hosts: run ci/test", pytrace=False)
    # The laptop's user cannot write bytecode into the checkout, and would compile at every start.
    compileall.compile_dir(CHECKOUT / "src", quiet=2)
    with bed.running():
        yield


@pytest.fixture
def laptop(debian_mirror, real_torch_index, request):
    laptop = Laptop()
    laptop.env["CTK_REGISTRY_MIRROR"] = debian_mirror.host
    if not request.node.get_closest_marker("gpu"):  # the stand-in's wheels have no GPU code
        laptop.env["CTK_TORCH_INDEX"] = real_torch_index.url
    del laptop.env["CTK_BASE_SOURCE"]
    yield laptop
    laptop.close()


@pytest.fixture
def cluster(laptop, request):
    request.node.stash[START_SITE]()
    cluster = Cluster([laptop.folder / "state", laptop.folder / "ctk-home/state"])
    yield cluster
    cluster.close()


@pytest.fixture
def link(cluster):
    return network.Link(cluster)


@pytest.fixture
def ssh_meter(cluster):
    return ssh.Meter(cluster)


@pytest.fixture
def proxy(cluster, tmp_path):
    """Proxy variables with which the login node, and no other, reaches the package registries."""
    with network.proxy_for_login(tmp_path) as variables:
        yield variables
