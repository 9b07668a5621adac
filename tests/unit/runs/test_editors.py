"""The laptop's half of SSH into a job. tests/system/runs/test_editors.py has the server."""

import os
import socket
import subprocess
import sys

import pytest

import ctk
from ctk.runs.ssh import client, keys, tunnel, vscode

RELAY = """
import sys
from ctk.clusters.host import Host
from ctk.runs.ssh.proxy import relay
print(relay(["sh", "-c", sys.argv[1]], b"keys\\n", Host("here")), file=sys.stderr)
"""


def test_ssh_reads_the_block_whatever_the_folder_is_called(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "it's 100%d $HOME"))
    (config := tmp_path / "config").write_text(client.block(client.Target("nosuchid", 3, "N1")))
    (project / "argparse.py").write_text("raise SystemExit('imported from the project')")
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "other"))  # as in an editor

    ssh = ["ssh", "-v", "-F", config, "ctk-nosuchid-3-n1", "true"]
    said = subprocess.run(ssh, capture_output=True, text=True).stderr

    assert "there is no run 'nosuchid'" in said and not (tmp_path / "other").exists()
    assert "100%d $HOME/state/ssh/client" in said and "ssh/client type -1" not in said


def test_a_connect_script_that_was_saved_before_an_upgrade_still_reaches_ctk(project):
    saved = [sys.executable, "-m", "ctk.runs.ssh.proxy", "nosuchid", "--task", "3", "--node", "n1"]
    said = subprocess.run(saved, capture_output=True, text=True).stderr
    assert "there is no run 'nosuchid'" in said


def test_a_folder_that_ssh_would_misread_is_refused(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "${HOME}"))
    with pytest.raises(ctk.CtkError, match="plainer name"):
        client.block(client.Target("abc", None, None))


def test_keys_are_kept_and_a_lost_one_is_pinned_again(project):
    first = keys.ensure().for_server()
    assert keys.ensure().for_server() == first
    pinned = keys.ensure().known_hosts.read_text()

    (keys.ensure().folder / "server").unlink()
    assert keys.ensure().known_hosts.read_text() != pinned


def start_relay(stand_in_server):
    command, pipe = [sys.executable, "-c", RELAY, stand_in_server], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)


def test_the_relay_drops_the_greeting_and_changes_no_byte():
    data = os.urandom(20_000) + b"\nctk-visit\n"
    with start_relay("printf 'Welcome\\nctk-vi'; sleep 0.1; printf 'sit\\n'; exec cat") as relay:
        relay.stdin.write(data)
        relay.stdin.flush()
        assert relay.stdout.read(5 + len(data)) == b"keys\n" + data
        assert relay.communicate() == (b"", b"None\n")


def test_the_relay_ends_with_the_last_words_of_a_server_that_ends():
    with start_relay("echo 'srun: no such job' >&2") as relay:
        assert relay.stderr.read() == b"  srun: no such job\n"


@pytest.mark.parametrize(
    ("listeners", "address"),
    [
        ("0100007F", "localhost"),
        ("0902D50A 00000000", "localhost"),
        ("0" * 32, "localhost"),
        ("0902D50A", "10.213.2.9"),
        ("0101007F", "127.0.1.1"),
        ("00000000000000000000000001000000", "::1"),
        ("0000000000000000FFFF00000902D50A", "10.213.2.9"),  # as Java listens
    ],
)
def test_a_tunnel_leads_to_the_address_that_the_server_has(listeners, address):
    assert tunnel.address_among(listeners) == address


def test_the_same_port_is_preferred_unless_it_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert tunnel.choose_port(port) != port
    assert tunnel.choose_port(port) == port


@pytest.mark.parametrize("port", [None, 0, 65536, "80; true"])
def test_a_bad_port_is_refused(project, port):
    with pytest.raises(ctk.UsageError, match="is not a port"), ctk.forward(None, port):
        pass


def test_a_missing_vs_code_is_told_first(project, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(ctk.CtkError, match="`ctk ssh-config`"):
        ctk.code()


def test_the_users_config_changes_only_with_consent_and_stays_a_link(
    project, tmp_path, monkeypatch
):
    (dotfile := tmp_path / "dotfile").write_text("Host mine\n")
    dotfile.chmod(0o640)
    (tmp_path / "config").symlink_to(dotfile)
    # ssh itself would read the real home folder.
    monkeypatch.setattr(vscode, "ssh_folder", lambda: tmp_path)
    monkeypatch.setattr(vscode, "_is_known", lambda host: vscode.INCLUDE in dotfile.read_text())

    for refusal in (None, lambda question: False):
        with pytest.raises(ctk.CtkError, match="at the very top"):
            vscode.announce("ctk-a", "Host ctk-a\n", refusal)
    assert dotfile.read_text() == "Host mine\n"
    for _ in range(2):
        vscode.announce("ctk-a", "Host ctk-a\n", lambda question: True)

    assert dotfile.read_text().splitlines()[1:] == [vscode.INCLUDE, "", "Host mine"]
    assert (tmp_path / "config").is_symlink() and dotfile.stat().st_mode & 0o777 == 0o640
