"""What a script finds in its container, on this machine, over SSH and from a login node."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from support import wait_until
from support.jobs import (
    PYTORCH,
    fetched,
    finish,
    log_of,
    reports,
    wait,
    wait_for_output,
    write_script,
)
from support.marks import only_in_full

REPORT = """
    import json, os, site, socket, sys
    report = {"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(),
              "user_site": site.ENABLE_USER_SITE, "host": socket.gethostname()}
    json.dump(report, open(f"/outputs/{socket.gethostname()}.json", "w"))
"""
AWKWARD = [
    "two words",
    "",
    'it\'s "quoted"',
    "a,b=c,d",
    "$(touch /outputs/ran) `touch /outputs/ran` $HOME",
    "line\n#SBATCH --nodes=9\n",
    "naïve 数据 😀",
    "back\\slash\ttab\r",
    '{"json": [1, "x"]}',
    " * ; & | ! % {{ x }} ",
    "--gpus",
    "--",
    "--log",
    "a$$b ${local_rank}",
]


@pytest.mark.parametrize("who", ["local_user", "user", "login_user"])
def test_arguments_and_values_arrive_byte_for_byte(who, request, cluster):
    user = request.getfixturevalue(who)
    write_script(user, REPORT)
    env = {f"VALUE_{number}": value for number, value in enumerate(AWKWARD)}
    flags = [word for name, value in env.items() for word in ("--env", f"{name}={value}")]

    run = finish(user, *flags, "job.py", *AWKWARD)

    (report,) = reports(user, run)
    assert report["argv"] == AWKWARD
    assert {name: report["env"].get(name) for name in env} == env
    assert not (fetched(user, run) / "outputs/ran").exists()


@pytest.mark.full
def test_torchrun_leaves_arguments_alone_too(local_user):
    local_user.write("ctk.toml", PYTORCH)
    write_script(local_user, REPORT)

    run = finish(local_user, "--launcher", "torchrun", "job.py", *AWKWARD[::-1])

    assert reports(local_user, run)[0]["argv"] == AWKWARD[::-1]


@pytest.mark.first_site  # its dead proxy would keep ctk from fetching a runtime
def test_the_submitters_environment_changes_nothing(login_user, cluster):
    """As when ctk is run from inside another job, by somebody with a crowded .bashrc."""
    write_script(login_user, REPORT)
    inherited = {
        "SLURM_JOB_ID": "999999",
        "SLURM_MEM_PER_CPU": "100",
        "SLURM_CPUS_PER_TASK": "7",
        "SLURM_TMPDIR": "/nowhere",
        "SBATCH_PARTITION": "no-such-partition",
        "SBATCH_TIMELIMIT": "1",
        "SBATCH_EXPORT": "NONE",
        "APPTAINER_BIND": "/no/such/folder",
        "APPTAINER_CONTAINALL": "1",
        "APPTAINERENV_INJECTED": "1",
        "SINGULARITYENV_INJECTED_TOO": "1",
        "APPTAINERENV_LD_PRELOAD": "/no/such/tracker.so",
        "PYTHONPATH": "/host/packages",
        "CC": "/host/gcc",
        "SSL_CERT_FILE": "/etc/pki/host.pem",
        "https_proxy": "http://proxy.test:1",
        "NCCL_DEBUG": "INFO",
        "TMPDIR": str(cluster.scratch),
    }
    options = ("--nodes", "2", "--mem", "1G", "--time", "7", "--partition", "notmpdir")

    run = finish(login_user, *options, "job.py", env=inherited)

    assert cluster.job(run["job_id"])["TimeLimit"] == "00:07:00"
    assert "ignoring the inherited $APPTAINER_BIND" in run["log"]
    assert "LD_PRELOAD, which does not load" in run["log"]
    first, second = reports(login_user, run)
    assert [first["env"]["SLURM_NODEID"], second["env"]["SLURM_NODEID"]] == ["0", "1"]
    env = second["env"]
    assert not env.keys() & {"INJECTED", "INJECTED_TOO", "LD_PRELOAD", "PYTHONPATH", "CC"}
    assert not env.keys() & {"SSL_CERT_FILE", "CUDA_VISIBLE_DEVICES"}
    assert (env["SLURM_JOB_ID"], env["NCCL_DEBUG"]) == (run["job_id"], "INFO")
    assert env["https_proxy"] == "http://proxy.test:1"
    assert {"n009", "n010", env["MASTER_ADDR"]} <= set(env["no_proxy"].split(","))
    assert (env["LANG"], second["user_site"]) == ("C.UTF-8", False)


@pytest.mark.parametrize("partition", [*only_in_full("main"), "notmpdir"])
def test_each_node_has_scratch_that_is_gone_afterwards(user, cluster, partition):
    write_script(
        user,
        """
        import os, pathlib, socket, time
        assert os.environ["TMPDIR"] == os.environ["SLURM_TMPDIR"]
        pathlib.Path(os.environ["SLURM_TMPDIR"], f"{os.environ['CTK_RUN_ID']}.mark").touch()
        print("marked")
        while not os.path.exists("/outputs/go"): time.sleep(0.1)
        """,
    )
    run = user.json("run", "--nodes", "2", "--mem", "1G", "--partition", partition, "job.py")
    wait_for_output(cluster, run, "marked", count=2)

    def marks():
        find = f"find /tmp /localscratch -name {run['id']}.mark -o -name 'ctk-{run['id']}*'"
        return [node.sh(find, check=False).stdout for node in cluster.nodes]

    place = "/localscratch/" if partition == "main" else "/tmp/ctk-"
    assert all(found.startswith(place) and found.count(".mark") == 1 for found in marks())
    cluster.login.write(f"{run['folder']}/outputs/go", "")
    wait(user, run)
    assert marks() == ["", ""]


def test_a_queued_job_keeps_its_code_and_its_writes_stay_its_own(user, cluster):
    user.sh("git init -q . && echo .env > .gitignore && echo TOKEN=1 > .env")
    user.write(".ctkignore", "notes/\n")
    user.write("notes/big.txt", "not code")
    user.write("story.txt", "original")
    user.write("old.txt", "removed before the second run")
    script = """
        import os
        print("VERSION", sorted(os.listdir("..")), open("../story.txt").read(), os.getcwd())
        open("../story.txt", "a").write(" and more")
        """
    write_script(user, script.replace("VERSION", "first"), "sub/job.py")
    first = user.json("run", "--sbatch=--hold", "job.py", cwd="sub")
    write_script(user, script.replace("VERSION", "second"), "sub/job.py")
    user.sh("rm old.txt")

    second = finish(user, "job.py", cwd="sub")
    cluster.slurm("scontrol", "release", first["job_id"])
    wait(user, first)

    files = [".ctkignore", ".gitignore", "ctk.toml", "old.txt", "story.txt", "sub"]
    assert f"first {files} original /workspace/sub" in log_of(user, first)
    files.remove("old.txt")
    assert f"second {files} original /workspace/sub" in second["log"]
    assert user.path("story.txt").read_text() == "original"
    workspace = fetched(user, first) / "workspace"
    assert {p.name: p.read_text() for p in workspace.iterdir()} == {
        "story.txt": "original and more"
    }


def test_the_script_runs_again_without_ctk(user, cluster):
    write_script(user, "import os; print('attempt', os.environ['CTK_ATTEMPT'], 'says hello')")
    run = finish(user, "job.py")

    cluster.login.sh(f"cd / && sbatch {run['folder']}/job.sh")

    wait_for_output(cluster, run, "attempt 2 says hello")


@pytest.mark.parametrize("place", ["tc", *only_in_full("local")])
def test_a_dry_run_is_the_submitted_script_but_for_the_names_of_what_it_skips(user, place):
    write_script(user, "pass")
    user.write("set/a.txt", "A")
    options = ("--cluster", place, "--stage", "set=local:set", "--requeue", "1", "job.py", "a b")
    run = finish(user, *options)
    shown = user.json("show")

    dry = user.ctk("run", "--dry-run", *options).stdout

    submitted = shown["script"].replace(shown["image"]["digest"].removeprefix("sha256:"), "DIGEST")
    submitted = re.sub(r"code_layers=\(\w+\)", "code_layers=(LAYER)", submitted)
    assert submitted.replace(run["id"], re.search(r"run_id=(\w+)", dry)[1]) == dry


def test_show_prints_the_srun_and_apptainer_commands(user):
    finish(user, "--nodes", "2", "--mem", "1G", "echo", "a b")

    printed = user.ctk("show").stdout.partition("Attempt 1 ran:\n")[2]

    commands = [shlex.split(line) for line in printed.splitlines()]
    assert [Path(words[0]).name for words in commands] == ["srun"] * 3 + ["apptainer"] * 2
    assert [words[-2] for words in commands] == ["prepare", "run", "finish", "echo", "echo"]
    assert "--nodes=2" in commands[1] and commands[-1][-1] == "a b"


def test_a_secret_reaches_the_job_and_nothing_else(user, cluster):
    secret = "s3cr3t 'value'\n$(id)"
    write_script(
        user,
        """
        import os, time
        print("reversed", ascii(os.environ["API_KEY"][::-1]))
        while not os.path.exists("/outputs/go"): time.sleep(0.1)
        """,
    )
    run = user.json("run", "--secret", "API_KEY", "job.py", env={"API_KEY": secret})
    wait_for_output(cluster, run, f"reversed {secret[::-1]!a}")

    def holders(host, *folders):
        return host.run(["grep", "-rls", "s3cr3[t]", *folders], check=False).stdout.split()

    assert holders(cluster.login, run["folder"]) == [f"{run['folder']}/secrets"]
    for node in cluster.nodes:
        assert "s3cr3t" not in node.run(["ps", "-eww", "-o", "args"]).stdout
    colleague = cluster.login_as("colleague")
    assert "denied" in colleague.run(["ls", run["folder"]], check=False).stderr
    cluster.login.write(f"{run['folder']}/outputs/go", "")
    wait(user, run)
    assert holders(cluster.login, run["folder"]) == holders(user, user.folder) == []
    assert user.json("show", run["id"])["secrets"] == ["API_KEY"]

    held = user.json(
        "run", "--secret", "API_KEY", "--sbatch=--hold", "job.py", env={"API_KEY": secret}
    )
    user.ctk("cancel")
    assert holders(cluster.login, held["folder"]) == []


def test_a_local_run_exits_as_its_script_does(local_user):
    local_user.write("job.sh", b"#!/bin/bash\r\necho from $PWD\r\nexit 42\r\n")

    result = local_user.ctk("run", "job.sh", check=False)

    assert (result.returncode, "from /workspace\n" in result.stdout) == (42, True)
    assert local_user.json("status")["exit_code"] == 42


@pytest.mark.parametrize("how", ["Ctrl-C", "ctk cancel"])
def test_a_local_run_can_be_stopped(local_user, how):
    write_script(local_user, "import os, time; print('pid', os.getpid()); time.sleep(600)")
    running = local_user.start("run", "job.py")
    pid = next(line for line in running.stdout if line.startswith("pid")).split()[1]

    if how == "Ctrl-C":
        os.killpg(running.pid, 2)
    else:
        assert local_user.json("cancel")["state"] == "cancelled"

    assert running.wait(60) != 0
    wait_until(lambda: not Path(f"/proc/{pid}").exists())
    assert local_user.json("status")["state"] == "cancelled"


@pytest.mark.full
def test_root_in_a_container_can_run(local_user):
    image = local_user.json("build", "python")["path"]
    write_script(local_user, "print('hello from', __file__)")
    own_files = {"CTK_HOME": str(local_user.folder / "root")}

    run = finish(local_user, "--image", image, "job.py", root=True, env=own_files)

    assert "hello from /workspace/job.py" in run["log"]


def test_the_python_api_does_what_the_commands_do(user):
    write_script(user, "import sys; print('got', sys.argv[1]); open('/outputs/a', 'w').write('1')")
    program = """
import ctk, json
assert "#SBATCH --time=00:05:00" in ctk.dry_run("job.py", time="5m")
run = ctk.run("job.py", "hello", time="5m", env={"A": "b"})
ended = ctk.wait(run)
try:
    ctk.run("job.py", gpu=1)
except ctk.UsageError as error:
    refusal = str(error)
print(json.dumps([ended.state, ctk.status().id == run.id, ctk.logs(run), ctk.fetch(run).files,
                  ctk.cancel(run.job_id).state, ctk.ship("python").bytes_sent, refusal]))
"""
    state, is_latest, log, files, after_cancel, sent, refusal = json.loads(
        user.run(["python", "-c", program]).stdout
    )

    assert (state, is_latest, after_cancel, sent) == ("completed", True, "completed", 0)
    assert ("got hello" in log, sorted(files)) == (True, ["log.txt", "outputs/a"])
    assert "Did you mean 'gpus'?" in refusal


def test_syntax_that_only_the_images_python_knows_is_no_mistake(local_user):
    write_script(local_user, "type Loss = float\nprint(Loss.__name__)")  # new in 3.12
    assert "Loss" in local_user.ctk("run", "job.py").stdout


def test_mistakes_are_refused_before_anything_is_sent(newcomer, cluster):
    write_script(newcomer, "print(1)")
    write_script(newcomer, "print(", "broken.py")
    mistakes = {
        ("jbo.py",): "Did you mean 'job.py'?",
        ("broken.py",): "broken.py, line 1",
        ("--gpus", "12", "--launcher", "srun", "job.py"): "Use --gpus 8",
        ("--data", "d=/scratch/nothing", "job.py"): "/scratch/nothing does not exist",
        ("--bind", "$NO_SUCH/x:/x", "job.py"): "$NO_SUCH, used in $NO_SUCH/x, is not set",
        ("--sbatch=--constraint=nothing", "job.py"): "Invalid feature",
        ("--launcher", "torchrun", "job.py"): "has no torch",
        ("--array", "0-101", "job.py"): "allows 101 jobs",
    }

    for words, message in mistakes.items():
        result = newcomer.ctk("run", *words, check=False)
        assert result.returncode != 0 and message in result.stderr, result.stderr

    root = cluster.login.path(cluster.scratch / "ctk")
    assert [*(root / "images").iterdir(), *(root / "runs").iterdir()] == []
    assert newcomer.json("status", "--all") == []
