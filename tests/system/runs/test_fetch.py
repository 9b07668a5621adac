"""Results come home whole, whatever breaks on the way."""

import os
import signal

import pytest
from support import faults, wait_until
from support.jobs import finish, write_script


@pytest.mark.exclusive
def test_an_interrupted_fetch_is_finished_by_the_next(user, cluster, link):
    write_script(
        user, "import os\nfor n in 'abc': open(f'/outputs/{n}', 'wb').write(os.urandom(3_000_000))"
    )
    run = finish(user, "job.py")
    there = cluster.login.path(run["folder"]) / "outputs"

    for fault in ("SIGINT", "SIGKILL", "cut", "full disk"):
        here = user.path(f"{fault}/outputs")
        with faults.small_disk(user, fault, megabytes=4 if fault == "full disk" else 20) as disk:
            with link.limited(mbit=40):
                fetching = user.start("fetch", "-o", fault)
                if fault != "full disk":
                    wait_until(lambda here=here: list(here.glob("[abc]")), interval=0.02)
                if fault == "cut":
                    with link.cut():
                        assert "connection to tc was lost" in fetching.communicate()[1]
                elif fault == "full disk":
                    assert "No space left" in fetching.communicate()[1]
                else:
                    os.killpg(fetching.pid, getattr(signal, fault))
                assert fetching.wait() != 0
            disk.resize(megabytes=20)

            assert 0 < user.json("fetch", "-o", fault)["bytes_received"] < 7_000_000
            assert sorted(path.name for path in here.iterdir()) == ["a", "b", "c"]
            assert all(
                path.read_bytes() == (there / path.name).read_bytes() for path in here.iterdir()
            )
