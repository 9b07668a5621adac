"""An image's digest, resumed from the saved state of an earlier one."""

import hashlib
import json
import os
import random

import pytest

from ctk.common import paths
from ctk.images.sif import hashing, splicing

pytestmark = [pytest.mark.linux, pytest.mark.usefixtures("project")]
LAYER = random.Random(0).randbytes(600_001)


@pytest.fixture
def layer(tmp_path):
    (tmp_path / "layer").write_bytes(LAYER + b"its tables")
    return splicing.Extent(tmp_path / "layer", len(LAYER))


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def test_pieces_that_an_earlier_image_began_with_are_not_read_again(layer, monkeypatch):
    assert hashing.digest([b"head", layer, b"old"]) == sha256(b"head" + LAYER + b"old")
    read, content = [], splicing.content
    monkeypatch.setattr(splicing, "content", lambda pieces: read.extend(pieces) or content(pieces))

    digest = hashing.digest([b"head", layer, splicing.Zeros(3), b"new"])

    assert digest == sha256(b"head" + LAYER + b"\0\0\0new")
    assert read == [splicing.Zeros(3), b"new"]


def test_a_layer_that_was_changed_is_read_again_even_with_its_old_time(layer):
    hashing.digest([b"head", layer])
    before = layer.path.stat()
    while layer.path.stat().st_ctime_ns == before.st_ctime_ns:
        layer.path.write_bytes(LAYER[::-1] + b"its tables")
        os.utime(layer.path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert hashing.digest([b"head", layer]) == sha256(b"head" + LAYER[::-1])


def test_a_damaged_state_is_not_used(layer):
    hashing.digest([b"head", layer])
    (memo,) = (paths.cache_dir() / "digests").iterdir()
    state = json.loads(memo.read_text())["after_each_piece"][-1][1]

    for damaged in (memo.read_text().replace(state, state[::-1]), "{"):
        memo.write_text(damaged)
        assert hashing.digest([b"head", layer]) == sha256(b"head" + LAYER)


def test_the_digest_is_the_same_without_openssls_library(layer, monkeypatch):
    monkeypatch.setattr(hashing, "_openssl", lambda: None)
    assert hashing.digest([b"head", layer]) == sha256(b"head" + LAYER)
