"""The job's half of --service, with real servers and sockets. Only the container is left out."""

import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ctk.jobs import script

pytestmark = pytest.mark.linux

SETTINGS = """
traits=service scheduler=slurm start_with=bash node_count=1 gpus_per_node=0 MASTER_ADDR=127.0.0.1
task_dir=$PWD attempt_dir=$PWD/attempt private_dir=$PWD/private node_name=n1
"""
# A stand-in for node.sh, which runs the container's script outside a container.
NODE = """
source lib/server.sh; source lib/watch.sh; source lib/usage.sh; source settings
run_server_container() { trap : TERM; sh lib/container/service.sh "${service[@]}"; }
serve "$3"
"""
LISTEN = """
import os, signal, socket, subprocess, sys, time
keeper = open("private/keeper.pid").read().strip()
port = int(open(f"/proc/{keeper}/cmdline").read().split("=")[-1][:-1])
def listen(host="127.0.0.1", port=port):
    return socket.create_server((host, port), reuse_port=True)
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.02)
"""
FOREVER = "server = listen(); time.sleep(600)"
UNTIL_FAILED = "until service_has_failed; do sleep 0.02; done"


class Job:
    def __init__(self, folder):
        self.folder = folder
        library = shutil.copytree(Path(script.__file__).with_name("lib"), folder / "lib")
        for name in ("service.sh", "common.sh"):
            path = library / "container" / name
            path.write_text(path.read_text().replace("/tmp/.ctk", f"{folder}/private"))
        for name in ("attempt", "private"):
            (folder / name).mkdir()
        shutil.copy(library / "container/common.sh", folder / "private")
        (folder / "private/settings").touch()
        (folder / "node.sh").write_text(NODE)

    def bash(self, code, settings=""):
        (self.folder / "settings").write_text(f"{SETTINGS}\n{settings}")
        text = f"source lib/environment.sh; source settings; NODE_SCRIPT=node.sh\n{code}"
        result = subprocess.run(
            ["bash", "-c", text], cwd=self.folder, text=True, timeout=120, check=False,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        return result.stdout

    def run(self, server, clients="true", settings=""):
        """Return the log, which has `clients ran` if they did."""
        command = shlex.join([sys.executable, "-uc", LISTEN + server])
        code = f"start_service && echo clients ran && {{ {clients}; }}; stop_service $?"
        return self.bash(code, f"service=({command}); {settings}")

    def read(self, name):
        path = self.folder / name
        return path.read_text().strip() if path.exists() else None

    @property
    def failure(self):
        """The job's exit code, and the cause that `ctk status` reads."""
        note = self.read("attempt/job")
        return self.read("attempt/failure"), note and note.split()[1]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


def test_the_first_connection_that_the_server_sees_is_a_clients(job):
    server = "print('got', listen().accept()[0].recv(9).decode(), end='')"
    client = 'read -r host port <attempt/service.address; printf hello >"/dev/tcp/$host/$port"'

    assert "[service] got hello\n" in job.run(server, client)
    assert job.failure == (None, None) and job.read("attempt/service.log") == "got hello"


@pytest.mark.parametrize(
    ("server", "settings", "failure", "message"),
    [
        ("sys.exit(3)", "", ("3", "died"), "exit code 3 before its port answered"),
        ("", "", ("1", "ended"), "ended before its port answered"),
        ("time.sleep(600)", "MOST_SILENT_SECONDS=0", ("1", "closed"), "has not opened port"),
        (
            "server = listen(port=0); open('listens', 'w'); time.sleep(600)",
            "has_waited_too_long() { [[ -e listens ]]; }",
            ("1", "closed"),
            "in time; it listens on ",
        ),
        (
            FOREVER,
            "node_count=2 MASTER_ADDR=192.0.2.1 LOOKS_TO_BE_SURE=2",
            ("1", "local"),
            "only on localhost",
        ),
    ],
)
def test_no_client_starts_without_its_server(job, server, settings, failure, message):
    log = job.run(server, settings=settings)

    assert job.failure == failure and message in log and "clients ran" not in log


@pytest.mark.parametrize(
    ("output", "limit", "gives_up"), [("", 0, True), ("loading", 0, False), ("loading", 1800, True)]
)
def test_a_server_that_prints_gets_half_of_the_time_limit(job, output, limit, gives_up):
    (job.folder / "attempt/service.log").write_text(output)
    code = "source lib/server.sh; SECONDS=1000; has_waited_too_long && echo gives up"

    assert ("gives up" in job.bash(code, f"limit_seconds={limit}")) == gives_up


def test_the_program_after_a_variable_is_found_as_any_other(job):
    """Some images have no `python`."""
    (job.folder / "bin").mkdir()
    (job.folder / "bin/python3").symlink_to(sys.executable)
    words = [
        "env",
        f"PATH={job.folder}/bin",
        "A=b c",
        "python",
        "-c",
        "import os; exit(os.environ['A'])",
    ]

    assert "[service] b c" in job.bash(
        "start_service; stop_service 1", f"service=({shlex.join(words)})"
    )


@pytest.mark.parametrize(
    ("listens_on", "settings", "host"),
    [
        ("0.0.0.0", "node_count=2 MASTER_ADDR=192.0.2.1", "192.0.2.1"),
        ("127.0.1.1", "", "127.0.1.1"),  # what Debian's own host name stands for
    ],
)
def test_clients_get_an_address_at_which_the_server_listens(job, listens_on, settings, host):
    job.run(f"server = listen({listens_on!r}); time.sleep(600)", "false", settings)

    assert job.read("attempt/service.address").split()[0] == host


@pytest.mark.parametrize(
    ("in_table", "address"),
    [
        ("0A01D50A", "10.213.1.10"),
        ("0000000000000000FFFF00000100007F", "127.0.0.1"),
        ("00000000000000000000000001000000", "localhost"),
        ("0" * 32, "0.0.0.0"),
    ],
)
def test_the_kernels_addresses_are_read(job, in_table, address):
    assert job.bash(f"readable_address {in_table}").strip() == address


def test_a_port_that_another_program_has_is_refused_or_passed_over(job):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        log = job.run(FOREVER, settings=f"service_port={port}")
        assert int(job.bash(f"unused_port {port}")) > port

    assert job.failure == ("1", "taken") and "starting the service" not in log


def test_a_program_that_takes_the_port_while_the_server_starts_gets_no_clients(job):
    other = shlex.join([sys.executable, "-c", LISTEN + "server = listen(); wait_for('done')"])
    command = f"""(until [[ -e private/service.pid ]]; do sleep 0.02; done; exec {other}) &
        start_service && echo clients ran; stop_service $?; touch done; wait"""

    assert "clients ran" not in job.bash(command, "service=(sleep 600) LOOKS_TO_BE_SURE=2")
    assert job.failure == ("1", "taken")


def test_a_port_is_another_jobs_before_its_server_listens(job):
    port = int(job.bash("unused_port 9500"))
    words = ["bash", "-c", "read -r _", "/another/attempt", f"ctk-service-port={port}"]
    with subprocess.Popen(words, stdin=subprocess.PIPE):
        job.run(FOREVER, settings=f"service_port={port}")

    assert job.failure == ("1", "taken")


@pytest.mark.parametrize(
    ("code", "settings", "failure"),
    [(9, "", ("9", "died")), (75, "", ("75", "died")), (75, "warn_seconds=60", ("75", None))],
)
def test_a_server_that_fails_ends_the_ranks(job, code, settings, failure):
    server = f"server = listen(); wait_for('go'); sys.exit({code})"
    job.run(server, f"touch go; {UNTIL_FAILED}", settings)

    assert job.failure == failure


def test_a_rank_that_failed_first_stays_the_cause(job):
    server = "server = listen(); wait_for('attempt/failure'); sys.exit(9)"
    job.run(server, f"echo 1 0 >attempt/failure; {UNTIL_FAILED}")

    assert job.failure == ("1 0", None)


def test_a_server_may_end_before_its_clients(job):
    clients = "touch go; until [[ -s private/service.status ]]; do sleep 0.02; done; sleep 0.5"
    log = job.run("server = listen(); wait_for('go')", clients)

    assert job.failure == (None, None) and "stopping" not in log


@pytest.mark.parametrize(
    ("then", "settings", "failure"),
    [
        ("time.sleep(1.5)", "SECONDS_TO_CLOSE_PORT=0", (None, None)),
        ("time.sleep(0.5); sys.exit(4)", "", ("4", "died")),
        ("time.sleep(600)", "MOST_SECONDS_TO_WRAP_UP=0", ("1", "stuck")),
    ],
)
def test_a_server_that_has_closed_its_port_has_to_finish_its_work(job, then, settings, failure):
    server = f"server = listen(); wait_for('go'); server.close(); open('closed', 'w'); {then}"
    log = job.run(server, "touch go; until [[ -e closed ]]; do sleep 0.02; done", settings)

    assert job.failure == failure and ("stopping" in log) == ("stuck" in failure)


def test_a_server_and_its_children_get_term_and_then_kill(job):
    server = f"""
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, file=open("child", "w"))
signal.signal(signal.SIGTERM, lambda *_: print("saving"))
{FOREVER}"""
    log = job.run(server, "false", "SECONDS_TO_SAVE=2")

    assert log.count("[service] saving") == 1 and "so it is killed" in log
    assert not is_alive(job.read("child")) and job.failure == (None, None)


def test_a_child_that_slurms_term_has_missed_gets_one_from_ctk(job):
    """Only a container can name such a child, so the search for it is a stand-in."""
    code = """source lib/server.sh; sleep 600 & child=$!; echo 0 >private/service.status
        find_server_pids() { server_pids=("$child"); is_alive "$child"; }
        stop_server yes; wait "$child"; echo "ended with $?" """

    assert "ended with 143" in job.bash(code)


@pytest.mark.parametrize("end", ["kill -TERM $$", "touch attempt/killed", "kill -KILL $$"])
def test_the_server_is_stopped_as_soon_as_the_job_is(job, end):
    server = (
        f"signal.signal(signal.SIGTERM, lambda *_: open('saved', 'w') and sys.exit())\n{FOREVER}"
    )
    job.run(server, f"{end}; until [[ -e saved ]]; do sleep 0.02; done")

    assert job.read("saved") == "" and job.failure == (None, None)


def passed(job, settings, *names):
    (job.folder / "attempt/service.address").write_text("10.0.0.1 8080\n")
    code = f"""env_prefix=IN_; unset no_proxy NO_PROXY; {settings}
        pass "${{environment[@]}}"; pass_service_variables
        printf '%s\\0' "${{command[@]}}" {" ".join(f'"$IN_{name}"' for name in names)}"""
    return job.bash(code).split("\0")[:-1]


def test_only_the_two_variables_are_filled_in(job):
    words = {
        "$CTK_SERVICE_HOST:$CTK_SERVICE_PORT": "10.0.0.1:8080",
        "a\n${CTK_SERVICE_PORT}0 & $CTK_SERVICE_PORT/é\n": "a\n80800 & 8080/é\n",
        "$CTK_SERVICE_PORTS $HOME $(id) *": "$CTK_SERVICE_PORTS $HOME $(id) *",
        "": "",
    }
    settings = f"command=({shlex.join(words)}) environment=('URL=http://$CTK_SERVICE_HOST/v1')"

    assert passed(job, settings, "URL") == [*words.values(), "http://10.0.0.1/v1"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", "10.0.0.1,localhost,127.0.0.1"),
        ("NO_PROXY=site", "10.0.0.1,localhost,127.0.0.1,site"),
        ("no_proxy=site environment=(NO_PROXY=own)", "10.0.0.1,localhost,127.0.0.1,own"),
        ("environment=('no_proxy=*')", "*"),
    ],
)
def test_no_proxy_gets_the_servers_host(job, settings, expected):
    assert passed(job, settings or ":", "no_proxy") == [expected]
