"""`ctk shell` in a real terminal, and `ctk notebook` in a real browser."""

import json
import os
import re
import signal
import urllib.error
import urllib.request

import pexpect
import pytest
from support import VENV
from support.browser import page_in_browser
from support.host import wait_until
from support.jobs import fetched, wait

# Each of these opens Jupyter to anyone who can reach its port, except for the header.
OPEN_SETTINGS = """
from jupyter_server.auth import IdentityProvider, User
class Anyone(IdentityProvider):
    def get_user(self, handler): return User("anyone")
c.ServerApp.identity_provider_class = Anyone
c.ServerApp.token = c.NotebookApp.token = c.IdentityProvider.token = ""
c.ServerApp.allow_unauthenticated_access = True
c.ServerApp.tornado_settings = {"identity_provider": Anyone(), "headers": {"X-Mine": "kept"}}
"""
STATUS_OF = """exec 3<>/dev/tcp/{node}/{port}; printf 'GET {path} HTTP/1.0\r\nHost: {node}\r\n\r\n' >&3; head -n 1 <&3"""


@pytest.mark.parametrize("place", ["tc", "local"])
def test_a_shell_has_the_binds_of_a_job_and_gets_edits(user, place):
    user.write("model.py", "SIZE = 111\n")
    user.write("notes.txt", "first\n")
    user.write("set/a.txt", "forty-two\n")
    options = ("--cluster", place, "--data", "set=local:set", "--env", "PS1=ready> ", "--gpus", "1")
    program, *words = user.argv(VENV / "bin/ctk", "shell", *options, env={"TERM": "xterm"})

    with pexpect.spawn(program, words, encoding="utf-8", timeout=300) as terminal:
        terminal.expect("> ")
        terminal.sendline("cat /data/set/a.txt; echo $PWD-$HOSTNAME; tty")
        terminal.expect("forty-two")
        terminal.expect("/workspace-n0" if place == "tc" else "/workspace-laptop")
        terminal.expect("/dev/pts/")
        # Short sleeps: Python sleeps through a Ctrl-C that comes just as a sleep begins.
        naps = "[time.sleep(0.1) for _ in range(6000)]"
        terminal.sendline(f"python -c 'import time; print(6 * 7 * 1000); {naps}'")
        terminal.expect("42000")
        terminal.sendintr()
        terminal.expect("KeyboardInterrupt")
        terminal.expect("> ")
        size = "python -c 'import model; print(model.SIZE)'"
        terminal.sendline(f"echo kept > notes.txt; {size}")
        terminal.expect("111\r")
        user.write("notes.txt", "second\n")
        user.write("model.py", "SIZE = 222\n")
        terminal.sendline(f"while grep -q 111 model.py; do sleep 0.1; done; {size}; exit 7")
        terminal.expect("222\r")
        terminal.expect("kept its own version of notes.txt")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 7

    run = user.json("wait", check=False)
    workspace = fetched(user, run) / "workspace"
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"notes.txt": "kept\n"}


def use_jupyter_settings(user, settings):
    """They go in the project, since all tests share the home folder on the cluster."""
    user.write("jupyter/jupyter_server_config.py", settings)
    user.write("jupyter/jupyter_lab_config.json", '{"PasswordIdentityProvider": {"token": ""}}')
    return "--env", "JUPYTER_CONFIG_DIR=/workspace/jupyter"


def first_line(process):
    line = process.stdout.readline().strip()
    assert line, process.stderr.read()
    return line


def processes_on(cluster, run):
    """The command lines on the login node and on the run's node."""
    nodes = [node for node in cluster.nodes if node.name in run["history"][-1]["nodes"]]
    return "".join(
        host.run(["ps", "-eww", "-o", "args"]).stdout for host in (cluster.login, *nodes)
    )


def test_a_notebook_opens_reconnects_is_private_and_is_kept(user, cluster, tmp_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    settings = use_jupyter_settings(user, OPEN_SETTINGS)

    def connect():
        process = user.start("notebook", "--mem", "2G", *settings)
        return process, first_line(process)

    first, url = connect()
    base, token = url.split("/lab?")
    with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
        direct.open(f"{base}/api/contents")
    refusal.value.close()
    notebook = {
        "type": "notebook",
        "content": {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5},
    }
    save = urllib.request.Request(
        f"{base}/api/contents/idea.ipynb?{token}", json.dumps(notebook).encode(), method="PUT"
    )
    with direct.open(save) as saved:
        assert saved.headers["X-Mine"] == "kept"
    direct.open(f"{base}/api/kernels?{token}", b"{}").close()
    check_that_a_colleague_is_kept_out(cluster, user.json("status", "--all")[0], token)
    os.killpg(first.pid, signal.SIGINT)
    assert "reconnects" in first.communicate()[1]

    _, url = connect()
    page = page_in_browser(url, tmp_path)

    assert "jp-DirListing" in page and "idea" in page
    (run,) = user.json("status", "--all")
    visit = user.start("notebook", "--in", run["id"])
    visit_base, visit_token = first_line(visit).split("/lab?")
    direct.open(f"{visit_base}/api/contents/idea.ipynb?{visit_token}").close()
    assert visit_token != token and visit_token.removeprefix("token=") not in processes_on(
        cluster, run
    )
    os.killpg(visit.pid, signal.SIGINT)
    visit.communicate()
    assert " 0.0.0.0 visit" not in processes_on(cluster, run)
    direct.open(url).close()
    user.ctk("cancel")
    assert (fetched(user, wait(user, run, "cancelled")) / "workspace/idea.ipynb").exists()


def check_that_a_colleague_is_kept_out(cluster, run, token):
    log = (cluster.login.path(run["folder"]) / "log.txt").read_text()
    (name,), port = run["history"][-1]["nodes"], re.search(r"notebook port (\d+)", log)[1]
    node = next(node for node in cluster.nodes if node.name == name)
    colleague, secret = cluster.login_as("colleague"), token.removeprefix("token=")

    for path, status in {"/api/contents": "403", f"/api/contents?{token}": "200"}.items():
        assert status in colleague.sh(STATUS_OF.format(node=name, port=port, path=path)).stdout
    assert secret not in log
    assert secret not in colleague.run(["grep", "-rs", secret, run["folder"]], check=False).stdout
    processes = node.run(["ps", "-eww", "-o", "args"]).stdout
    assert "ipykernel" in processes and secret not in processes
    assert "-ipc-1" in node.path("/proc/1/net/unix").read_text()


@pytest.mark.full
def test_a_notebook_that_is_open_all_the_same_is_cancelled(user):
    settings = use_jupyter_settings(
        user,
        "from jupyter_server.auth import PasswordIdentityProvider\n"
        "PasswordIdentityProvider.auth_enabled = False\n",
    )

    refusal = user.ctk("notebook", "--mem", "2G", *settings, check=False)

    assert (refusal.returncode, refusal.stdout) == (1, "")
    assert "did not refuse a request with no token (HTTP 200)" in refusal.stderr
    assert [run["state"] for run in user.json("status", "--all")] == ["cancelled"]


@pytest.mark.full
def test_a_notebook_in_an_allocation_gets_jupyterlab_and_todays_code(user, cluster):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    held = user.json("alloc", "--mem", "2G", *use_jupyter_settings(user, OPEN_SETTINGS))
    folder = cluster.login.path(held["folder"])
    user.write("later.py", "")
    refusal = user.ctk("notebook", "--in", held["id"], "--gpus", "1", check=False)
    assert refusal.returncode == 2 and "--gpus cannot go with --in" in refusal.stderr

    visit = user.start("notebook", "--in", held["id"])
    base, token = first_line(visit).split("/lab?")

    direct.open(f"{base}/api/contents/later.py?{token}").close()
    assert (folder / "needs").read_text().count(".sif\n") == 2
    direct.open(f"{base}/api/kernels?{token}", b"{}").close()
    (held,) = user.json("status", "--all")
    with direct.open(f"{base}/api/kernels?{token}") as kernels:
        kernel = json.load(kernels)[0]["id"]
    assert kernel in processes_on(cluster, held)
    visit.kill()
    wait_until(lambda: kernel not in processes_on(cluster, held))
    assert user.json("status", "--all")[0]["state"] == "running"


@pytest.mark.full
@pytest.mark.parametrize("place", ["tc", "local"])
def test_an_open_notebook_inside_a_job_is_stopped_and_the_job_is_not(user, cluster, place):
    settings = use_jupyter_settings(
        user,
        "from jupyter_server.auth import PasswordIdentityProvider\n"
        "PasswordIdentityProvider.auth_enabled = False\n",
    )
    job = user.start(
        "run", "--follow", "--cluster", place, *settings, "--", "sh", "-c", "echo up; sleep 600"
    )
    assert "up\n" in job.stdout
    (run,) = user.json("status", "--all")

    refusal = user.ctk("notebook", "--in", run["id"], check=False)

    assert (refusal.returncode, refusal.stdout) == (1, "")
    assert "did not refuse a request with no token (HTTP 200)" in refusal.stderr
    assert [run["state"] for run in user.json("status", "--all")] == ["running"]
