"""Images that already exist: in a registry, an engine, an archive or a SIF."""

import hashlib
import uuid

import pytest
from support import tiny
from support.tiny import inside


@pytest.fixture
def docker_image(with_docker):
    """Builds and tags images with plain Docker, and removes them afterwards."""
    tags = set()

    def build(tag, word):
        steps = f'WORKDIR /opt\nRUN echo {word} >word\nENTRYPOINT ["env", "A=it\'s $b"]\n'
        tiny.write_dockerfile(with_docker, steps + 'CMD ["cat", "word"]')
        with_docker.run(["docker", "build", "--tag", tag, "."])
        tags.add(tag)

    yield build
    with_docker.run(["docker", "rmi", *tags])


def test_a_private_docker_tag_is_looked_up_once_and_on_update(user, docker_image, private_registry):
    name = f"{private_registry.host}/{uuid.uuid4().hex}/app:1"
    refused = user.ctk("build", f"docker://{name}", check=False)
    assert refused.returncode == 1 and f"docker login {private_registry.host}" in refused.stderr
    private_registry.log_in(user)

    def publish(word):
        docker_image(name, word)
        user.run(["docker", "push", name])

    publish("first")
    first = user.json("build", f"docker://{name}")
    assert inside(user, first, action="run") == "first"
    assert first["wrapper"] == ["env", "A=it's $b"]

    publish("second")
    assert user.json("build", f"docker://{name}")["digest"] == first["digest"]
    assert (
        inside(user, user.json("build", "--update", f"docker://{name}"), action="run") == "second"
    )
    assert "start it with docker://" in user.ctk("pull", f"oras://{name}", check=False).stderr


@pytest.mark.full
def test_update_pulls_a_dockerfiles_newer_base(user, docker_image, registry):
    name = f"{registry.host}/{uuid.uuid4().hex}:1"
    dockerfile = user.write("app/Dockerfile", f"FROM {name}\n")
    for word, options in (("first", []), ("second", ["--update"])):
        docker_image(name, word)
        user.run(["docker", "push", name])
        assert inside(user, user.json("build", *options, dockerfile), action="run") == word

    docker_image(local := f"{name}-never-pushed", "local")
    user.write(dockerfile, f"FROM {local}\n")
    assert "engine's own copy" in user.ctk("build", "--update", dockerfile).stderr


def test_an_image_in_docker_follows_its_tag(user, docker_image):
    tag = f"local:{user.folder.name}"
    for word in ("first", "second"):
        docker_image(tag, word)
        assert inside(user, user.json("build", f"docker-daemon:{tag}"), action="run") == word
    missing = user.ctk("build", "docker-daemon:absent:1", check=False)
    assert "Docker has no image 'absent:1'" in missing.stderr


def test_archives(with_podman):
    user = with_podman
    tiny.write_dockerfile(user, 'CMD ["ls", "/bin/sh"]')
    user.run(["podman", "build", "--tag=app", "."])
    for kind in ("oci-archive", "docker-archive"):
        user.run(["podman", "save", f"--format={kind}", f"--output={kind}.tar", "app"])
    assert (
        inside(user, user.json("build", "oci-archive:oci-archive.tar"), action="run") == "/bin/sh"
    )

    user.write("plain.def", user.ctk("build", "--dry-run", "oci-archive:oci-archive.tar").stdout)
    user.run(["apptainer", "build", "plain.sif", "plain.def"])
    wrong_kind = user.ctk("build", "oci-archive:docker-archive.tar", check=False)
    assert wrong_kind.returncode == 2 and "not a complete OCI archive" in wrong_kind.stderr


def test_an_image_for_another_cpu_is_refused(with_docker):
    user, tag = with_docker, f"arm:{with_docker.folder.name}"
    tiny.write_dockerfile(user)
    user.run(["docker", "build", "--platform=linux/s390x", "--tag", tag, "."])
    failed = user.ctk("build", f"docker-daemon:{tag}", check=False)
    user.run(["docker", "rmi", tag])
    assert failed.returncode == 1 and "is built for s390x" in failed.stderr


def test_a_sif_is_stored_unchanged_with_its_entrypoint(user, docker_image):
    tag = f"local:{user.folder.name}"
    docker_image(tag, "word")
    user.run(["apptainer", "build", "theirs.sif", f"docker-daemon:{tag}"])
    original = user.path("theirs.sif").read_bytes()

    image = user.json("build", "theirs.sif")

    assert image["digest"] == f"sha256:{hashlib.sha256(original).hexdigest()}"
    assert user.path("theirs.sif").read_bytes() == original
    assert (image["workdir"], image["cmd"]) == ("/opt", ["cat", "word"])
    assert image["wrapper"] == ["env", "A=it's $b"]
    repacked = user.json("build", "--compression=lz4", "theirs.sif")
    assert (repacked["compression"], repacked["wrapper"]) == ("lz4", image["wrapper"])

    user.write("theirs.sif", original[: len(original) // 2])
    assert "cut short" in user.ctk("build", "theirs.sif", check=False).stderr
