"""SSH as clusters really have it."""

import pexpect
import pytest
from support import VENV, ssh
from support.jobs import PYTHON, add_cluster, fetched, finish, write_script
from support.marks import only_in_full
from support.tiny import apptainer_version


def test_an_unknown_cluster_is_discovered(laptop, cluster):
    added = add_cluster(laptop)

    assert added["root"] == "/scratch/researcher/ctk"
    assert (added["runtime"], added["gpu_types"]) == (f"apptainer {apptainer_version()}", ["a100"])
    assert {"main", "short"} <= set(added["partitions"]) and added["slurm"][0].isdigit()
    assert laptop.json("cluster", "list") == [added]
    laptop.ctk("cluster", "remove", "tc")
    assert laptop.json("cluster", "list") == []


@pytest.mark.parametrize("kind", ["chatty", *only_in_full("tcsh", "fish")])
def test_the_login_shell_and_its_chatter_do_not_matter(laptop, cluster, kind):
    add_cluster(laptop, host=f"testcluster-{kind}")
    laptop.write("ctk.toml", PYTHON)
    write_script(laptop, "import sys; open('/outputs/bytes', 'wb').write(bytes(range(256)))")

    run = finish(laptop, "job.py")

    assert (fetched(laptop, run) / "outputs/bytes").read_bytes() == bytes(range(256))


@pytest.mark.parametrize("kind", ["jump", "agent"])
def test_the_users_ssh_config_is_followed(laptop, cluster, kind):
    if kind == "agent":
        ssh.start_agent(laptop)
    assert add_cluster(laptop, host=f"testcluster-{kind}")["gpu_types"] == ["a100"]


def test_a_runtime_folder_too_long_for_a_socket_is_not_used(laptop, cluster):
    laptop.env["XDG_RUNTIME_DIR"] = str(laptop.write(f"{'long' * 30}/file", "").parent)

    assert add_cluster(laptop)["gpu_types"] == ["a100"]

    laptop.ctk("cluster", "remove", "tc")  # which closes the connection


def test_the_users_own_shared_connection_is_used(laptop, cluster):
    config = laptop.write(
        "ssh_config",
        f"ControlMaster auto\nControlPath {laptop.runtime_dir}/%C\nControlPersist 5m\n"
        f"Include {laptop.home}/.ssh/config\n",
    )
    laptop.sh(f"ssh -F {config} -fN testcluster-jump </dev/null &>/dev/null")

    add_cluster(laptop, "--ssh-config", config, host="testcluster-jump")

    sockets = [path for path in laptop.path(laptop.runtime_dir).rglob("*") if path.is_socket()]
    assert [path.parent.name for path in sockets] == [laptop.runtime_dir.name] * len(sockets) != []


def test_a_second_factor_is_asked_once_and_only_at_a_terminal(laptop, cluster):
    laptop.write("ctk.toml", PYTHON)
    write_script(laptop, "print('hello')")

    refusal = laptop.ctk(
        "cluster", "add", "tc", "--host", "testcluster-mfa", "--default", check=False
    )
    program, *words = laptop.argv(VENV / "bin/ctk", "cluster", "login", "tc")
    with pexpect.spawn(program, words, encoding="utf-8", timeout=120) as terminal:
        terminal.expect("One-time password.*: ")
        terminal.sendline(ssh.second_factor(cluster))
        terminal.expect("Connected to tc")
        terminal.expect(pexpect.EOF)

    assert refusal.returncode == 1 and "ctk cluster login tc" in refusal.stderr
    assert "hello" in finish(laptop, "job.py")["log"]
