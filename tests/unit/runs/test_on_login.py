"""--on-login, with ctk's real scripts and a stand-in for Apptainer."""

import os
import signal
from pathlib import Path

import pytest
from support.host import wait_until
from support.offline import directives

import ctk
from ctk.common.errors import UsageError


@pytest.fixture
def start(sim, monkeypatch):
    def start(work, **options):
        monkeypatch.setenv("STAND_IN_WORK", work)
        return sim.submit(on_login=True, **options)

    yield start
    for folder in sim.root.glob("runs/*"):  # so that a test that fails leaves nothing running
        (folder / "cancelled").touch()


def test_it_is_a_run_that_slurm_never_hears_of(sim, project, start):
    (project / "ctk.toml").write_text('[run]\ngpus = 4\nrequeue = 2\nsweep = {lr = ["1", "2"]}\n')

    run = ctk.wait(start("echo downloading; exit 3"))

    assert (run.state, run.exit_code, run.tasks) == ("failed", 3, [])
    assert "downloading" in Path(run.folder, "log.txt").read_text()
    assert sim.submitted == [] and directives(ctk.show(run).script) == {}
    arguments, variables = sim.container()
    assert "--nv" not in arguments and variables["XDG_CACHE_HOME"] == f"{sim.root}/cache"


def test_it_can_be_resumed_and_repeated_but_gets_no_resources(sim, start, monkeypatch):
    run = ctk.wait(start("exit 1"))
    monkeypatch.setenv("STAND_IN_WORK", "true")

    resumed = ctk.wait(ctk.resume(run, force=True))

    assert (resumed.state, resumed.attempts) == ("completed", 2)
    assert ctk.rerun(run, force=True).state == "completed" and sim.submitted == []
    with pytest.raises(UsageError, match="--gpus is for a job on compute nodes"):
        ctk.rerun(run, gpus="1")


def test_it_runs_until_it_is_cancelled(sim, start):
    run = start("sleep 600")

    assert ctk.status(run).state == "running"
    with pytest.raises(UsageError, match="ctk wait"):
        sim.submit(after=run.id)
    assert ctk.cancel(run).state == "cancelled"


def test_it_cannot_wait_for_a_job(sim, start):
    with pytest.raises(UsageError, match="ctk wait"):
        start("true", after=sim.submit().id)


def test_one_that_the_site_kills_has_failed_and_leaves_no_secret(sim, start, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    run = start(f"touch {sim.folder}/began; sleep 600", secret=["KEY"])
    wait_until((sim.folder / "began").exists, timeout=120)

    os.kill(int(run.job_id.removeprefix("login-")), signal.SIGKILL)

    ended = ctk.wait(run)
    assert (ended.state, ended.exit_code) == ("failed", 137)
    assert not Path(run.folder, "secrets").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"gpus": "1"},
        {"time": "1h"},
        {"requeue": 1},
        {"array": "0-3"},
        {"stage": {"pets": "/data/pets"}},
        {"interactive": True},
    ],
)
def test_what_needs_a_job_is_refused(project, options):
    with pytest.raises(UsageError, match="cannot go with --on-login"):
        ctk.dry_run("true", on_login=True, **options)


def test_ctk_toml_cannot_ask_for_it(project):
    (project / "ctk.toml").write_text("[run]\non_login = true\ngpus = 4\n")
    with pytest.raises(UsageError, match="pass --on-login to the command that needs it"):
        ctk.dry_run("true")


def test_a_login_node_with_no_network_is_named(start):
    run = ctk.wait(start("echo 'curl: (6) Could not resolve host: example.test'; exit 6"))
    assert "login node" in run.reason and "local:" in run.next_step


def test_it_is_not_offline_where_the_nodes_are(project):
    ctk.add_cluster("narval", site="narval")
    options = {"cluster": "narval", "model": "lab/tiny"}

    assert "HF_HUB_OFFLINE" in ctk.dry_run("true", account="lab", **options)
    assert "OFFLINE" not in ctk.dry_run("true", on_login=True, **options).upper()
