"""Which files count as a build's inputs."""

import os

import pytest

from ctk.common import file_changes
from ctk.common.project import Project
from ctk.images.imported import dockerfile_text, importer
from ctk.images.request import Request


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "ctk"))
    monkeypatch.setattr(file_changes, "_CLOCK_STEP_NS", 0)
    (tmp_path / "project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def write(project, files):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


def key(project, name):
    kind = "definition" if name.endswith(".def") else "dockerfile"
    return importer.inputs_key(kind, Request(str(project / name), Project.find(project)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("COPY a b /to/", {"a", "b"}),
        ("  copy --chown=1:1 --link a \\\n # note\n\n  b \\ \n /to/", {"a", "b"}),
        ('ADD ["my file", "/to"]', {"my file"}),
        ("COPY [ab].txt /to/", {"[ab].txt"}),
        ("COPY --from=first /a /a\nADD https://example.org/a /a", set()),
        ("COPY <<END /a\ntext\nEND", set()),
        ("COPY ${FILE} /a", {"."}),
        ("# escape=`\nCOPY a `\n b /to/", {"."}),
        (
            "RUN --mount=type=bind,source=Uv.lock,target=/a --mount=type=cache,target=/c x",
            {"Uv.lock"},
        ),
        ("RUN --mount=target=/src make", {"."}),
        ("RUN --mount=from=first,target=/src make", set()),
    ],
)
def test_what_a_dockerfile_reads(text, expected):
    assert dockerfile_text.context_sources(f"FROM scratch\n{text}\n") == expected


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("Dockerfile", "FROM scratch\nCOPY conf/*.yml /", "conf/.hidden.yml"),
        ("Dockerfile", "FROM scratch\nCOPY /../conf /", "conf/deep/a"),
        ("Dockerfile", "FROM scratch\nCOPY link /", "conf/a"),
        ("a.def", "Bootstrap: scratch\n%files\n conf/*.yml /opt", "conf/a.yml"),
        ("a.def", "Bootstrap: scratch\n%files\n conf/{a,b} /opt", "conf/b"),
        ("a.def", "Bootstrap: scratch\n%files\n link /opt", "conf/a"),
        ("a.def", "Bootstrap: scratch\n%appfiles tool\n conf", "conf/a"),
        ("a.def", "Bootstrap: localimage\nFrom: {{ B }}\n%arguments\n B=b.sif", "b.sif"),
    ],
)
def test_only_files_that_are_read_change_the_key(project, name, text, read):
    write(project, {name: text, read: "one", "train.py": "one"})
    (project / "link").symlink_to("conf")
    before = key(project, name)
    write(project, {"train.py": "two"})
    assert key(project, name) == before

    times = (project / read).stat()
    write(project, {read: "two"})
    os.utime(project / read, ns=(times.st_atime_ns, times.st_mtime_ns))  # as `cp -p` would
    assert key(project, name) != before


def test_another_checkout_has_the_same_key(project, tmp_path):
    files = {"Dockerfile": "FROM scratch\nCOPY src /src", "src/a": "text"}
    write(project, files)
    write(tmp_path / "clone", files)
    (tmp_path / "clone/src/a").chmod(0o600)
    assert key(project, "Dockerfile") == key(tmp_path / "clone", "Dockerfile")
    (tmp_path / "clone/src/a").chmod(0o700)
    assert key(project, "Dockerfile") != key(tmp_path / "clone", "Dockerfile")
