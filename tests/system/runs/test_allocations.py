"""`ctk alloc`, the runs inside it, and the ways into a running job."""

import os
import re

import pexpect
import pytest
from support import VENV, slurm
from support.host import wait_until
from support.jobs import (
    PYTHON,
    PYTORCH,
    TWO_NODES,
    fetched,
    finish,
    log_of,
    wait,
    wait_for_output,
    write_script,
)

# The test cluster's GPUs exist only for the scheduler, which numbers them all the same.
HOLD_GPUS = """
    import os, pathlib, time
    print("gpus", os.environ["CUDA_VISIBLE_DEVICES"], "on", os.uname().nodename, flush=True)
    while not pathlib.Path("/tmp/go").exists():
        time.sleep(0.1)
"""


def alloc(user, *options):
    return user.json("alloc", "--time", "20m", *options)


def on_terminal(user, *words):
    program, *arguments = user.argv(VENV / "bin/ctk", *words, env={"TERM": "xterm"})
    return pexpect.spawn(program, arguments, encoding="utf-8", timeout=300)


def place_of(user, cluster, run):
    wait_for_output(cluster, run, "gpus ")
    gpus, node = re.search(r"gpus (\S*) on (\S+)", log_of(user, run)).groups()
    return {(node, gpu) for gpu in gpus.split(",")}


def test_edit_after_edit_runs_in_one_allocation(user, cluster):
    cluster.login.write(cluster.scratch / "pets/labels.txt", "cat dog")
    stage = ("--stage", f"pets={cluster.scratch}/pets")
    held = alloc(user, "--gpus", "2", "--mem", "2G", *stage)
    inside = ("--in", held["id"])

    write_script(user, "open('/tmp/left', 'w'); raise SystemExit(3)")
    failed = finish(user, *inside, "job.py", state="failed")
    write_script(
        user,
        """
        import os, shutil
        shutil.copy("/data/pets/labels.txt", "/outputs")
        print("left over:", os.path.exists("/tmp/left"))
        """,
    )
    mended = finish(user, *inside, "job.py")

    assert (failed["status"], failed["allocation"], mended["job_id"]) == (
        3,
        held["id"],
        held["job_id"],
    )
    assert "'pets' is already staged" in mended["log"] and "left over: False" in mended["log"]
    assert (fetched(user, mended) / "outputs/labels.txt").read_text() == "cat dog"

    write_script(user, HOLD_GPUS)
    first, second, third = (user.json("run", *inside, "--gpus", "1", "job.py") for _ in range(3))
    freed = place_of(user, cluster, first)
    assert len(freed | place_of(user, cluster, second)) == 2
    assert "other runs in its allocation" in user.json("status", third["id"])["reason"]
    assert user.json("cancel", first["id"])["state"] == "cancelled"
    assert place_of(user, cluster, third) == freed

    seen = user.ctk(
        "exec", second["id"], "--", "sh", "-c", "cat; exit 9", input="a\0b", check=False
    )
    assert (seen.returncode, seen.stdout) == (9, "a\0b")
    seen = user.ctk(
        "exec", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; cat /data/pets/*; touch /tmp/go"
    )
    assert seen.stdout == f"{next(iter(freed))[1]}\ncat dog"
    wait(user, third)

    user.ctk("cancel", held["id"])
    wait(user, second, "cancelled")
    assert "has ended" in user.ctk("run", *inside, "job.py", check=False).stderr


@pytest.mark.parametrize("place", ["local", pytest.param("tc", marks=pytest.mark.full), "held"])
def test_a_breakpoint_has_the_terminal(user, place):
    write_script(user, "x = 6 * 7\nbreakpoint()\nprint('then', x)\nraise SystemExit(x)")
    held = alloc(user, "--idle", "2m") if place == "held" else None
    where = ("--in", held["id"]) if held else ("--cluster", place)

    with on_terminal(user, "run", "-i", *where, "job.py") as terminal:
        terminal.expect_exact("(Pdb) ")
        terminal.sendintr()
        terminal.expect("KeyboardInterrupt")
        terminal.sendline("x = x + 1")
        terminal.sendline("continue")
        terminal.expect("then 43")
        terminal.expect(pexpect.EOF)

    assert terminal.exitstatus == 43
    assert "then 43" in user.ctk("logs").stdout
    if held:
        with on_terminal(user, "shell", "--in", held["id"]) as terminal:
            terminal.expect("> ")
            user.write("new.txt", "from the laptop")
            terminal.sendline("until cat new.txt; do sleep 0.2; done 2>/dev/null; exit 7")
            terminal.expect("from the laptop")
            terminal.expect(pexpect.EOF)
        assert terminal.exitstatus == 7
        user.ctk("cancel", held["id"])


def test_an_idle_allocation_ends_by_itself(user, cluster):
    held = alloc(user, "--idle", "1s")

    wait_for_output(cluster, held, "released after 1 idle seconds")

    assert "has ended" in user.ctk("run", "--in", held["id"], "--", "true", check=False).stderr
    assert [run["id"] for run in user.json("status", "--all")] == [wait(user, held)["id"]]


@pytest.mark.full
def test_a_command_keeps_an_allocation_and_an_unused_shell_does_not(user, cluster):
    held = alloc(user, "--idle", "15s")
    user.ctk("exec", "--", "sleep", "25")

    with on_terminal(user, "shell", "--in", held["id"]) as terminal:
        terminal.expect("> ")
        terminal.expect(pexpect.EOF)

    wait(user, held)


@pytest.mark.full
def test_runs_share_several_nodes_and_get_a_changed_image(user, cluster):
    partition = ("--partition", "notmpdir")
    held = alloc(user, "--gpus", "4", *TWO_NODES, *partition)
    inside = ("--in", held["id"])
    write_script(user, HOLD_GPUS)
    sweep = user.json("run", *inside, "--gpus", "2", "--array", "0-2", "job.py")
    wait_until(lambda: log_of(user, sweep).count("gpus ") == 2, timeout=120)
    assert set(re.findall(r"on (n0\d+)$", log_of(user, sweep), re.MULTILINE)) == {"n009", "n010"}
    for task in "102":
        user.ctk("exec", sweep["id"], "--task", task, "--", "touch", "/tmp/go")
    wait(user, sweep)

    user.write("ctk.toml", PYTORCH)
    write_script(
        user,
        """
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.ones(1)
        dist.all_reduce(total)
        print("ranks", int(total), "gpus", len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
        """,
    )
    assert (
        finish(user, *inside, "--gpus", "2", "--nodes", "2", "job.py")["log"].count(
            "ranks 2 gpus 1"
        )
        == 2
    )
    assert finish(user, *inside, "job.py")["log"].count("ranks 4 gpus 2") == 4

    user.write("ctk.toml", PYTHON)
    write_script(user, HOLD_GPUS)
    stopped, cut_off = (user.json("run", *inside, "--launcher", "srun", "job.py") for _ in range(2))
    wait_for_output(cluster, stopped, "gpus ", count=4)
    user.ctk("cancel", stopped["id"])
    wait_for_output(cluster, cut_off, "gpus ", count=4)
    assert (
        user.ctk("exec", "--node", "n010", "--", "sh", "-c", "uname -n; echo $RANK").stdout
        == "n010\n\n"
    )
    user.ctk("cancel", held["id"])
    wait(user, cut_off, "cancelled")
    for node in cluster.nodes:
        for run in (held, sweep, stopped, cut_off):
            assert not list(node.path("/tmp").glob(f"ctk-{run['id']}-*"))


@pytest.mark.full
@pytest.mark.parametrize("place", ["tc", "local"])
def test_a_visit_does_not_disturb_a_job(user, cluster, place):
    write_script(user, "import os, time\nwhile not os.path.exists('/tmp/go'): time.sleep(0.1)")
    user.env["TOKEN"] = "s3cret"
    options = ("--cluster", place, "--env", "A=b ! \\ 'c'", "--secret", "TOKEN")
    job = user.start("run", "--follow", *options, "job.py")
    wait_until(lambda: user.json("status", "--all"), timeout=120)
    user.write("job.py", "edited")

    seen = user.ctk(
        "exec", "--", "sh", "-c", 'printf "%s\\n" "$A" $TOKEN $PWD "$0"; head -c 6 job.py', "x\n!y"
    )
    assert seen.stdout == "b ! \\ 'c'\ns3cret\n/workspace\nx\n!y\nimport"
    assert user.ctk("exec", "--", "false", check=False).returncode == 1
    left = user.start("exec", "--", "sh", "-c", "echo $$; exec sleep 600")
    pid = left.stdout.readline().strip()
    os.killpg(left.pid, 2)
    left.communicate()
    wait_until(lambda: user.ctk("exec", "--", "test", "-e", f"/proc/{pid}", check=False).returncode)

    user.ctk("exec", "--", "touch", "/tmp/go", check=False)
    job.communicate()
    assert job.returncode == 0
    assert "is not running any more" in user.ctk("exec", "--", "true", check=False).stderr


@pytest.mark.full
@pytest.mark.exclusive
@pytest.mark.first_site
def test_a_run_that_is_out_of_memory_or_time_spares_its_allocation(user, cluster):
    with slurm.with_cgroups(cluster):
        held = alloc(user, "--mem", "300M")
        inside = ("--in", held["id"])
        finish(user, *inside, "--", "python", "-c", "b'x' * 2**30", state="out_of_memory")
        finish(user, *inside, "--time", "3s", "--", "sleep", "600", state="timeout")
        finish(user, *inside, "--", "true")
        user.ctk("cancel", held["id"])


@pytest.mark.full
def test_a_closed_terminal_and_a_time_limit_free_the_gpus(user, cluster):
    held = alloc(user, "--gpus", "2", *TWO_NODES)
    inside = ("--in", held["id"])
    write_script(user, "breakpoint()")
    with on_terminal(user, "run", "-i", *inside, "--gpus", "1", "job.py") as terminal:
        terminal.expect_exact("(Pdb) ")
    wait(user, user.json("status"), "cancelled")

    work = ("--", "sh", "-c", "echo saved >/tmp/model; exec sleep 600")
    ended = finish(user, *inside, "--time", "15s", "--keep", "model", *work, state="timeout")

    assert (fetched(user, ended) / "outputs/model").read_text() == "saved\n"
    user.ctk("cancel", held["id"])


@pytest.mark.full
@pytest.mark.exclusive
def test_a_run_is_preempted_with_its_allocation(user, cluster):
    held = alloc(user, "--partition", "low", "--gpus", "8", *TWO_NODES)
    write_script(user, HOLD_GPUS)
    run = user.json("run", "--in", held["id"], "job.py")
    wait_for_output(cluster, run, "gpus ", count=2)

    user.ctk("run", "--partition", "high", "--gpus", "4", "--", "true")

    wait(user, run, "preempted")
    wait(user, held, "preempted")


@pytest.mark.full
def test_a_local_run_at_a_breakpoint_can_be_cancelled(local_user):
    write_script(local_user, "breakpoint()")

    with on_terminal(local_user, "run", "-i", "job.py") as terminal:
        terminal.expect_exact("(Pdb) ")
        assert local_user.json("cancel")["state"] == "cancelled"
        terminal.expect(pexpect.EOF)
