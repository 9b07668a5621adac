"""Results come home whole, whatever breaks on the way."""

import json
import os
import signal

import pytest
from support import faults, wait_until
from support.jobs import finish, wait_for_output, write_script


@pytest.mark.exclusive
@pytest.mark.parametrize(
    "interruptions",
    [("SIGKILL", "cut", "full disk"), pytest.param(("SIGINT",), marks=pytest.mark.full)],
)
def test_an_interrupted_fetch_is_finished_by_the_next(user, cluster, link, interruptions):
    size = 8_000_000
    write_script(user, f"import os; open('/outputs/model', 'wb').write(os.urandom({size}))")
    run = finish(user, "job.py")
    model = cluster.login.path(run["folder"]) / "outputs/model"

    for fault in interruptions:
        here = user.path(fault)

        def received(here=here):
            return max((path.stat().st_size for path in here.glob(".ctk-*/*")), default=0)

        with faults.small_disk(user, fault, megabytes=4 if fault == "full disk" else 20) as disk:
            with link.limited(mbit=40):
                fetching = user.start("fetch", "-o", fault)
                if fault != "full disk":
                    wait_until(lambda: received() > 1_000_000, interval=0.02)
                if fault == "cut":
                    with link.cut():
                        assert "connection to tc was lost" in fetching.communicate()[1]
                elif fault == "full disk":
                    assert "No space left" in fetching.communicate()[1]
                else:
                    os.killpg(fetching.pid, getattr(signal, fault))
                assert fetching.wait() != 0
            disk.resize(megabytes=20)
            missing = size - received()

            assert user.json("fetch", "-o", fault)["bytes_received"] < missing + 10_000 < size
            names = {path.name for path in here.rglob("*")}
            assert names == {"ctk-run.json", "log.txt", "model", "outputs"}
            assert (here / "outputs/model").read_bytes() == model.read_bytes()


def test_what_cannot_be_read_is_named(user):
    names = ["outputs/closed", "outputs/file", "outputs/unlisted"]
    make = "mkdir closed unlisted; touch closed/a unlisted/a file good"
    run = finish(
        user, "sh", "-c", f"cd /outputs; {make}; chmod 644 closed; chmod 300 unlisted file"
    )

    fetched = user.ctk("fetch", "--json", run["id"])

    assert all(f"{name}: it cannot be read on tc" in fetched.stderr for name in names)
    assert sorted(json.loads(fetched.stdout)["skipped"]) == names
    assert sorted(json.loads(fetched.stdout)["files"]) == ["log.txt", "outputs/good"]


@pytest.mark.full
def test_a_checkpoint_that_is_being_rewritten_never_replaces_a_good_copy(user, cluster):
    write_script(
        user,
        """
        import itertools, os, time
        for step in itertools.count(1):
            with open("/outputs/model", "wb") as file:
                for piece in range(60):
                    file.write(bytes([step % 255 + 1]) * 1_000_000)
                    time.sleep(1 if piece == 30 and step % 3 == 0 else 0.002)
            print("saved", step)
            while not os.path.exists("/outputs/go"): time.sleep(0.1)
        """,
    )
    run = user.json("run", "job.py")
    wait_for_output(cluster, run, "saved 1")
    user.ctk("fetch", "-o", "home")
    cluster.login.write(f"{run['folder']}/outputs/go", "")
    wait_for_output(cluster, run, "saved 2")

    for _ in range(6):
        assert user.json("fetch", "-o", "home")["skipped"] == ["outputs/model"]
        assert user.path("home/outputs/model").read_bytes() == bytes([2]) * 60_000_000
