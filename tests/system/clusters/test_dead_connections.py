"""No call waits for ever on a connection that has died without a word."""

import pytest
from support import VENV
from support.jobs import PYTHON, add_cluster, write_script

PYTHON_PROGRAM = VENV / "bin/python"

# Stopping the proxy silences the link of one connection, and leaves its master running.
CONFIG = """ProxyCommand sh -c 'echo $$ >proxy.pid && exec socat - TCP:%h:%p'
{sharing}Include {home}/.ssh/config
"""
SHARING = "ControlMaster auto\nControlPath {folder}/users\nControlPersist 5m\n"

PREAMBLE = """
import os, pathlib, sys, time, psutil, ctk
from ctk.clusters import master, profile, session
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import Script

def script(text):
    pathlib.Path("script.sh").write_text(text)
    return Script(pathlib.Path("script.sh"))

profile.save("tc", {"host": "testcluster", "ssh_config": os.path.abspath("ssh_config")})
session.SECONDS_OF_SILENCE = 0.1
host = Cluster("tc").host
host.connect()
"""

DYING = """
what, moment = sys.argv[1:]
first = psutil.Process(int(host._master.request("check").stderr.split("=")[1].strip(")\\r\\n")))
proxy = psutil.Process(int(pathlib.Path("proxy.pid").read_text()))
usual_limits = master._SECONDS_TO_ANSWER, master._SECONDS_TO_ANSWER_LOCALLY

def die():
    (first if what == "master" else proxy).suspend()
    master._SECONDS_TO_ANSWER = 0.5
    if what == "master":
        master._SECONDS_TO_ANSWER_LOCALLY = 0.5

def feed(pipe):
    pipe.write(bytes(10**7))
    die()
    while True:
        pipe.write(bytes(10**6))

try:
    if moment == "upload":
        host.call(script("cat >/dev/null"), feed=feed)
    elif moment == "download":
        with host.stream(script("yes")) as output:
            output.read(10**7)
            die()
            output.read()
    elif moment == "start":
        die()
        host.call(script("true"))
    else:
        die()
        ctk.login("tc")
except ctk.Unreachable as error:
    print(error.cause.splitlines()[0])

master._SECONDS_TO_ANSWER, master._SECONDS_TO_ANSWER_LOCALLY = usual_limits
session.SECONDS_OF_SILENCE = 600  # the next call must not need to find a dead master again
print(Cluster("tc").host.call(script("echo the next call works")), end="")
print("the first master", "lives" if first.is_running() and first.status() != "zombie" else "has ended")
"""


def drive(laptop, owner, program, *arguments):
    sharing = SHARING.format(folder=laptop.runtime_dir) if owner == "user" else ""
    config = laptop.write("ssh_config", CONFIG.format(sharing=sharing, home=laptop.home))
    if owner == "user":  # with no keep-alives
        laptop.sh(f"ssh -F {config} -fN testcluster </dev/null &>/dev/null")
    try:
        command = [PYTHON_PROGRAM, "-c", PREAMBLE + program, *arguments]
        return laptop.run(command, timeout=300).stdout.splitlines()
    finally:
        laptop.path(laptop.runtime_dir / "users").unlink(missing_ok=True)  # it may never react


USUAL = [("user", "link", "download"), ("ctk", "master", "upload")]
CASES = [
    pytest.param(*case, marks=[] if case in USUAL else [pytest.mark.full])
    for owner in ("user", "ctk")
    for what in ("link", "master")
    for moment in ("start", "upload", "download", "login")
    for case in [(owner, what, moment)]
]


@pytest.mark.parametrize(("owner", "what", "moment"), CASES)
def test_a_dead_connection_is_an_error_and_the_next_call_works(
    laptop, cluster, owner, what, moment
):
    assert drive(laptop, owner, DYING, what, moment) == [
        *([] if moment == "login" else ["the connection to tc was lost."]),
        "the next call works",
        f"the first master {'lives' if owner == 'user' else 'has ended'}",
    ]


def test_silence_and_a_slow_reader_are_not_taken_for_death(laptop, cluster):
    program = """
checks, check = [], host.check_connection
host.check_connection = lambda: checks.append(check())
with host.stream(script("sleep 1; head -c 10000000 /dev/zero")) as output:
    output.read(1)
    time.sleep(0.5)
    print(len(output.read()), bool(checks))
"""
    assert drive(laptop, "user", program) == ["9999999 True"]


@pytest.mark.full
def test_a_refused_login_ends_a_wait(laptop, cluster):
    key = laptop.write(
        "key", laptop.path(laptop.home / ".ssh/testcluster").read_bytes(), mode=0o600
    )
    config = laptop.write("ssh_config", f"IdentityFile {key}\nInclude {laptop.home}/.ssh/config\n")
    add_cluster(laptop, "--ssh-config", config, host="testcluster-agent")
    laptop.write("ctk.toml", PYTHON)
    write_script(laptop, "")
    run = laptop.json("run", "--sbatch=--hold", "job.py")
    laptop.path(key).unlink()
    laptop.disconnect()

    waited = laptop.ctk("--verbose", "wait", run["id"], check=False)

    assert waited.returncode == 1 and "ctk cluster login tc" in waited.stderr
    assert waited.stderr.count(" -f -N ") == 1


@pytest.mark.full
def test_a_refusal_by_a_jump_host_is_recognised(laptop, cluster):
    settings = f"Host testcluster\nUser colleague\nPubkeyAuthentication no\nHost *\nInclude {laptop.home}/.ssh/config\n"
    options = ("--host", "testcluster-jump", "--ssh-config", laptop.write("ssh_config", settings))

    said = laptop.ctk("cluster", "add", "tc", *options, check=False).stderr

    assert "colleague@login.test: Permission denied" in said and "ctk cluster login tc" in said


def test_a_cluster_is_reached_when_no_file_can_be_made(laptop, cluster):
    program = """
print(host.call(script("echo works")), host._master.socket.parents[1], sep="")
host.disconnect()
"""
    laptop.run_ctk_from_a_copy()
    del laptop.env["XDG_RUNTIME_DIR"]
    laptop.env |= {"XDG_STATE_HOME": "/tmp/state", "TMPDIR": "/tmp"}
    # Only this test's commands see these disks. Their one inode is taken by the folder itself.
    mounts = "mount -t tmpfs -o nr_inodes=1 full /tmp && mount -t tmpfs memory /dev/shm"
    unshare = ["unshare", "--mount", "--propagation=slave", "sh", "-c", f'{mounts} && exec "$@"']
    laptop._before_dropping_root = lambda: [*unshare, "sh"]

    assert drive(laptop, "ctk", program) == ["works", "/dev/shm"]
