import json
import signal

import pytest
from support import faults, tiny, wait_until
from support.marks import only_in_full
from support.tiny import inside

EVERYTHING = r"""
ARG GREETING=default
ENV FOLDER=/opt/app QUOTED="a 'b' \"c\" \$d"
WORKDIR ${FOLDER}
COPY src/ ./
COPY --chown=1000:1000 private.txt .
run --mount=type=cache,target=/cache echo "$GREETING in $FOLDER" >greeting && chmod 600 private.txt

FROM base AS wanted
SHELL ["/bin/bash", "-c"]
RUN echo "${BASH_VERSION:+bash}" >shell
ENTRYPOINT ["/bin/sh", "-c", "cat \"$@\"", "sh"]
CMD ["greeting"]
VOLUME /opt/app

FROM wanted AS unwanted
RUN false
"""
ACTIVATE = '#!/bin/sh\nexport PATH=/opt/env/bin:$PATH ACTIVE=yes\ncd /opt\nexec "$@"\n'


def test_each_engine_keeps_what_the_dockerfile_says(with_engine):
    user = with_engine
    tiny.write_dockerfile(user, f"LABEL test={user.folder.name}\n{EVERYTHING}")
    for name in ("src/kept", "src/big.ckpt", "private.txt"):
        user.write(name, "text\n")
    user.write(".dockerignore", "**/*.ckpt\n")

    image = user.json("build", "Dockerfile", "--target=wanted", "--build-arg", "GREETING=a, $b")

    assert (image["workdir"], image["cmd"], image["wrapper"]) == ("/opt/app", ["greeting"], [])
    assert image["compression"] == "zstd"
    assert inside(user, image, action="run") == "a, $b in /opt/app"
    assert inside(user, image, "shell", action="run") == "bash"
    assert inside(user, image, "sh", "-c", 'echo "$QUOTED"') == "a 'b' \"c\" $d"
    assert inside(user, image, "ls", "/opt/app") == "greeting\nkept\nprivate.txt\nshell"
    assert inside(user, image, "ls", "-l", "/opt/app/private.txt").startswith("-rw-r--r--")


def test_here_documents_work_with_the_buildah_that_ctk_fetches(with_buildah):
    steps = "RUN <<END\necho one >/opt/a\necho two >>/opt/a\nEND\nCOPY <<END /opt/b\nthree\nEND"
    tiny.write_dockerfile(with_buildah, f"LABEL test={with_buildah.folder.name}\n{steps}")
    image = with_buildah.json("build", "Dockerfile")
    assert inside(with_buildah, image, "cat", "/opt/a", "/opt/b").split() == ["one", "two", "three"]


def test_only_a_change_to_a_copied_file_rebuilds(with_docker):
    user = with_docker
    dockerfile = tiny.write_dockerfile(user, "COPY conf/ /opt/")
    user.write(".dockerignore", "conf/*.log\n")
    user.write("conf/a", "first")
    first = user.json("build", "Dockerfile")

    user.write("train.py", "print('edited')")
    user.write("conf/run.log", "ignored")
    user.write("conf/a", "first")
    unchanged = user.ctk("-v", "build", "Dockerfile")
    assert (unchanged.stdout.strip(), unchanged.stderr) == (first["path"], "")

    user.write(dockerfile, dockerfile.read_text() + "# only a comment\n")
    commented = user.ctk("build", "Dockerfile")
    assert commented.stdout.strip() == first["path"]
    assert "Packing" not in commented.stderr

    user.write("conf/a", "other")
    assert inside(user, user.json("build", "Dockerfile"), "cat", "/opt/a") == "other"


def test_commands_run_through_an_entrypoint_that_sets_up_their_environment(with_docker):
    user = with_docker
    user.write("activate.sh", ACTIVATE, mode=0o755)
    user.write("tool", '#!/bin/sh\necho "active=$ACTIVE in $PWD"\n', mode=0o755)
    steps = "COPY tool /opt/env/bin/\nWORKDIR /opt/app\nCOPY activate.sh .\n"
    tiny.write_dockerfile(user, steps + 'ENTRYPOINT ["./activate.sh"]')

    image = user.json("build", "Dockerfile")

    assert "/opt/app/activate.sh" in image["wrapper"]
    assert inside(user, image, "tool").startswith("active= ")  # on PATH even without ctk
    user.write("ctk.toml", '[image]\nsource = "Dockerfile"\n')
    job = user.ctk("run", "--", "tool", cwd=user.write("sub/train.py", "").parent)
    assert "active=yes in /workspace/sub" in job.stdout


@pytest.mark.full
def test_an_entrypoint_that_never_ends_is_stopped_and_skipped(with_docker):
    mark = f"forever-{with_docker.folder.name}"
    tiny.write_dockerfile(with_docker, f'ENTRYPOINT ["sh", "-c", "sleep 9999; true", "{mark}"]')
    assert with_docker.json("build", "Dockerfile")["wrapper"] == []
    assert mark not in with_docker.run(["ps", "-eo", "args"]).stdout


@pytest.mark.full
def test_a_client_from_before_buildx_still_uses_buildkit(with_docker):
    user = with_docker
    # A stand-in that only hides the plugin from the engine's own, older client.
    client = '#!/bin/sh\n[ "$1" != buildx ] && exec /usr/bin/docker "$@"\n'
    user.env["PATH"] = f"{user.write('bin/docker', client, mode=0o755).parent}:{user.env['PATH']}"
    tiny.write_dockerfile(user, "RUN --mount=source=bin,target=/bound ls /bound >/opt/seen")
    assert inside(user, user.json("build", "Dockerfile"), "cat", "/opt/seen") == "docker"


def test_warns_about_what_only_works_under_docker(with_docker):
    steps = """
        RUN mkdir -p /root/.local/lib /root/.cache/pip /workspace && cd /root \\
            && touch .local/lib/a .cache/pip/b .bashrc /tmp/model.jar /workspace/weights
        ENV HOME=/tmp
        USER 1000
        ENTRYPOINT ["/bin/sh", "-c", "echo $@", "sh"]
    """
    tiny.write_dockerfile(with_docker, steps)
    said = with_docker.ctk("build", "Dockerfile").stderr
    for expected in (
        "home folder (/root/.local/lib)",
        "temporary folder (/tmp/model.jar)",
        "(/workspace/weights)",
        "ignores USER 1000",
        "ignores ENV HOME",
        "skips the image's ENTRYPOINT",
    ):
        assert expected in said


def test_a_file_saved_on_windows_in_a_subfolder_builds_from_the_project(with_docker):
    user = with_docker
    user.cwd = user.write("my project: 100%, é/ctk.toml", "").parent
    user.env["CTK_HOME"] = str(user.cwd.parent / "store, one")
    dockerfile = tiny.write_dockerfile(user, "RUN echo é \\\n >/opt/a", path="docker/Dockerfile")
    user.write(dockerfile, dockerfile.read_text().replace("\n", "\r\n").encode("utf-16"))

    result = user.ctk("build", "docker/Dockerfile")

    assert "warning" not in result.stderr
    assert inside(user, result.stdout.strip(), "cat", "/opt/a") == "é"


def test_a_failed_step_is_shown_and_the_previous_image_stays(with_docker):
    user = with_docker
    tiny.write_dockerfile(user)
    good = user.json("build", "Dockerfile")
    tiny.write_dockerfile(user, "RUN echo no such $((6 * 7)); exit 3")

    failed = user.ctk("build", "Dockerfile", check=False)

    assert failed.returncode == 1
    assert "no such 42" in failed.stderr and "exit 3" in failed.stderr
    assert [image["digest"] for image in user.json("images")] == [good["digest"]]
    assert not list((user.folder / "ctk/cache/building").iterdir())


def test_an_interrupted_build_leaves_nothing(with_docker):
    user = with_docker
    tiny.write_dockerfile(user, f"RUN sleep 600 # {user.folder}")
    build = user.start("-v", "build", "Dockerfile")
    assert any("sleep 600" in line for line in build.stderr)
    build.send_signal(signal.SIGINT)
    assert build.wait(60) == 130
    wait_until(lambda: not list((user.folder / "ctk/cache/building").iterdir()))


def test_a_disk_that_is_too_small_is_noticed(with_docker):
    user = with_docker
    tiny.write_dockerfile(user)
    with faults.small_disk(user, user.folder / "ctk", megabytes=20):
        failed = user.ctk("build", "Dockerfile", check=False)
    assert failed.returncode == 1
    assert "free" in failed.stderr and "ctk gc" in failed.stderr


@pytest.mark.full
def test_eight_builds_at_once_build_once(with_docker):
    tiny.write_dockerfile(with_docker)
    builds = [with_docker.start("build", "--json", "Dockerfile") for _ in range(8)]
    outputs = [build.communicate() for build in builds]
    assert len({json.loads(stdout)["digest"] for stdout, _ in outputs}) == 1
    assert sum("Building Dockerfile" in stderr for _, stderr in outputs) == 1


def test_without_an_engine_it_says_what_to_install(user):
    tiny.write_dockerfile(user)
    env = {"CTK_AUTO_INSTALL": "0", "DOCKER_HOST": f"unix://{user.folder}/absent.sock"}
    failed = user.ctk("build", "Dockerfile", env=env, check=False)
    assert failed.returncode == 1
    for expected in ("absent.sock does not answer", "podman: not installed", "Install and start"):
        assert expected in failed.stderr


@pytest.mark.parametrize(
    "with_engine", ["docker", *only_in_full("buildah", "podman")], indirect=True
)
def test_plain_apptainer_builds_the_dry_run(with_engine):
    user = with_engine
    tiny.write_dockerfile(user, "ARG WORD\nRUN echo $WORD >/opt/a")
    printed = user.ctk("build", "--dry-run", "--build-arg=WORD=it's", "Dockerfile").stdout
    user.run(["apptainer", "build", "plain.sif", user.write("plain.def", printed)])
    assert inside(user, "plain.sif", "cat", "/opt/a") == "it's"


@pytest.mark.parametrize(
    "rules",
    [
        "*\n!a\n!src\n**/*.pyc\n",
        "Data\n/src/\n!src/deep/keep.py\n  # note\n",
        "*/deep\n*.pyc\nsrc/*\n!src/*.py\n./b\n",
        "**/deep/**\n.*\n[ab]\n",
    ],
)
def test_dockerignore_means_to_ctk_what_it_means_to_docker(with_docker, rules):
    from ctk.images.imported import context

    user = with_docker
    names = "a b x.pyc .env data/a Data/a src/a src/m.py src/m.pyc src/deep/keep.py src/deep/a"
    for name in names.split():
        user.write(name, "")
    ignore = user.write(".dockerignore", rules)
    dockerfile = user.write(user.folder / "Dockerfile", "FROM scratch\nCOPY . /\n")
    out = user.folder / "out"
    user.run(["docker", "buildx", "build", "-f", dockerfile, f"--output={out}", "."])

    by_docker = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    by_ctk = {name for name, _ in context.files(user.project, ["."], ignore)}
    assert by_docker
    assert {name for name in by_ctk if (user.project / name).is_file()} == by_docker
