"""Where Debian comes from, and that HTTPS works in the image whichever way it came."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from support.docker import SECRETS
from support.marks import only_in_full

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
NOWHERE = "127.0.0.1:9"


def can_use_https(builder, image):
    count = builder.inside(image, f"grep -c BEGIN {BUNDLE} && getent services https || true")
    return bool(count) and int(count.split()[0]) > 100 and "443/tcp" in count


def test_the_base_comes_from_a_registry_is_pinned_and_gets_certificates(builder):
    image = builder.build(extends="python")
    assert builder.lock["variants"][0]["base"].startswith("debian:bookworm@sha256:")
    assert can_use_https(builder, image)


@pytest.mark.full
def test_a_built_in_recipe_gets_certificates_on_a_base_of_the_users_too(builder, debian_mirror):
    base = f"docker://{debian_mirror.host}/library/debian:bookworm-slim"
    assert not can_use_https(builder, builder.build(base=base))
    assert can_use_https(builder, builder.build(base=base, extends="python"))


def test_an_unreachable_registry_means_bootstrapping_unless_it_was_asked_for(builder, laptop):
    mirror, laptop.env["CTK_REGISTRY_MIRROR"] = laptop.env["CTK_REGISTRY_MIRROR"], NOWHERE
    laptop.env["CTK_BASE_SOURCE"] = "registry"
    assert NOWHERE in builder.refused(env={"A": laptop.folder.name})
    del laptop.env["CTK_BASE_SOURCE"]
    result = laptop.ctk("build")
    assert "Not taking the base from a registry" in result.stderr
    assert builder.lock["variants"][0]["base"] == "debian:bookworm@bootstrap"
    assert can_use_https(builder, builder.build())

    # A colleague on Fedora has no apt, and so takes the registry's Debian.
    laptop.sh("mkdir ../bin && ln -s /usr/bin/* ../bin && rm ../bin/apt*")
    builder.recipe(env={"B": laptop.folder.name})
    laptop.ctk("build", env={"PATH": laptop.folder / "bin", "CTK_REGISTRY_MIRROR": mirror})
    assert builder.lock["variants"][0]["base"].startswith("debian:bookworm@sha256:")


@pytest.mark.parametrize("options", [(), *only_in_full(["--update"])])
def test_a_registry_that_fails_never_replaces_a_pinned_base(builder, laptop, options):
    builder.build(env={"A": "1"})
    lock = builder.lock
    builder.use_own_store()
    laptop.sh(f"rm -r {builder.cache}/layers/base-*")
    laptop.env["CTK_REGISTRY_MIRROR"] = NOWHERE
    assert "The lock is unchanged" in builder.refused(*options)
    assert builder.lock == lock


@contextmanager
def unreliable(registry, *, passes_ranges):
    """In front of a real registry: it is busy at first, and cuts each download after 20 MB."""
    sent, statuses = [], [429, 503]

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            if statuses:
                return self.send_error(statuses.pop())
            names = ["Accept", *(["Range"] if passes_ranges else [])]
            with requests.Session() as session:
                session.trust_env, session.verify = False, str(SECRETS / "certificate.pem")
                headers = {name: self.headers[name] for name in names}
                reply = session.get(
                    f"https://127.0.0.1:{registry.port}{self.path}", headers=headers
                )
            self.send_response(reply.status_code)
            self.send_header("Content-Length", str(len(reply.content)))
            self.end_headers()
            is_cut = passes_ranges or max(sent, default=0) < 20_000_000
            sent.append(len(content := reply.content[: 20_000_000 if is_cut else None]))
            with suppress(ConnectionError):
                self.wfile.write(content)
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", sent
        finally:
            server.shutdown()


@pytest.mark.parametrize("passes_ranges", [True, *only_in_full(False)])
def test_a_download_is_retried_and_resumed(laptop, debian_mirror, passes_ranges):
    fetch = """
import hashlib, sys
from ctk.images.registry import client
from ctk.images.registry.reference import Reference
with client.connect(Reference.parse(sys.argv[1])) as repository:
    (layer,) = repository.manifest("bookworm-slim").fields["layers"]
    content = b"".join(repository.blob(layer["digest"]))
assert layer["digest"] == "sha256:" + hashlib.sha256(content).hexdigest()
print(len(content))
"""
    with unreliable(debian_mirror, passes_ranges=passes_ranges) as (host, sent):
        command = ["python", "-c", fetch, f"docker://{host}/library/debian"]
        size = int(laptop.run(command, env={"CTK_REGISTRY_PLAIN_HTTP": "1"}).stdout)
    assert len(sent) > 2
    assert (sum(sent) < 1.1 * size) == passes_ranges
