"""--service: a server that runs beside the job."""

import json

import pexpect
import pytest
from support import VENV
from support.host import wait_until
from support.jobs import (
    TWO_NODES,
    add_cluster,
    copy_example,
    fetched,
    finish,
    log_of,
    reports,
    wait,
    wait_for_output,
    write_script,
)

# It answers with its greeting, leaves a daemon behind, and saves what it has seen when it is stopped.
SERVER = """
    import http.server, json, os, signal, subprocess, sys, time
    host, port, greeting = sys.argv[1:]
    callers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/crash":
                print("the weights are gone", flush=True)
                os._exit(7)
            callers.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(greeting.encode())

    def save(*_):
        time.sleep(0.5)
        import decimal  # the image is still there
        seen = {"callers": sorted(callers), "rank": os.getenv("RANK"), "node": os.uname().nodename}
        seen["gpus"] = os.getenv("CUDA_VISIBLE_DEVICES")
        with open(f"/outputs/server{os.environ['CTK_ATTEMPT']}.json", "w") as file:
            json.dump(seen, file)
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    daemon = f"sh -c 'sleep 600; :' left-by-{os.environ['CTK_RUN_ID']} >/dev/null 2>&1 &"
    subprocess.run(daemon, shell=True, start_new_session=True, env={"PATH": os.defpath})
    time.sleep(1)
    print("listening")
    http.server.HTTPServer((host, int(port)), Handler).serve_forever()
"""
CLIENT = """
    import os, sys, time, urllib.request
    url, *then = sys.argv[1:]
    print("heard", urllib.request.urlopen(f"{url}/{os.getenv('RANK', '0')}").read().decode())
    exec(*then or [""])
"""
ADDRESS = "$CTK_SERVICE_HOST $CTK_SERVICE_PORT"
SERVICE = ("--service", f"server.py {ADDRESS} hello")
ASK = ("client.py", "http://$CTK_SERVICE_HOST:${CTK_SERVICE_PORT}")
SLEEP = "time.sleep(600)"


@pytest.fixture
def owner(user):
    write_script(user, SERVER, "server.py")
    write_script(user, CLIENT, "client.py")
    return user


def left_behind(host, run):
    return host.sh(
        f"grep -ls 'left-by-[{run['id'][0]}]{run['id'][1:]}' /proc/*/cmdline || :"
    ).stdout


def test_clients_on_two_nodes_reach_the_server_which_is_then_stopped(owner, cluster):
    dead_proxy = ("--env", "http_proxy=http://127.0.0.1:9", "--env", "no_proxy=example.test")

    run = finish(owner, *TWO_NODES, *dead_proxy, *SERVICE, *ASK)

    assert "[service] listening" in run["log"] and "warning" not in run["log"]
    assert "[rank 0] heard hello" in run["log"] and "[rank 1] heard hello" in run["log"]
    (seen,) = reports(owner, run)
    assert (seen["callers"], seen["rank"]) == (["/0", "/1"], None)
    assert not left_behind(cluster.nodes[seen["node"] == "n010"], run)


@pytest.mark.full
def test_flower_trains_with_clients_on_two_nodes(user):
    """The image is inferred from the two scripts, and gRPC must not go through the proxy."""
    user.write("ctk.toml", "")
    copy_example(user, "flower")
    address = "$CTK_SERVICE_HOST:$CTK_SERVICE_PORT"
    service = ("--service", f"server.py --address {address} --clients 4")
    proxy = ("--env", "http_proxy=http://127.0.0.1:9", "--env", "FLWR_TELEMETRY_ENABLED=0")

    run = finish(
        user, *TWO_NODES, "--procs", "2", *proxy, *service, "client.py", "--server", address,
        timeout=1200,
    )  # fmt: skip

    model = json.loads((fetched(user, run) / "outputs/model.json").read_text())
    assert model["weights"] == pytest.approx([2, -3, 0.5], abs=0.05)
    assert sorted(model["nodes"]) == ["n009", "n009", "n010", "n010"]
    assert run["metrics"]["loss"] < 0.02 and "stopping the service" not in run["log"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("place", "then"),
    [
        (TWO_NODES, "urllib.request.urlopen(url + '/crash')"),
        (
            (*TWO_NODES, "--requeue", "2", "--time", "30m"),
            f"try: urllib.request.urlopen(url + '/crash')\nexcept OSError: {SLEEP}",
        ),
        (
            ("--cluster", "local"),
            f"try: urllib.request.urlopen(url + '/crash')\nexcept OSError: {SLEEP}",
        ),
    ],
    ids=["clients fail too", "clients hang", "local"],
)
def test_a_server_that_dies_fails_the_job(owner, place, then):
    late = f"time.sleep(2)\n{then}"
    run = finish(owner, *place, *SERVICE, *ASK, late, state="failed")

    assert (run["exit_code"], run["attempts"]) == (7, 1)
    assert run["reason"] == "the service failed with exit code 7"
    assert run["error"].endswith("the weights are gone")


@pytest.mark.full
def test_a_client_that_fails_is_the_cause_and_the_server_still_saves(owner):
    run = finish(owner, *SERVICE, *ASK, "1 / 0", state="failed")

    assert run["error"].endswith("division by zero") and "service" not in run["reason"]
    assert reports(owner, run)[0]["callers"] == ["/0"]
    assert "[service]" not in log_of(owner, run, "--rank", "0")


@pytest.mark.full
def test_a_server_on_localhost_is_refused_for_two_nodes(owner):
    service = ("--service", "server.py 127.0.0.1 $CTK_SERVICE_PORT hello")
    run = finish(owner, *TWO_NODES, *service, *ASK, state="failed")

    assert "only on localhost" in run["reason"] and "[rank" not in run["log"]


@pytest.mark.full
def test_a_port_belongs_to_one_job_until_that_is_cancelled(owner, cluster):
    # Slurm signals every process, so a mounted image would go before the server has saved.
    owner.write("lab.toml", "unpack_images = true\n")
    add_cluster(owner, "--site", "lab.toml")
    fixed = ("--service-port", "9431", *SERVICE, *ASK)
    first = owner.json("run", *TWO_NODES, *fixed, SLEEP)
    wait_for_output(cluster, first, "heard hello")

    second = finish(owner, "--sbatch=--nodelist=n009", *fixed, state="failed")
    visit = owner.ctk("exec", first["id"], "--", "printenv", "CTK_SERVICE_PORT")
    owner.ctk("cancel", first["id"])

    assert "has port 9431" in second["reason"] and "heard" not in second["log"]
    assert visit.stdout == "9431\n"
    wait(owner, first, "cancelled")
    wait_until(lambda: not left_behind(cluster.nodes[0], first))
    wait_until(cluster.login.path(f"{first['folder']}/outputs/server1.json").exists)


@pytest.mark.full
def test_each_attempt_has_its_own_server(owner):
    once = "sys.exit(75 if os.environ['CTK_ATTEMPT'] == '1' else 0)"
    run = finish(owner, "--requeue", "1", "--time", "30m", *SERVICE, *ASK, once)

    assert [seen["callers"] for seen in reports(owner, run)] == [["/0"], ["/0"]]


@pytest.mark.full
@pytest.mark.parametrize("how", ["array", "packed", "held"])
def test_each_task_of_a_sweep_has_its_own_server(owner, how):
    options = {"array": ("--gpus", "1"), "packed": ("--gpus", "3", "--pack", "3")}.get(how)
    if how == "held":
        held = owner.json("alloc", "--time", "20m", "--gpus", "3")
        options = ("--in", held["id"], "--gpus", "1")
    service = ("--service", f"server.py {ADDRESS} {{word}}")
    gpus = "print('on GPU', os.environ['CUDA_VISIBLE_DEVICES'])"

    run = finish(owner, *options, "--sweep", "word=a,b c,$d", *service, *ASK, gpus)

    results = fetched(owner, run)
    for task, word in enumerate(["a", "b c", "$d"]):
        seen = json.loads((results / f"tasks/{task}/outputs/server1.json").read_text())
        log = log_of(owner, run, "--task", str(task))
        assert seen["callers"] == ["/0"]
        assert f"heard {word}\non GPU {seen['gpus']}\n" in log


@pytest.mark.full
def test_a_debugger_has_the_server_and_the_terminal_to_itself(owner):
    words = ("run", "-i", *SERVICE, *ASK, "breakpoint(); pass")
    program, *arguments = owner.argv(VENV / "bin/ctk", *words, env={"TERM": "xterm"})
    with pexpect.spawn(program, arguments, encoding="utf-8", timeout=300) as terminal:
        terminal.expect_exact("(Pdb)")
        assert "[service]" not in terminal.before
        terminal.sendintr()
        terminal.expect("KeyboardInterrupt")
        terminal.sendline("p urllib.request.urlopen(url + '/again').read().upper()")
        terminal.expect("HELLO")
        terminal.sendline("continue")
        terminal.expect(pexpect.EOF)

    run = owner.json("wait")
    assert reports(owner, run)[0]["callers"] == ["/0", "/again"]
    assert "[service] listening" in log_of(owner, run)


@pytest.mark.full
@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("redis-server --port $CTK_SERVICE_PORT", "no program 'redis-server'"),
        ("broken.py $CTK_SERVICE_PORT", "absent_package"),
    ],
)
def test_a_server_that_cannot_start_is_refused_before_the_queue(owner, service, message):
    owner.write("broken.py", "import absent_package\n")
    result = owner.ctk("run", "--service", service, *ASK, check=False)

    assert result.returncode == 1 and message in result.stderr
    assert owner.json("runs") == []
