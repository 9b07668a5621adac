"""The printed report: its layout, and that no secret gets into it."""

import json
import platform
import sys

import pytest
from support.offline import ctk_command
from typer.testing import CliRunner

import ctk
from ctk.cli.app import make_app
from ctk.clusters import profile
from ctk.common.errors import CtkError
from ctk.maintenance.doctor import login_node
from ctk.maintenance.doctor.check import Checks

SETUP = "module load cuda/12\nexport LICENSE='S3CRET of setup'; vault login S3CRETargument"


@pytest.fixture
def mac(project, monkeypatch):
    """A laptop that cannot build, and whose cluster's checks a test supplies."""
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.1", ("", "", ""), "arm64"))
    profile.save("lab", {"setup": SETUP, "default": True})

    def doctor(*checks, words=()):
        monkeypatch.setattr(login_node, "check", lambda _: checks)
        return CliRunner().invoke(make_app("doctor"), ["doctor", *words])

    return doctor


def test_a_mac_is_told_that_the_cluster_builds(mac):
    result = mac()

    assert result.exit_code == 0
    assert "macOS 15.1" in result.stdout and "lab builds the images" in result.stdout
    assert not any(word in result.stdout for word in ("FAILED", "Linux", "Buildah", "fuse"))


def test_a_mac_with_no_cluster_is_told_to_add_one(mac):
    result = mac(words=["--cluster", "local"])

    assert result.exit_code == 1 and "ctk cluster add" in result.stdout


def test_the_report_is_aligned_plain_text_that_is_never_cut(mac, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    lab, long = Checks("lab"), "word " * 60 + "end"

    result = mac(
        lab.passed("staged file", long),
        lab.failed("kernel", "first\n\x1b[31msecond", "Do this."),
        lab.warning("quota", "small", "Move."),
        lab.unknown("all-reduce", "not reached"),
    )

    assert result.exit_code == 1
    assert result.stdout.partition("ctk doctor: lab\n")[2].splitlines() == [
        f"  ok       staged file  {long}",
        "  FAILED   kernel       first",
        "                        \\x1b[31msecond",
        "                        -> Do this.",
        "  warning  quota        small",
        "                        -> Move.",
        "  unknown  all-reduce   not reached",
        "",
        "Failed: kernel.",
        "Unknown: all-reduce.",
    ]


def test_an_unknown_is_no_success_and_a_warning_is_no_failure(mac):
    assert mac(Checks("lab").unknown("kernel", "not reached")).exit_code == 1
    assert mac(Checks("lab").warning("quota", "small", "Move.")).exit_code == 0


@pytest.mark.parametrize(
    "quoted",
    [
        "cannot use S3CRET-declared",
        "cannot use S3CRET-by-name",
        "cannot use S3CRET-in-toml",
        "cannot use S3CRET-in-file",
        "the proxy refuses S3CRET/proxy and S3CRET%2Fproxy",
        "bash: eval: line 2: `export LICENSE='S3CRET of setup'; vault login S3CRETargument'",
        "bad license S3CRET of setup",
        "vault: S3CRETargument has expired",
        # ctk has never seen these, as with a variable that only the cluster has.
        "failed to fetch https://me:S3CRET@S3CRET@index.example/simple",
        "failed to fetch https://index.example/S3CRET/simple?key=S3CRET",
        "+ export LICENSE_SERVER='a S3CRET'",
        "headers: {'Authorization': 'Basic S3CRET'}",
        "login with password=S3CRET failed",
        "invalid: hf_S3CRETabcdefghijklmnop",
    ],
)
@pytest.mark.parametrize("words", [[], ["--json"]])
def test_no_secret_is_quoted(mac, project, monkeypatch, quoted, words):
    monkeypatch.setenv("PLAIN_NAME", "S3CRET-declared")
    monkeypatch.setenv("WANDB_API_KEY", "S3CRET-by-name")
    monkeypatch.setenv("https_proxy", "http://me:S3CRET%2Fproxy@proxy.example:3128")
    (project / "vars.env").write_text("B=S3CRET-in-file")
    (project / "ctk.toml").write_text(
        '[run]\nsecret = ["PLAIN_NAME"]\nenv = { A = "S3CRET-in-toml" }\nenv_file = "vars.env"'
    )
    failure = Checks("lab").failed("access", f"before\n{quoted}\nafter", "Try S3CRET-by-name.")

    printed = mac(failure, words=words).stdout

    assert "S3CRET" not in printed
    assert "before" in printed and "after" in printed


def test_what_the_help_desk_needs_is_not_hidden(mac, project):
    (project / "ctk.toml").write_text('[run]\nenv = { DATA = "/scratch/me", N = "1" }')
    lab = Checks("lab")

    printed = mac(
        lab.passed("job", "/scratch/me/ctk/runs/1"),
        lab.failed("access", "no module cuda/12 on n1, with CTK_AUTO_INSTALL=0", "Ask."),
    ).stdout

    assert "/scratch/me/ctk/runs/1" in printed and "[hidden]" not in printed


def test_an_error_is_reported_after_the_checks_that_passed(mac, monkeypatch):
    def check(_):
        yield Checks("lab").passed("Slurm", "24.11")
        raise CtkError("the login node went away.")

    monkeypatch.setattr(login_node, "check", check)

    assert [(each.name, each.ok) for each in ctk.doctor()[-2:]] == [
        ("Slurm", True),
        ("access", False),
    ]


@pytest.mark.linux
def test_the_output_of_a_failed_setup_is_left_out(project, monkeypatch):
    (project / "token").write_text("S3CRET")
    profile.save("lab", {"setup": f"cat {project}/token; false", "default": True})
    monkeypatch.setenv("CTK_AUTO_INSTALL", "0")

    result = ctk_command("doctor", "--json")

    assert "setup command failed" in json.loads(result.stdout)[-1]["detail"]
    assert "S3CRET" not in result.stdout + result.stderr
