"""`ctk ssh-config` with real OpenSSH, and `ctk forward`. VS Code itself is not run."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import tiny
from support.host import wait_until
from support.jobs import TWO_NODES, add_cluster, fetched, write_script
from support.marks import only_in_full

SERVER = """
    import http.server, pathlib, socket, sys
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(socket.gethostname().encode())
    server = http.server.ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler)
    pathlib.Path("port.new").write_text(str(server.server_port))
    pathlib.Path("port.new").rename("port")
    server.serve_forever()
"""
SLEEP = ("--", "sleep", "900")


class Ssh:
    """OpenSSH's programs with nothing but the printed block."""

    def __init__(self, user, *arguments):
        self.user = user
        made = user.json("ssh-config", *arguments)
        self.host = made["host"]
        self.config = ("-F", user.write(user.folder / "job.conf", made["config"]))

    def argv(self, *command, options=()):
        return ["ssh", *self.config, *options, self.host, *command]

    def __call__(self, command, *options, **how):
        return self.user.run(self.argv(command, options=options), **how)


def get(user, url, *options):
    return user.run(["curl", "-sS", "--noproxy", "", "--proxy", "", *options, url]).stdout


def steps_of(cluster, run):
    return cluster.slurm("squeue", "--steps", "--noheader", "--jobs", run["job_id"]).count("\n")


def test_ssh_and_a_port_lead_into_the_container(user, cluster):
    write_script(user, SERVER)
    run = user.json("run", "--env", "WORDS=it's $two", "job.py", "127.0.0.1", "0")
    ssh = Ssh(user)
    user.write(user.folder / "big", big := os.urandom(20_000_000))

    look = 'echo "$PWD $WORDS $(tty)"; python -c "import sys; print(sys.prefix)"'
    seen = ssh(
        f"{look}; until cat port 2>/dev/null; do sleep 0.2; done; exit 7", "-tt", check=False
    )
    assert seen.returncode == 7, user.describe(seen)
    place, python, port = seen.stdout.splitlines()
    assert place.startswith("/workspace it's $two /dev/pts/") and python.startswith("/opt/")
    copies = f"put {user.folder}/big /tmp\nget /tmp/big {user.folder}/back\nput ctk.toml job.py\n"
    user.run(["sftp", *ssh.config, "-b", "-", ssh.host], input=copies)
    assert (user.folder / "back").read_bytes() == big

    forward = user.start("forward", port)
    url = forward.stdout.readline().strip()
    assert url == f"http://127.0.0.1:{port}", forward.communicate()
    with ThreadPoolExecutor(12) as browser:
        (node,) = set(browser.map(lambda _: get(user, url), range(12)))
    assert node in ("n009", "n010")

    user.ctk("cancel", run["id"])
    assert "has ended" in forward.communicate(timeout=120)[1] and forward.returncode == 0
    assert (fetched(user, run) / "workspace/job.py").read_text() == user.path(
        "ctk.toml"
    ).read_text()
    assert "is not running any more" in ssh("true", check=False).stderr


@pytest.mark.full
def test_forwarding_reaches_each_node_and_costs_one_step(user, cluster):
    write_script(user, SERVER)
    run = user.json("run", *TWO_NODES, *SLEEP)
    ssh = Ssh(user, "--node", "n010")
    port = 20000 + int(run["job_id"]) % 9000

    forward = user.start("forward", "--node", "n010", run["id"], str(port))
    url = forward.stdout.readline().strip()
    told = (line for line in forward.stderr if "listens" in line)
    assert "Nothing listens" in next(told)
    # It listens only on the node's outer address.
    socks = ("-D", f"127.0.0.1:{port + 9000}")
    user.spawn(ssh.argv(f"python job.py n010 {port}", options=socks))
    assert "Something listens" in next(told)
    steps = steps_of(cluster, run)
    held = [user.spawn(["bash", "-c", f"cat </dev/tcp/127.0.0.1/{port}"]) for _ in range(15)]
    assert get(user, url) == "n010"
    assert all(each.poll() is None for each in held) and steps_of(cluster, run) == steps
    assert get(user, f"http://n010:{port}", "--proxy", f"socks5h://{socks[1]}") == "n010"

    session = user.spawn(ssh.argv("echo in; sleep 900"))
    assert session.stdout.readline() == "in\n"
    (shared,) = user.path(user.runtime_dir).glob("ctk-*/" + "[0-9a-f]" * 12)
    shared = user.runtime_dir / shared.parent.name / shared.name
    user.run(["ssh", "-S", shared, "-O", "exit", "testcluster"])
    assert "the connection to tc was lost" in session.communicate(timeout=60)[1]
    assert "the connection to tc was lost" in forward.communicate(timeout=60)[1]
    wait_until(lambda: steps_of(cluster, run) == steps - 2)


@pytest.mark.parametrize("account", only_in_full("tcsh", "fish", "chatty", "local"))
def test_any_login_shell_and_an_image_with_no_bash(laptop, cluster, account):
    """The image has no account, sshd, scp or bash, and ctk's folder has a space and a % in it."""
    laptop.env["XDG_STATE_HOME"] = str(laptop.folder / "it's 100%d")
    tiny.write_definition(laptop, "%post\n    rm /bin/bash\n%environment\n    export OF_IMAGE=yes")
    if account != "local":
        root = cluster.fresh_folder(account)
        add_cluster(laptop, "--root", root, host=f"testcluster-{account}")
    starting = laptop.start("run", "--image", "image.def", *SLEEP)
    assert any("Queued run" in line or "Starting run" in line for line in starting.stderr)
    ssh = Ssh(laptop)

    assert ssh('echo "$OF_IMAGE $PWD ${BASH:-sh}"').stdout == "yes /workspace sh\n"
    for protocol in ("-O", "-s"):
        laptop.run(["scp", protocol, *ssh.config, "image.def", f"{ssh.host}:copy{protocol}"])
    assert ssh("cat copy-O copy-s").stdout == 2 * laptop.path("image.def").read_text()
    if account == "local":
        forward = laptop.start("forward", "1")
        assert forward.stdout.readline() == "http://127.0.0.1:1\n"
    laptop.ctk("cancel")
    if account == "local":
        assert "Nothing listens" in forward.communicate(timeout=60)[1] and not forward.returncode


@pytest.mark.full
def test_a_purged_server_is_installed_again(user, cluster):
    run = user.json("run", *SLEEP)
    ssh = Ssh(user)
    (libc,) = cluster.login.path(run["folder"]).parent.parent.glob("tools/ssh-*/lib/libc.so.6")
    libc.unlink()
    assert ssh("pwd").stdout == "/workspace\n"


@pytest.mark.full
def test_code_is_given_a_host_that_plain_ssh_knows(user, cluster):
    """The `code` here is a stand-in, which starts ssh as Remote-SSH does, with no variables."""
    stand_in = """#!/bin/sh
        host=${2#vscode-remote://ssh-remote+}
        echo "cd /${host#*/} && pwd" | env -i /usr/bin/ssh -T "${host%%/*}" bash >opened
    """
    user.env["PATH"] += f":{user.write(user.folder / 'bin/code', stand_in, mode=0o755).parent}"
    # All tests share the home folder, so this one gets a copy of its SSH settings.
    user.run(["cp", "-a", user.home / ".ssh", own := user.folder / "ssh"])
    bind = f'mount --bind {own} {user.home}/.ssh && exec "$@"'
    user._before_dropping_root = lambda: ["unshare", "-m", "sh", "-c", bind, "sh"]
    before = (own / "config").read_text()
    user.ctk("alloc")

    assert "--yes" in user.ctk("code", check=False).stderr
    assert (own / "config").read_text() == before
    user.ctk("code", "--yes")
    assert user.path("opened").read_text() == "/workspace\n"
    assert (own / "config").read_text().endswith(f"\nInclude ctk/*.conf\n\n{before}")


@pytest.mark.full
def test_typing_and_saving_keep_an_allocation_in_use(user, cluster):
    run = user.json("alloc")
    ssh = Ssh(user)
    terminal = user.spawn(ssh.argv("echo in; cat", options=["-tt"]), stdin=subprocess.PIPE)
    assert terminal.stdout.readline() == "in\n"
    (visited,) = cluster.login.path(run["folder"]).glob("**/visited")

    def is_noticed(act):
        visited.write_text("0")
        act()
        return wait_until(lambda: visited.read_text() not in ("", "0"))

    assert is_noticed(lambda: None)  # the terminal is new
    assert is_noticed(lambda: print("a key", file=terminal.stdin, flush=True))
    assert is_noticed(cluster.login.path(f"{run['folder']}/workspace/saved.py").touch)
