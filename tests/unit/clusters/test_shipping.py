"""Changes of an image, sent by the real scripts to a folder on this machine."""

import os
import random
import threading
from functools import partial
from pathlib import Path

import pytest
from support import wait_until

from ctk.builds.head_start import head_start
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import chunks, draft, stored
from ctk.common.errors import CtkError
from ctk.images import digests
from ctk.images.sif import indexing, splicing

LARGE, SMALL, ADDED = (random.Random(size).randbytes(size) for size in (3_000_000, 90_000, 5000))
OLD = [LARGE, SMALL, splicing.Zeros(500_000), b"tables"]
NEW = [LARGE, ADDED, SMALL, splicing.Zeros(400_000), b"other tables"]
MOVED = [ADDED, *OLD]


def draft_of(pieces):
    digest, size = digests.of_pieces(splicing.content(pieces)), sum(map(len, pieces))
    return draft.Draft(digest, size, indexing.index(pieces), partial(splicing.content, pieces))


class Site:
    """A cluster that has the image OLD."""

    def __init__(self, folder):
        self.cluster, self.folder = Cluster("sim"), folder
        self.base = Path(self.ship(OLD).remote_path)

    def build(self, pieces):
        image, path = draft_of(pieces), self.folder / "built.sif"
        splicing.write(path, pieces)
        stored.write_atomically(chunks.index_path(image.digest), image.index)
        return path, image.digest

    def ship(self, pieces):
        shipment = shipping.ship(self.cluster, *self.build(pieces))
        assert digests.of_file(Path(shipment.remote_path)) == shipment.digest
        return shipment

    def files(self, pattern):
        return list(self.base.parent.glob(pattern))


@pytest.fixture(params=["coreutils 9", "coreutils 8"])
def either_site(request, site, monkeypatch):
    """For the older one, a stand-in for cksum refuses --debug as that does."""
    if request.param == "coreutils 8":
        stand_in = site.folder / "cksum"
        stand_in.write_text("#!/bin/sh\n[ $# = 0 ] && exec /usr/bin/cksum\n")
        stand_in.chmod(0o755)
        monkeypatch.setenv("PATH", f"{site.folder}:{os.environ['PATH']}")
    return site


@pytest.fixture
def site(sim, tmp_path):
    (tmp_path / "site").mkdir()
    return Site(tmp_path / "site")


def damage_unseen(path, offset):
    """Change a byte, but neither the size nor the time."""
    before = path.stat()
    path.chmod(0o600)
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("pieces", [NEW, MOVED], ids=["mostly in place", "moved"])
def test_only_the_changes_are_sent(either_site, pieces):
    assert either_site.ship(pieces).bytes_sent < len(ADDED) + 2000


def test_the_cluster_hashes_the_new_image_only_if_its_base_was_touched(site, monkeypatch):
    for name, text in {
        "openssl": f"touch {site.folder}/hashed; exec sha256sum",
        "cksum": "exec /usr/bin/cksum",  # which takes --debug, as that of coreutils 9 does
    }.items():
        (site.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (site.folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{site.folder}:{os.environ['PATH']}")

    Path(site.ship(NEW).remote_path).unlink()
    assert not (site.folder / "hashed").exists()

    os.utime(site.base, (1, 1))
    assert site.ship(NEW).bytes_sent < len(ADDED) + 2000
    assert (site.folder / "hashed").exists()


def test_a_base_that_was_damaged_unseen_does_not_spoil_the_new_image(either_site):
    damage_unseen(either_site.base, 2_000_000)
    assert either_site.ship(NEW).bytes_sent > len(LARGE)


def test_a_base_that_was_cut_short_does_not_spoil_the_new_image(either_site):
    either_site.base.chmod(0o600)
    os.truncate(either_site.base, 1_000_000)
    assert either_site.ship(NEW).bytes_sent > len(LARGE)


def test_a_file_that_was_damaged_here_is_not_installed(either_site):
    path, digest = either_site.build(NEW)
    damage_unseen(path, len(LARGE) + 1)

    with pytest.raises(CtkError, match="with another digest"):
        shipping.ship(either_site.cluster, path, digest)
    assert either_site.files("*.sif") == [either_site.base]


def test_an_index_from_before_it_held_a_crc_still_serves(site):
    stored.write_atomically(chunks.index_path(site.base.stem), chunks.index(site.base))
    path, digest = site.build(NEW)
    chunks.index_path(digest).unlink()

    shipment = shipping.ship(site.cluster, path, digest)

    assert shipment.bytes_sent < len(LARGE) / 3
    assert digests.of_file(Path(shipment.remote_path)) == digest


def test_the_cluster_assembles_a_draft_at_once_but_installs_it_only_after_the_checks(site):
    image = draft_of(NEW)
    there = site.cluster.image_path(image.digest)

    with head_start(site.cluster):
        draft.listener()(image)
        wait_until(lambda: site.files("*.whole"), interval=0.01)
        assert not Path(there).exists()

    assert digests.of_file(Path(there)) == image.digest
    assert site.cluster.was_uploaded(there) and not site.files("*.part*")


def test_a_draft_that_fails_the_checks_leaves_nothing_on_the_cluster(site):
    before, threads = set(site.files("*")), threading.active_count()

    with pytest.raises(CtkError), head_start(site.cluster):
        draft.listener()(draft_of(NEW))
        wait_until(lambda: site.files("*.whole"), interval=0.01)
        raise CtkError("a test has failed.")

    wait_until(lambda: threading.active_count() <= threads, interval=0.01)
    assert set(site.files("*")) == before


def test_a_draft_with_no_base_is_left_to_the_usual_upload(site):
    with head_start(site.cluster):
        draft.listener()(draft_of([ADDED]))
    assert site.files("*.sif") == [site.base]
