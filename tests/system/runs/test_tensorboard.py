"""`ctk tensorboard`, with the real TensorBoard and a real browser."""

import json
import os
import re
import signal
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
from support.browser import page_in_browser
from support.host import wait_until
from support.jobs import finish, wait_for_output, write_script

# A stand-in for PyTorch's SummaryWriter, so that the image needs no packages.
TRAIN = """
import os, struct, sys, time

def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

def log(step, loss):
    value = b"\\x0a\\x04loss\\x15" + struct.pack("<f", loss)
    event = struct.pack("<BdBB4B", 9, time.time(), 16, step, 42, 13, 10, 11) + value
    length = struct.pack("<Q", len(event))
    with open(f"{folder}/events.out.tfevents.1.node", "ab") as file:
        file.write(length + checksum(length) + event + checksum(event))

folder, last_loss = sys.argv[1], float(sys.argv[2])
os.makedirs(folder)
log(1, 900)
log(2, 800)
print("logged", flush=True)
while "waits" in sys.argv and not os.path.exists("/outputs/go"):
    time.sleep(0.1)
log(3, last_loss)
time.sleep(600 * ("waits" in sys.argv))
"""
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
GET = """exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET {path} HTTP/1.0\r\n\r\n' >&3; cat <&3"""


def open_board(user, *runs, **options):
    process = user.start("tensorboard", *runs, **options)
    url = process.stdout.readline().strip()
    assert url, process.stderr.read()
    return process, url


def losses(url, curve):
    address = f"{url}data/plugin/scalars/scalars?{urlencode({'run': curve, 'tag': 'loss'})}"
    try:
        with DIRECT.open(address) as answer:
            return [value for _, _, value in json.load(answer)]
    except urllib.error.HTTPError as error:  # it has not read that curve yet
        error.close()
        return []


def server_of(process):
    children = psutil.Process(process.pid).children(recursive=True)
    (server,) = (child for child in children if "serve.py" in " ".join(child.cmdline()))
    return server


def network_of(process):
    return Path(f"/proc/{process.pid}/ns/net").readlink()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_ended_and_a_running_run_are_side_by_side_and_the_curve_grows(user, cluster, tmp_path):
    write_script(user, TRAIN, "train.py")
    running = user.json("run", "--mem", "1G", "train.py", "/outputs/tb", "123", "waits")
    ended = finish(user, "--cluster", "local", "train.py", "logs", "456")
    wait_for_output(cluster, running, "logged")
    growing, complete = f"train-{running['id']}@tc/tb", f"train-{ended['id']}@local/workspace/logs"

    board, url = open_board(user)
    wait_until(lambda: losses(url, growing) == [900, 800])
    cluster.login.write(f"{running['folder']}/outputs/go", "")
    wait_until(lambda: losses(url, growing) == [900, 800, 123])
    page = page_in_browser(f"{url}?forceSVG=true", tmp_path, "--window-size=1600,1000")

    card = re.search(r"<scalar-card-data-table.*</scalar-card-data-table>", page, re.S)[0]
    assert {growing, "123", complete, "456"} <= set(re.sub(r"<[^>]*>", " ", card).split())
    lines_of_three_points = re.findall(r'<path d="M[^"L]+L[^"L]+L[^"L]+" style="fill: none', page)
    assert len(lines_of_three_points) == 4  # each run's values, and the same smoothed

    address, server = urlsplit(url), server_of(board)
    with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
        DIRECT.open(f"http://{address.netloc}/data/runs")
    refusal.value.close()
    (fast_loader,) = server.children()
    assert network_of(fast_loader) != network_of(board)
    assert address.path.strip("/") not in " ".join(server.cmdline())
    os.kill(board.pid, signal.SIGKILL)
    wait_until(lambda: has_ended(server) and has_ended(fast_loader))


@pytest.mark.full
def test_on_a_login_node_a_colleague_cannot_read_it(login_user, cluster, proxy):
    write_script(login_user, TRAIN, "train.py")
    run = finish(login_user, "--mem", "1G", "train.py", "/outputs/tb", "123")
    colleague = cluster.login_as("colleague")

    board, url = open_board(login_user, run["id"], env=proxy)
    address = urlsplit(url)
    secret = address.path.strip("/")

    def get(path):
        return colleague.sh(GET.format(port=address.port, path=path)).stdout

    wait_until(lambda: run["id"] in get(f"/{secret}/data/runs"))
    for path in ("/", "/data/runs", "/data/environment", f"/{secret[:-1]}/data/runs"):
        answer = get(path)
        assert " 403 " in answer and secret not in answer and run["id"] not in answer
    server = server_of(board)
    assert all(network_of(child) != network_of(cluster.login) for child in server.children())
    assert colleague.run(["ls", server.cmdline()[-1]], check=False).returncode != 0
    assert secret not in colleague.run(["ps", "-eww", "e"]).stdout
    assert not colleague.run(["grep", "-rsl", "-D", "skip", secret, "/tmp"], check=False).stdout
