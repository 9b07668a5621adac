import json

import pytest

from ctk.common.errors import CtkError, UsageError
from ctk.images.imported import layout
from ctk.images.registry import artefacts
from ctk.images.registry.reference import Reference

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("uri", "full"),
    [
        ("docker://python", "docker://docker.io/library/python:latest"),
        ("docker://index.docker.io/lab/app:2.1", "docker://docker.io/lab/app:2.1"),
        ("oras://localhost:5000/a/b_c--d", "oras://localhost:5000/a/b_c--d:latest"),
        (f"oras://ghcr.io/lab/app:old@{DIGEST}", f"oras://ghcr.io/lab/app@{DIGEST}"),
    ],
)
def test_an_address_is_read_as_docker_reads_it(uri, full):
    assert str(Reference.parse(uri)) == full


def test_a_digest_is_no_place_to_push_to():
    with pytest.raises(UsageError, match="Give a tag"):
        artefacts.destination(f"oras://ghcr.io/lab/app@{DIGEST}")


@pytest.mark.parametrize(
    ("host", "gigabytes", "warns"),
    [("ghcr.io", 11, True), ("ghcr.io", 9, False), ("registry.example.org", 11, False)],
)
def test_the_warning_about_ghcrs_layer_limit(host, gigabytes, warns):
    warning = artefacts.size_warning(Reference.parse(f"oras://{host}/lab/app"), gigabytes * 10**9)
    assert ("at most 10.0 GB" in warning) == warns


def test_an_index_gives_the_image_for_the_targets_cpu():
    platforms = [
        ("unknown", "unknown"),
        ("linux", "amd64"),
        ("windows", "arm64"),
        ("linux", "arm64"),
    ]
    entries = [
        {"digest": f"{os}/{cpu}", "platform": {"os": os, "architecture": cpu}}
        for os, cpu in platforms
    ]

    def choose(arch):
        def read(digest):
            return [json.dumps({"config": {"mediaType": "image.config"}, "is": digest}).encode()]

        return layout.choose_manifest({"manifests": entries}, read, arch=arch, label="app")["is"]

    assert (choose("x86_64"), choose("aarch64")) == ("linux/amd64", "linux/arm64")
    with pytest.raises(CtkError, match="app has no image for ppc64le"):
        choose("ppc64le")
