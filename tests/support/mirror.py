"""A real registry that stands in for Docker Hub, with a Debian as bare as its slim image."""

import gzip
import hashlib
import json
import platform
import subprocess
from contextlib import contextmanager

import pytest
import requests

from support import bed
from support.docker import SECRETS, Registry
from support.host import kill_group, wait_until
from support.layout import SOFTWARE, STATE
from support.network import free_ports

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_DEBIAN = "/v2/library/debian"


@pytest.fixture(scope="session")
def debian_mirror(testbed):
    with serving_debian() as registry:
        yield registry


@contextmanager
def serving_debian():
    """Every pytest process has a server of its own, and all share the storage."""
    (port,) = free_ports(1)
    tls = {"certificate": str(SECRETS / "certificate.pem"), "key": str(SECRETS / "key.pem")}
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(SOFTWARE / "mirror")}},
        "http": {"addr": f"127.0.0.1:{port}", "tls": tls},
    }
    (file := STATE / f"mirror-{port}.yml").write_text(json.dumps(settings))
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = ["setpriv", "--pdeathsig=KILL", "docker-registry", "serve", file]
    server = subprocess.Popen(command, start_new_session=True, **quiet)
    try:
        registry = Registry(port)
        wait_until(registry.answers, interval=0.02)
        with bed.locked("mirror"), requests.Session() as session:
            session.trust_env, session.verify = False, tls["certificate"]
            _push_debian(session, f"https://127.0.0.1:{port}{_DEBIAN}")
        yield registry
    finally:
        kill_group(server)


def _push_debian(session, repository):
    def push(content, media_type):
        upload = session.post(f"{repository}/blobs/uploads/").headers["Location"]
        session.put(upload, params={"digest": _digest(content)}, data=content).raise_for_status()
        return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}

    tag = f"{repository}/manifests/bookworm-slim"
    if session.head(tag, headers={"Accept": _MANIFEST}).ok:
        return
    tar = (SOFTWARE / "debian-bookworm.tar").read_bytes()
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": [path], "Cmd": ["bash"]},
        "rootfs": {"type": "layers", "diff_ids": [_digest(tar)]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": _MANIFEST,
        "config": push(json.dumps(config).encode(), "application/vnd.oci.image.config.v1+json"),
        "layers": [push(gzip.compress(tar, 1), "application/vnd.oci.image.layer.v1.tar+gzip")],
    }
    session.put(tag, json=manifest, headers={"Content-Type": _MANIFEST}).raise_for_status()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
