from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.offline import directives

import ctk
from ctk.jobs import combining, environment, resources
from ctk.jobs.locations import Bind, OnCluster, OnThisMachine, ToUpload


def test_flags_beat_the_environment_the_project_the_profile_and_the_site(project, monkeypatch):
    def account(**flags):
        return directives(ctk.dry_run("train.py", **flags))["--account"]

    ctk.add_cluster("fir", site="fir", account="profile", default=True)
    assert account() == "profile"
    (project / "ctk.toml").write_text('[run]\naccount = "run"\nenv = {A = 1, B = 2}\n')
    assert account() == "run"
    with (project / "ctk.toml").open("a") as file:
        file.write('[clusters.fir]\naccount = "cluster"\nenv = {B = 3}\n')
    assert account() == "cluster"
    monkeypatch.setenv("CTK_ACCOUNT", "environment")
    assert (account(), account(account="flag")) == ("environment", "flag")
    assert "environment=(A=1 B=3 C=4)" in ctk.dry_run("train.py", env=["C=4"])
    monkeypatch.setenv("CTK_CLUSTER", "local")
    assert directives(ctk.dry_run("train.py")) == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpus": "four"}, "N or TYPE:N"),
        ({"nodes": 0}, "nodes: Input should be greater than 0"),
        ({"launcher": "ray"}, "'torchrun'"),
        ({"env": ["NOVALUE"]}, "NAME=VALUE"),
        ({"env": {"A B": "1"}}, "variable's name"),
        ({"env": {"A": "\udce9"}}, "not UTF-8"),
        ({"secret": ["KEY=hunter2"]}, "^'KEY' is not"),
        ({"data": ["/some/path"]}, "Write NAME=SOURCE"),
        ({"data": ["set=relative"]}, "set=local:PATH"),
        ({"data": ["set=local:nothing"]}, "does not exist on this machine"),
        ({"data": ["a-b=/x", "a_b=/y"]}, r"both be \$CTK_DATA_A_B"),
        ({"data": "a=/x", "stage": "a=/y"}, "both --data and --stage"),
        ({"data": ["imagenet"]}, r"not in ctk.toml's \[datasets\]"),
        ({"bind": ["/x:/workspace/"]}, "ctk's own"),
        ({"bind": ["local:x:/x"]}, "does not upload"),
        ({"keep": ["../x"]}, "not inside"),
        ({"sbatch": ["--nodes=2"]}, "Use `--nodes`"),
        ({"sbatch": ["--gres=gpu:1"]}, "Use `--gpus`"),
        ({"warn": "90", "time": "1h"}, "like 90s"),
        ({"signal": "KILL"}, "cannot send"),
        ({"launcher": "plain", "procs": 2}, "--launcher srun"),
        ({"cluster": "fri"}, "Did you mean 'fir'"),
        ({"sweep": {"lr": [0.1]}}, "as strings"),
    ],
)
def test_mistakes_name_their_cause(project, options, message):
    ctk.add_cluster("fir", site="fir", default=True)
    with pytest.raises(ctk.UsageError, match=message):
        ctk.dry_run("train.py", **options)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("/path:rw", "binds=(/path /path rw)"),
        ("/a:b, c:/in:ro", "binds=('/a:b, c' /in ro)"),
        ("~/x y:/z", "binds=(\"${HOME:?}\"'/x y' /z rw)"),
        ("/a/$(b)", "binds=('/a/$(b)' '/a/$(b)' rw)"),
    ],
)
def test_binds(project, text, line):
    assert line in ctk.dry_run("train.py", bind=text)


def test_locations_are_stored_as_released_and_read_back_from_anywhere(project, monkeypatch):
    data = {"here": "a/b", "up": "local:c", "there": "$SCRATCH/d", "named": ""}
    record = combining.to_record(combining.parse_flags({"data": data, "bind": "e:/f:ro"}))
    monkeypatch.chdir(project.parent)

    flags = combining.from_record(record)

    assert record == {
        "data": data | {"here": f".{project}/a/b", "up": f"local:{project}/c"},
        "bind": [f".{project}/e:/f:ro"],
    }
    assert flags.data == {
        "here": OnThisMachine(project / "a/b"),
        "up": ToUpload(project / "c"),
        "there": OnCluster("$SCRATCH/d"),
        "named": None,
    }
    assert flags.bind == [Bind(OnThisMachine(project / "e"), "/f", "ro")]


@given(st.text("0123456789:ga. ²-"))
def test_any_gpu_request_is_read_or_refused(text):
    with suppress(ctk.UsageError):
        request = resources.parse_gpus(text)
        assert request.total == int((text or "0").rpartition(":")[2])


def test_an_env_file_is_never_run(tmp_path):
    text = (
        '# comment\n\nexport A = 2(x3)  \nB=\'$(b) # c\'\nC="two\\nlines \\"q\\"" # note\n'
        "D=\nE=a#b # note\nF='first\nsecond'\nG=C:\\new"
    )
    (tmp_path / "env").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))

    assert environment.read_env_file(tmp_path / "env") == {
        "A": "2(x3)",
        "B": "$(b) # c",
        "C": 'two\nlines "q"',
        "D": "",
        "E": "a#b",
        "F": "first\nsecond",
        "G": "C:\\new",
    }


def test_a_bad_env_line_is_named_but_not_shown(tmp_path):
    (tmp_path / "env").write_text("A=1\nB='hunter2\n")
    with pytest.raises(ctk.UsageError, match="env, line 2") as error:
        environment.read_env_file(tmp_path / "env")
    assert "hunter2" not in str(error.value)
