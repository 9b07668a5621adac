"""`ctk push`, `ctk pull` and `--image oras://`, against real registries."""

import base64
import hashlib
import json
import shutil
import uuid

import pytest
from support import tiny
from support.tiny import inside
from support.token_registry import PASSWORD, USERNAME, token_registry


@pytest.fixture
def name():
    return f"lab/{uuid.uuid4().hex}"


@pytest.fixture
def tokens(tmp_path, user):
    user.env["CTK_REGISTRY_PLAIN_HTTP"] = "1"
    with token_registry(tmp_path) as registry:
        yield registry


def push(user, uri, word="first", **options):
    tiny.write_definition(user, f"%post\necho {word} >/opt/word")
    return user.json("push", "image.def", uri, **options)


def on_another_machine(user):
    """The same settings, and an empty store."""
    shutil.rmtree(user.folder / "ctk/cache")


def test_push_and_pull_with_dockers_login(user, private_registry, name):
    uri = f"oras://{private_registry.host}/{name}:v1"
    tiny.write_definition(user, "%post\necho first >/opt/word")
    built = user.json("build", "image.def")
    refused = user.ctk("push", built["name"], uri, check=False)
    assert refused.returncode == 1 and f"docker login {private_registry.host}" in refused.stderr
    private_registry.log_in(user)

    result = user.ctk("-v", "push", "--json", built["name"], uri)

    pushed = json.loads(result.stdout)
    assert (built["compression"], pushed["compression"]) == ("zstd", "gzip")
    manifest = private_registry.get(
        f"/v2/{name}/manifests/v1", accept="application/vnd.oci.image.manifest.v1+json"
    )
    assert pushed["uri"].endswith(f"/{name}@sha256:{hashlib.sha256(manifest).hexdigest()}")
    assert "Pushing" not in user.ctk("push", built["name"], uri).stderr

    on_another_machine(user)
    pulled = user.json("pull", uri)
    assert (pulled["digest"], pulled["uri"]) == (pushed["digest"], pushed["uri"])
    assert inside(user, pulled, "cat", "/opt/word") == "first"
    assert "Pulling" not in user.ctk("pull", uri).stderr

    login = f"{private_registry.username}:{private_registry.password}".encode()
    written = [
        path.read_bytes() for path in user.folder.rglob("*.json") if "docker" not in path.parts
    ]
    for text in (result.stderr.encode(), *written):
        assert private_registry.password.encode() not in text
        assert base64.b64encode(login) not in text


def test_apptainer_and_ctk_read_each_others_pushes_and_logins(user, private_registry, name):
    uri = f"oras://{private_registry.host}/{name}"
    login = ["registry", "login", "--username", private_registry.username, "--password-stdin"]
    user.run(
        ["apptainer", *login, f"oras://{private_registry.host}"], input=private_registry.password
    )

    ours = push(user, f"{uri}:ours")
    user.run(["apptainer", "pull", "pulled.sif", ours["uri"]])
    assert hashlib.sha256(user.path("pulled.sif").read_bytes()).hexdigest() in ours["digest"]

    user.run(["apptainer", "build", "theirs.sif", "image.def"])
    user.run(["apptainer", "push", "theirs.sif", f"{uri}:theirs"])
    assert inside(user, user.json("pull", f"{uri}:theirs"), "cat", "/opt/word") == "first"


def test_bearer_tokens_and_a_credential_helper(user, tokens, name):
    uri = f"oras://{tokens.host}/{name}"
    tiny.write_definition(user)
    assert "refused access" in user.ctk("push", "image.def", uri, check=False).stderr

    reply = json.dumps({"Username": USERNAME, "Secret": PASSWORD})
    helper = f"#!/bin/sh\nread -r host\necho '{reply}'\n"  # a stand-in for the system's keychain
    user.env["PATH"] += f":{user.write('bin/docker-credential-keys', helper, mode=0o755).parent}"
    config = user.write(f"{user.env['HOME']}/.docker/config.json", '{"credsStore": "keys"}')
    pushed = push(user, uri)

    config.unlink()
    on_another_machine(user)
    assert user.json("pull", uri)["digest"] == pushed["digest"]
    insisting = user.ctk("pull", uri, env={"CTK_REGISTRY_PLAIN_HTTP": None}, check=False)
    assert "CTK_REGISTRY_PLAIN_HTTP=1" in insisting.stderr


def test_an_altered_image_is_refused(user, tokens, name):
    login = {"APPTAINER_DOCKER_USERNAME": USERNAME, "APPTAINER_DOCKER_PASSWORD": PASSWORD}
    pushed = push(user, f"oras://{tokens.host}/{name}", env=login)
    blob = tokens.blob_path(pushed["digest"])
    blob.write_bytes(blob.read_bytes()[:-1] + b"x")
    on_another_machine(user)

    failed = user.ctk("pull", pushed["uri"], check=False)

    assert failed.returncode == 1 and "does not match its digest" in failed.stderr
    assert user.json("images") == []


def test_bad_addresses(user, registry):
    for uri, status, expected in [
        (f"oras://{registry.host}/absent:1", 1, "does not exist"),
        (f"oras://{registry.host}/Lab/Image", 2, "lower case"),
        (f"docker://{registry.host}/library/debian:bookworm", 2, "ctk build docker://"),
        (f"oras://me:hunter2@{registry.host}/a", 2, "cannot hold a user name"),
    ]:
        failed = user.ctk("pull", uri, check=False)
        assert failed.returncode == status and expected in failed.stderr
        assert "hunter2" not in failed.stderr


def test_the_cluster_pulls_where_it_can_and_is_sent_the_image_otherwise(
    user, cluster, registry, name
):
    user.env["HOME"] = str(user.home)
    user.ctk("cluster", "add", "test", "--host=testcluster", "--root", cluster.scratch, "--default")
    uri = f"oras://{registry.host}/{name}:latest"

    first = push(user, uri, "first")
    on_another_machine(user)
    with registry.reachable_from_login():
        ran = user.ctk("run", "--follow", "--image", uri, "--", "cat", "/opt/word")
    assert "first" in ran.stdout
    assert "Pulling" not in ran.stderr and user.json("images") == []
    assert first["uri"] in json.dumps(user.json("show"))

    push(user, uri, "second")
    on_another_machine(user)
    ran = user.ctk("run", "--follow", "--image", uri, "--", "cat", "/opt/word")
    assert "second" in ran.stdout and "cannot pull it" in ran.stderr and "Pulling" in ran.stderr
    assert (
        "first"
        in user.ctk("run", "--follow", "--image", first["uri"], "--", "cat", "/opt/word").stdout
    )
