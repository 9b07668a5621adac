"""Starting, sharing and stopping the test bed, among any number of pytest processes."""

import fcntl
import subprocess
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from support.layout import CHECKOUT, STATE, TEST_DIR

STARTED_ON_DEMAND = STATE / "started-on-demand"
_alone = ContextVar("alone", default=False)


def control(*args, check=True):
    """Run ci/cluster."""
    result = subprocess.run(
        [CHECKOUT / "ci/cluster", *args], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert not check or result.returncode == 0, f"ci/cluster {args}:\n{result.stderr}"
    return result


@contextmanager
def locked(name, mode=fcntl.LOCK_EX):
    TEST_DIR.mkdir(parents=True, exist_ok=True)
    with (TEST_DIR / f"{name}.lock").open("w") as file:
        fcntl.flock(file, mode)
        yield file


@contextmanager
def running():
    """Keep the bed up. If nobody had started it, its last user takes it down."""
    try:
        with locked("users", fcntl.LOCK_SH):
            with locked("start"):
                if control("status", check=False).returncode != 0:
                    control("up")
                    STARTED_ON_DEMAND.touch()
            yield
    finally:
        _stop_if_unused()


def _stop_if_unused():
    try:
        with locked("users", fcntl.LOCK_EX | fcntl.LOCK_NB):
            if STARTED_ON_DEMAND.exists():
                control("down")
    except BlockingIOError:
        pass


@contextmanager
def turn(place, *, exclusive):
    """Use the cluster or the laptop alone, or beside other tests.

    Whoever waits holds the queue, so a stream of sharing tests cannot starve an exclusive one.
    """
    with ExitStack() as held:
        with locked(f"{place}-queue"):
            held.enter_context(locked(place, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH))
        held.callback(_alone.reset, _alone.set(exclusive))
        yield


def current_site():
    """The site that is up, or that `ci/cluster up` would start."""
    try:
        return (STATE / "site").read_text().strip()
    except FileNotFoundError:
        return "first"


@contextmanager
def turn_at_site(site, *, exclusive):
    """Like `turn` on the cluster. Yields a function that starts `site`, for when the bed is up.

    Where the other site is up, the turn is exclusive until then, and keeps the queue.
    """
    wanted_mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    with ExitStack() as held, ExitStack() as queue:
        queue.enter_context(locked("cluster-queue"))
        lock = held.enter_context(locked("cluster", wanted_mode))
        if current_site() == site:
            queue.close()
        else:
            fcntl.flock(lock, fcntl.LOCK_EX)

        def start_site():
            if current_site() != site:
                with locked("start"):  # or `running` would take the reboot for a crash
                    control("site", site)
            fcntl.flock(lock, wanted_mode)
            queue.close()

        held.callback(_alone.reset, _alone.set(exclusive))
        yield start_site


def require_exclusive():
    assert _alone.get(), "this affects every test on the cluster: add @pytest.mark.exclusive"
