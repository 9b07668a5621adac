"""The test bed is what it claims to be. Otherwise a ctk that ships nothing could pass."""

import json
import signal
import socket
import subprocess
import tarfile
import time

import pexpect
import pytest
from support import CHECKOUT, VENV, bed, faults, slurm, ssh, wait_until
from support.layout import LOGIN_ADDRESS, SOFTWARE


def test_laptop_user_is_ordinary_and_has_no_cluster_software(laptop):
    laptop.write("deep/note.txt", "hello")
    laptop.sh("echo again >>deep/note.txt && touch deep/other && exec 3<>/dev/fuse")
    assert (laptop.project / "deep/note.txt").read_text() == "helloagain\n"
    assert laptop.sh("id -u").stdout != "0\n"
    assert laptop.sh("command -v apptainer sbatch module", check=False).stdout == ""
    assert laptop.sh("unshare --map-auto --map-root-user id -u").stdout == "0\n"


def test_laptop_is_like_a_users(laptop):
    assert laptop.sh("nproc").stdout == "48\n"
    settings = laptop.sh("pip config list").stdout
    assert "find-links" not in settings and "file:" not in settings
    with tarfile.open(SOFTWARE / "debian-bookworm.tar") as base:
        assert not [name for name in base.getnames() if "ca-certificates" in name]


def test_signals_reach_a_started_command(laptop):
    process = laptop.spawn(["bash", "-c", "trap 'exit 7' INT; echo $$; while :; do sleep .1; done"])
    assert int(process.stdout.readline()) == process.pid
    process.send_signal(signal.SIGINT)
    assert process.wait() == 7


def test_laptop_and_cluster_cannot_see_each_others_files(laptop, cluster):
    on_laptop = laptop.write("file", "")
    on_cluster = cluster.login.write(cluster.scratch / "file", "")
    assert not laptop.path(on_cluster).exists()
    assert laptop.run(["ssh", "testcluster", "ls", on_cluster]).stdout == f"{on_cluster}\n"
    for host in (cluster.login, *cluster.nodes):
        assert host.path(on_cluster).exists()
        for private in (on_laptop, CHECKOUT / "pyproject.toml", VENV / "bin/python"):
            assert host.run(["test", "-e", private], check=False).returncode == 1


def test_every_host_has_its_own_tmp(laptop, cluster):
    hosts = [laptop, cluster.login, *cluster.nodes]
    for folder in ("/tmp", "/var/tmp", "/dev/shm"):
        found = [host.path(folder).stat() for host in hosts]
        assert len({(stat.st_dev, stat.st_ino) for stat in found}) == len(hosts)


@pytest.mark.first_site
def test_cluster_hosts_have_no_route_out(cluster):
    for node in cluster.nodes:
        routes = node.run(["ip", "route"]).stdout.splitlines()
        assert [route.split()[0] for route in routes] == ["10.213.2.0/24"]
    assert "default" not in cluster.login.run(["ip", "route"]).stdout


@pytest.mark.first_site
def test_slurm_and_apptainer_need_a_login_shell_and_a_module(laptop, cluster):
    bare = laptop.run(["ssh", "testcluster", "command -v sbatch module apptainer"], check=False)
    assert (bare.returncode, bare.stdout) == (1, "")
    assert cluster.login.sh("command -v apptainer", check=False).returncode == 1
    assert "/usual/" in cluster.login.sh("module load apptainer && command -v apptainer").stdout


def test_a_job_gets_gpus_and_a_local_disk_on_each_node(cluster):
    task = "touch $SLURM_TMPDIR/$HOSTNAME; echo $(ls $SLURM_TMPDIR) $CUDA_VISIBLE_DEVICES"
    output = cluster.login.sh(f"srun --nodes 2 --gpus 8 bash -c '{task}'", cwd=cluster.scratch)
    assert sorted(output.stdout.splitlines()) == ["n009 0,1,2,3", "n010 0,1,2,3"]


def test_only_the_ctk_user_of_the_login_node_sees_ctk(cluster):
    find = [VENV / "bin/python", "-c", "import ctk; print(ctk.__file__)"]
    assert cluster.ctk_user().run(find).stdout.startswith(str(CHECKOUT))
    assert cluster.login.run(find, check=False).returncode == 127


@pytest.mark.full
def test_docker_builds_with_buildkit(laptop, docker):
    laptop.write("Dockerfile", "FROM debian:bookworm-slim\nRUN --mount=type=tmpfs,dst=/t id >/id\n")
    image = laptop.sh("docker buildx build --quiet .").stdout.strip()
    assert laptop.sh(f"docker run --rm {image} cat /id").stdout.startswith("uid=0")
    laptop.sh(f"docker rmi {image}")


@pytest.mark.full
@pytest.mark.first_site
def test_the_login_node_reaches_the_registry_only_on_request(laptop, cluster, registry):
    curl = ["curl", "--fail", f"https://{registry.host}/v2/library/debian/tags/list"]
    assert "bookworm-slim" in json.loads(laptop.run(curl).stdout)["tags"]
    assert cluster.login.run(curl, check=False).returncode != 0
    with registry.reachable_from_login():
        assert "bookworm-slim" in cluster.login.run(curl).stdout
        assert cluster.nodes[0].run(curl, check=False).returncode != 0


@pytest.mark.full
def test_the_private_registry_wants_a_login(laptop, docker, private_registry):
    name = f"{private_registry.host}/testbed/debian"
    laptop.run(["docker", "tag", "debian:bookworm", name])
    assert "no basic auth" in laptop.run(["docker", "push", name], check=False).stderr
    private_registry.log_in(laptop)
    laptop.sh(f"docker push {name} && docker rmi {name}")
    assert b"testbed/debian" in private_registry.get("/v2/_catalog")


@pytest.mark.full
def test_only_the_login_node_can_use_the_proxy(cluster, proxy):
    update = "mkdir -p lists/partial && apt-get -o Dir::State::Lists=$PWD/lists update"
    assert "Get:" in cluster.login.sh(update, env=proxy, cwd=cluster.scratch, check=False).stdout
    attempt = cluster.nodes[0].run(["curl", proxy["http_proxy"]], check=False)
    assert attempt.returncode == 7  # could not connect


@pytest.mark.full
def test_ssh_aliases_reach_accounts_with_their_own_habits(laptop, cluster):
    def over(alias, command):
        return laptop.run(["ssh", f"testcluster-{alias}", command], check=False)

    assert over("tcsh", "echo $shell").stdout.endswith("/tcsh\n")
    assert over("fish", "status fish-path").stdout.endswith("/fish\n")
    assert over("jump", "echo $SSH_CONNECTION").stdout.endswith("127.0.0.1 2200\n")
    chatty = over("chatty", "true")
    assert "quota" in chatty.stdout
    assert "NOTICE" in chatty.stderr
    assert "Permission denied" in over("agent", "true").stderr
    ssh.start_agent(laptop)
    assert over("agent", "whoami").stdout == "researcher\n"


@pytest.mark.full
@pytest.mark.exclusive
def test_a_second_factor_is_really_needed_and_logins_are_counted(laptop, cluster, ssh_meter):
    assert laptop.sh("ssh -o BatchMode=yes testcluster-mfa true", check=False).returncode == 255
    for _ in range(2):
        program, *arguments = laptop.argv("ssh", "testcluster-mfa", "bash -lc whoami")
        with pexpect.spawn(program, arguments) as terminal:
            terminal.expect("One-time password.*: ")
            terminal.sendline(ssh.second_factor(cluster))
            assert terminal.read().split() == [b"mfa"]
    laptop.sh("ssh testcluster true")
    assert ssh_meter.read() == ssh.Usage(authentications=3, sessions=3, login_shells=2)


@pytest.mark.full
@pytest.mark.exclusive
def test_the_link_can_be_measured_limited_and_cut(laptop, link):
    before = link.bytes_sent
    with link.limited(mbit=100):
        assert "rate 100Mbit" in laptop.sh("tc qdisc", root=True).stdout
        laptop.sh("head -c 1000000 /dev/urandom | ssh testcluster 'cat >/dev/null'")
    assert 1_000_000 < link.bytes_sent - before < 1_200_000
    session = laptop.spawn(["ssh", "testcluster", "echo connected; sleep 60"])
    assert session.stdout.readline() == "connected\n"
    with link.cut():
        assert session.wait() == 255
        assert laptop.sh("ssh -o ConnectTimeout=1 testcluster true", check=False).returncode == 255
    laptop.sh("ssh testcluster true")


@pytest.mark.full
def test_a_small_disk_fills_up_on_every_cluster_host(cluster):
    with faults.small_disk(cluster.login, cluster.scratch / "small", megabytes=1) as disk:
        fill = f"head -c 2000000 /dev/zero >{disk.path}/file"
        assert "No space left" in cluster.nodes[0].sh(fill, check=False).stderr
        disk.resize(megabytes=4)
        cluster.nodes[1].sh(fill)
        assert cluster.login.path(disk.path / "file").stat().st_size == 2_000_000


@pytest.mark.full
@pytest.mark.exclusive
def test_a_node_can_lose_a_file_and_gain_a_driver(cluster):
    node, other = cluster.nodes
    query = "nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader"
    with faults.hidden("/dev/fuse", node), faults.stand_in_nvidia_driver(node, version="535.1"):
        assert [host.path("/dev/fuse").exists() for host in (node, other)] == [False, True]
        assert node.sh(query).stdout == "535.1, 8.0\n" * 4
        assert "stand-in-nvidia/libcuda.so.1" in node.sh("/sbin/ldconfig -p").stdout
    assert node.path("/dev/fuse").exists()
    assert "stand-in" not in node.sh("/sbin/ldconfig -p").stdout


def submit(cluster, options):
    return cluster.login.sh(f"sbatch --parsable {options}", cwd=cluster.scratch).stdout.strip()


@pytest.mark.full
@pytest.mark.exclusive
def test_cgroups_enforce_memory_on_each_node(cluster):
    with slurm.with_cgroups(cluster):
        groups = cluster.login.sh("srun --nodes 2 grep -m1 /job_ /proc/self/cgroup").stdout
        assert groups.count("/job_") == 2
        job = submit(cluster, "--mem 50M --wrap 'head -c 500M /dev/zero | tail'")
        wait_until(lambda: cluster.job(job)["JobState"] == "OUT_OF_MEMORY", timeout=30)


@pytest.mark.exclusive
@pytest.mark.full
def test_accounting_remembers_a_job_that_the_controller_forgot(cluster):
    assert "disabled" in cluster.login.sh("sacct", check=False).stderr
    with slurm.with_accounting(cluster, MinJobAge=2):
        job = submit(cluster, "--wrap 'exit 3'")
        wait_until(lambda: not cluster.slurm("scontrol", "show", "job", job, check=False))
        sacct = ["sacct", "--noheader", "--parsable2", "-X", "--format=State,ExitCode", "-j", job]
        wait_until(lambda: cluster.slurm(*sacct) == "FAILED|3:0", timeout=30)


@pytest.mark.full
@pytest.mark.exclusive
def test_a_job_outlives_the_controller_but_not_its_node(cluster):
    node = cluster.nodes[1]
    job = submit(cluster, f"--no-requeue --nodelist {node.name} --wrap 'sleep 600'")
    wait_until(lambda: cluster.job(job)["JobState"] == "RUNNING")
    with slurm.controller_down():
        assert "DOWN" in cluster.slurm("scontrol", "ping", check=False)
    assert cluster.job(job)["JobState"] == "RUNNING"
    with slurm.node_dead(cluster, node):
        wait_until(lambda: cluster.job(job)["JobState"] == "NODE_FAIL", timeout=30)
    assert cluster.login.sh(f"srun --nodelist {node.name} hostname").stdout == f"{node.name}\n"


@pytest.mark.second_site
def test_the_second_site_differs_in_every_way_that_it_claims(
    second_user, second_root, cluster, debian_mirror, real_torch_index
):
    login, node = cluster.login_as("colleague"), cluster.nodes[0]

    # The laptop, its alias and its link.
    assert second_user.sh("docker --version", check=False).returncode == 126
    assert (
        second_user.sh(f"ssh second 'cd {second_root} && touch a && whoami'").stdout
        == "colleague\n"
    )
    by_name = second_user.sh("ssh -o BatchMode=yes colleague@second.test true", check=False)
    assert "Permission denied (publickey)" in by_name.stderr
    round_trips = []
    for _ in range(5):
        start = time.monotonic()
        socket.create_connection((LOGIN_ADDRESS, 22)).close()
        round_trips.append(time.monotonic() - start)
    assert 0.05 <= min(round_trips) < 0.1

    # Its software.
    assert " 24.11." in login.sh("sinfo --version").stdout
    assert all(host.sh("echo $BASH_VERSION").stdout.startswith("4.") for host in (login, node))
    programs = "module load singularity; command -v apptainer python3 gcc; module -t avail 2>&1"
    assert login.sh(programs).stdout.split() == [
        "/opt/modules:",
        "singularity/",
        "singularity/3.8.6",
    ]
    assert "3.8.6" in node.sh("module load singularity && singularity --version").stdout
    assert login.run(["cat", "/etc/subuid", "/etc/subgid"]).stdout == ""
    assert cluster.ctk_user().ctk("--version").stdout.startswith("ctk ")

    # /data is bound both ways, and nobody can make a folder in it.
    login.sh("mkdir -p bare/{usr,etc} && cp -P /bin /lib* bare", cwd=second_root)
    look = "singularity exec --bind /usr bare cat /data/README"
    assert (
        "data sets"
        in login.sh(
            f"module load singularity; env -u SINGULARITY_BIND {look}", cwd=second_root
        ).stdout
    )
    on_node = node.sh("echo $SINGULARITY_BIND; mkdir /data/mine", check=False)
    assert on_node.stdout == "/data\n" and "Permission denied" in on_node.stderr

    # Its rules and nodes.
    def trial(options, user=login):
        return user.sh(f"sbatch --test-only {options} --wrap true", check=False).stderr

    assert "must name an account" in trial("--gres gpu:1")
    assert "must ask for a GPU" in trial("--account lab")
    assert "to start at" in trial("", cluster.login)
    for request in ("--gres gpu:1", "--gpus-per-node 1", "--gres shard:1"):
        assert "to start at" in trial(f"--account lab {request}")
    whole_node = "--account lab --gres gpu:a100:4"
    assert "to start at" in trial(f"{whole_node} --cpus-per-task 16 --mem 256000")
    for with_reserved in ("--cpus-per-task 20", "--mem 320000"):
        assert "configuration is not available" in trial(f"{whole_node} {with_reserved}")
    slices = login.sh("srun --account lab --gres gpu:a100_1g.5gb:28 hostname")
    assert slices.stdout == "n011\n"

    # Its network.
    registries = (
        "mkdir -p lists/partial && apt-get -o Dir::State::Lists=$PWD/lists update --error-on=any"
    )
    assert "Get:" in login.sh(registries, cwd=second_root).stdout
    for url in (f"https://{debian_mirror.host}/v2/", f"{real_torch_index.url}/cpu/torch/"):
        login.run(["curl", "--fail", url])
        assert node.run(["curl", url], check=False).returncode == 7  # could not connect
    assert node.run(["ip", "route"]).stdout.split()[0] == "10.213.2.0/24"


CRASHES = """
    traces() { ip -brief link; ip route; findmnt --list; ps -e -o comm | sort; }
    before=$(traces)

    ci/cluster up &
    until [[ -s $CTK_TEST_DIR/state/login.ready ]]; do sleep 0.01; done
    kill -KILL $(ps -o pid= --ppid $!) $!
    if ci/cluster status; then exit 1; fi

    ci/cluster up
    ci/cluster exec laptop ssh testcluster 'bash -lc "sbatch --wrap sleep\\ 600"'
    ci/cluster exec laptop setsid --fork sleep 600
    for host in laptop login; do kill -KILL "$(cut -d' ' -f1 "$CTK_TEST_DIR/state/$host.pid")"; done
    ci/cluster down
    for _ in {1..50}; do [[ $(traces) == "$before" ]] && exit; sleep 0.1; done
    diff <(echo "$before") <(traces)
"""


@pytest.mark.full
def test_a_crashed_bed_starts_again_and_leaves_nothing(testbed, tmp_path):
    """On a second bed, inside namespaces that hide the one that the other tests are using."""
    bed.control("install")
    for kept in (VENV, SOFTWARE):
        (tmp_path / kept.name).symlink_to(kept)
    machine = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = ["env", f"CTK_TEST_DIR={tmp_path}", "bash", "-euc", CRASHES]
    subprocess.run([*machine, *script], cwd=CHECKOUT, stdin=subprocess.DEVNULL, check=True)
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"admin.lock", "cache", "software", "venv"}
