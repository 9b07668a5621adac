"""Images on their way to the cluster, and the runtimes that they meet there."""

import hashlib
import os
import signal
from pathlib import Path

import pytest
from support import faults, wait_until
from support.jobs import add_cluster, finish, reports, write_script
from support.marks import only_in_full
from support.training import prepare_digits

WITH_SIX = '[image]\nextends = "python"\npip = ["six"]\n'


def digest_there(cluster, shipment):
    with cluster.login.path(shipment["remote_path"]).open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def files_there(cluster):
    return sorted(
        path.suffix for path in cluster.login.path(cluster.scratch / "ctk/images").iterdir()
    )


@pytest.mark.exclusive
def test_a_rebuild_sends_only_its_changes_even_without_rsync(newcomer, cluster, link):
    with faults.hidden("/usr/bin/rsync", cluster.login):
        old = newcomer.json("ship", "python")
        assert newcomer.json("ship", "python")["bytes_sent"] == 0
        newcomer.write("ctk.toml", WITH_SIX)
        newcomer.ctk("build")
        index_of_old = (
            newcomer.path(newcomer.env["XDG_CACHE_HOME"]) / "ctk/chunks" / old["digest"][7:]
        )
        index_of_old.unlink()  # as on a second laptop
        before = link.bytes_sent
        new = newcomer.json("ship")

    assert new["bytes_sent"] < link.bytes_sent - before < old["bytes_sent"] / 20
    assert [digest_there(cluster, old), digest_there(cluster, new)] == [
        old["digest"],
        new["digest"],
    ]


def test_a_run_sends_a_small_change_while_it_builds(newcomer, cluster):
    old = newcomer.json("ship", "python")
    write_script(newcomer, "print(open('/opt/note').read())")
    note = f"new in {cluster.scratch.name}"  # so that no other test has built this image
    newcomer.write("ctk.toml", f'[image]\nextends = "python"\nfiles."/opt/note" = "{note}"\n')

    log = finish(newcomer, "job.py", env={"CTK_VERBOSE": "1"})["log"]

    assert note in log
    assert log.count(": submit.sh") == 1  # an upload after the build has a check before it
    digest = newcomer.json("show")["image"]["digest"]
    path = Path(old["remote_path"]).with_stem(digest.removeprefix("sha256:"))
    assert digest_there(cluster, {"remote_path": path}) == digest != old["digest"]


@pytest.mark.exclusive
def test_an_upload_resumes_after_each_kind_of_interruption(newcomer, cluster, link):
    size = newcomer.json("build", "python")["size"]
    images = cluster.login.path(cluster.scratch / "ctk/images")

    def received():
        return sum(path.stat().st_size for path in images.glob("*.part"))

    for step, fault in enumerate(["SIGINT", "SIGKILL", "cut"], start=1):
        with link.limited(mbit=200):
            shipping = newcomer.start("ship", "python")
            wait_until(lambda step=step: received() > step * size / 8, interval=0.02)
            if fault == "cut":
                with link.cut():
                    assert "continues where it stopped" in shipping.communicate()[1]
            else:
                os.killpg(shipping.pid, getattr(signal, fault))
            assert shipping.wait() != 0
        assert not list(images.glob("*.sif"))
    shipment = newcomer.json("ship", "python")

    assert 0 < shipment["bytes_sent"] < size * 5 / 8
    assert digest_there(cluster, shipment) == shipment["digest"]
    assert files_there(cluster) == [".chunks", ".keep", ".sif", ".verified"]


def test_a_full_disk_is_noticed_before_the_upload(newcomer, cluster):
    with faults.small_disk(cluster.login, cluster.scratch / "ctk/images", megabytes=20) as disk:
        refusal = newcomer.ctk("ship", "python", check=False)
        assert files_there(cluster) == []
        disk.resize(megabytes=400)
        shipment = newcomer.json("ship", "python")
        assert digest_there(cluster, shipment) == shipment["digest"]
    assert "No space left on device" in refusal.stderr and "ctk gc --cluster tc" in refusal.stderr


def test_a_damaged_or_purged_image_is_sent_again(newcomer, cluster):
    write_script(newcomer, "print('hello')")
    shipment = newcomer.json("ship", "python")
    path = shipment["remote_path"]
    altering = f"printf damage | dd of={path} bs=1 seek=5000000 conv=notrunc"

    for damage in (
        altering,
        f"truncate -s 1M {path}",
        f"rm -f {path} {cluster.scratch}/ctk/code/*",
    ):
        cluster.login.sh(f"chmod +w {path} && {damage}")
        assert "Sending the image" in finish(newcomer, "job.py")["log"]
        assert digest_there(cluster, shipment) == shipment["digest"]

    cluster.login.sh(f"chmod +w {path} && {altering}")
    newcomer.write("ctk.toml", WITH_SIX)
    on_a_damaged_base = newcomer.json("ship")
    assert digest_there(cluster, on_a_damaged_base) == on_a_damaged_base["digest"]


@pytest.mark.parametrize("version", ["1.1.3", *only_in_full("1.3.6")])
def test_an_older_apptainer_gets_an_image_that_it_reads(user, version):
    zstd = user.json("build", "python", "--compression", "zstd", "--cluster", "local")
    added = add_cluster(user, "--setup", f"module load apptainer/{version}")
    write_script(user, "import json, os; json.dump(os.environ['A'], open('/outputs/a.json', 'w'))")
    value = "$(id) `id` 'a', \"b\"\nc\\"

    run = finish(user, "--image", zstd["path"], "--env", f"A={value}", "job.py")

    assert added["runtime"] == f"apptainer {version}"
    assert user.json("show")["image"]["compression"] == "lz4"
    assert reports(user, run) == [value]


@pytest.mark.full
@pytest.mark.parametrize("version", ["1.1.3", "1.3.6"])
def test_torchrun_works_on_two_nodes_with_an_older_apptainer(user, version):
    digits = prepare_digits(user)
    add_cluster(user, "--setup", f"module load apptainer/{version}")

    run = finish(user, "--gpus", "2", "--nodes", "2", "--cpus", "1", *digits, "train.py")

    assert run["metrics"]["accuracy"] > 0.85
