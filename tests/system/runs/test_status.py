"""What ctk says of a run, with and without Slurm's help."""

import pytest
from support import slurm, wait_until
from support.jobs import add_cluster, fetched, finish, wait, wait_for_output, write_script
from support.marks import only_in_full
from support.tiny import apptainer_version

SLEEP = "import time; print('working'); time.sleep(3600)"


def test_real_failures_are_explained(user, cluster):
    user.write(
        "job.py",
        "import socket, sys\n"
        "print('warning: Read-only file system, which is not the cause')\n"
        "exec(sys.argv[2])",
    )
    causes = {
        "import timm": "the Python module 'timm' is missing",
        "open('/data/set/new', 'w')": "the job wrote to a read-only path",
        "socket.getaddrinfo('models.test', 443)": "the job tried to reach the internet, and this node cannot",
        "1 / 0": "the job failed with exit code 1",
    }
    user.write("cases.jsonl", "".join(f'{{"code": "{code}"}}\n' for code in causes))

    options = ("--sweep-file", "cases.jsonl", f"--data=set={cluster.scratch}")
    run = finish(user, *options, "job.py", state="failed")

    assert [task["reason"] for task in run["tasks"]] == list(causes.values())
    assert run["tasks"][3]["error"].endswith("ZeroDivisionError: division by zero")


def test_a_pending_run_says_why_and_when(user):
    write_script(user, SLEEP)
    run = user.json("run", "--sbatch=--begin=now+3600", "job.py")

    pending = wait_until(lambda: (found := user.json("status"))["reason"] and found)

    assert "(BeginTime)" in pending["reason"] and pending["estimated_start"] > run["submitted_at"]
    assert "may start" in user.ctk("status").stdout
    assert "still pending after 1s" in user.ctk("wait", "--timeout", "1s", check=False).stderr
    assert user.json("cancel")["state"] == "cancelled"


def test_show_compares_use_with_the_request(user):
    write_script(
        user,
        """
        import time
        memory = bytearray(b"x") * (300 << 20)
        while time.process_time() < 3: pass
        time.sleep(1.5)
        """,
    )
    finish(user, "--cpus", "8", "--mem", "64G", "--time", "2d", "job.py")

    shown = user.json("show")

    assert 300 <= shown["usage"]["peak_megabytes"] < 700
    assert 2 <= shown["history"][0]["cpu_seconds"] <= 6
    assert shown["usage"]["advice"] in (f"--cpus {n} --mem 1G --time 15m" for n in (1, 2))


@pytest.mark.exclusive
@pytest.mark.parametrize("accounting", [True, *only_in_full(False)])
def test_states_stay_right_after_slurm_has_forgotten_the_jobs(user, cluster, accounting):
    write_script(
        user,
        "import sys, time; print('working'); time.sleep(int(sys.argv[1])); sys.exit(int(sys.argv[2]))",
    )
    settings = {"MinJobAge": 2}
    with (slurm.with_accounting if accounting else slurm.configured)(cluster, **settings):
        runs = [
            user.json("run", "--time=9", "job.py", *words)
            for words in ((0, 0), (0, 9), (999, 0), (999, 0))
        ]
        runs.append(user.json("run", "--sbatch=--hold", "job.py", 0, 0))
        for run in runs[2:4]:
            wait_for_output(cluster, run, "working")
        cluster.slurm("scontrol", "update", f"JobId={runs[2]['job_id']}", "EndTime=now+1")
        cluster.login.sh(f"scancel {runs[3]['job_id']} {runs[4]['job_id']}")
        wait_until(lambda: not cluster.slurm("squeue", "--noheader", "--states=all"), interval=1)

        found = user.json("status", "--all")[::-1]

    never_started = "cancelled" if accounting else "unknown"
    assert [run["state"] for run in found] == [
        "completed",
        "failed",
        "timeout",
        "cancelled",
        never_started,
    ]
    assert found[1]["exit_code"] == 9


@pytest.mark.exclusive
def test_running_out_of_memory_is_named(user, cluster):
    write_script(user, "memory = bytearray(b'x') * (2 << 30)")
    with slurm.with_cgroups(cluster):
        run = finish(user, "--mem", "200M", "job.py", state="out_of_memory")
    assert "--mem" in run["next_step"]


@pytest.mark.exclusive
def test_one_query_covers_all_runs_and_an_edit_is_one_trip(user, ssh_meter):
    write_script(user, SLEEP)
    for _ in range(2):
        user.ctk("run", "--sbatch=--hold", "job.py")
    user.write("job.py", "print('edited')")

    def cost(*words):
        before = ssh_meter.read()
        user.ctk(*words)
        after = ssh_meter.read()
        return [
            getattr(after, n) - getattr(before, n)
            for n in ("authentications", "sessions", "login_shells")
        ]

    assert cost("run", "--sbatch=--hold", "job.py") == [0, 1, 1]
    assert cost("status", "--all") == [0, 2, 1]  # one trip finds the runs of other laptops


def test_fetch_is_incremental_and_spares_the_users_files(user, cluster):
    write_script(
        user,
        """
        import os, time
        def write(path, text):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "w").write(text)
        for name in ("same", "growing", "edited here", "mine"): write(f"/outputs/{name}", "1")
        write("./lightning_logs/é\\n.txt", "1")
        os.symlink("/outputs/same", "/outputs/latest")
        os.symlink("/etc", "/outputs/escape")
        print("written")
        while not os.path.exists("/outputs/go"): time.sleep(0.1)
        for name in ("growing", "edited here"): write(f"/outputs/{name}", "22")
        """,
    )
    run = user.json("run", "job.py")
    wait_for_output(cluster, run, "written")
    user.write("home/outputs/mine", "my own")

    early = user.json("fetch", "-o", "home")
    user.write("home/outputs/edited here", "my notes")
    cluster.login.write(f"{run['folder']}/outputs/go", "")
    wait(user, run)
    late = user.json("fetch", "-o", "home")

    assert [name for name in early["files"] if "workspace" in name] == [
        "workspace/lightning_logs/é\n.txt"
    ]
    assert sorted(late["files"]) == ["outputs/go", "outputs/growing"]
    assert sorted(late["skipped"]) == ["outputs/edited here", "outputs/escape", "outputs/mine"]
    texts = {path.name: path.read_text() for path in user.path("home/outputs").iterdir()}
    assert texts == {
        "same": "1",
        "latest": "1",
        "growing": "22",
        "edited here": "my notes",
        "mine": "my own",
        "go": "",
    }


def test_without_internet_wandb_goes_offline_and_models_are_cached_on_scratch(user):
    user.write("lab.toml", "internet = false\n")
    root = add_cluster(user, "--site", "lab.toml")["root"]
    user.write("ctk.toml", '[image]\nextends = "python"\npip = ["wandb"]\n')
    write_script(
        user,
        """
        import os, wandb
        wandb.init(project="test", settings=wandb.Settings(x_disable_stats=True)).log({"loss": 1})
        print("cache", os.environ["XDG_CACHE_HOME"], os.access(os.environ["XDG_CACHE_HOME"], os.W_OK))
        """,
    )

    run = finish(user, "--env", "WANDB_ERROR_REPORTING=false", "job.py")
    hint = user.ctk("fetch").stderr

    (offline_run,) = (fetched(user, run) / "outputs/wandb").glob("offline-run-*")
    assert "wandb sync /" in hint and offline_run.name in hint
    assert list(offline_run.glob("*.wandb"))
    assert f"cache {root}/cache True" in run["log"]


def test_a_damaged_record_is_read_again_from_the_runs_folder(local_user):
    write_script(local_user, "pass")
    first, second = finish(local_user, "job.py"), finish(local_user, "job.py")
    (record,) = local_user.path(local_user.folder).glob(f"state/ctk/runs/*{second['id']}/run.json")
    record.write_bytes(record.read_bytes()[:50])

    runs = local_user.json("status", "--all")

    assert [(run["id"], run["state"]) for run in runs] == [
        (second["id"], "completed"),
        (first["id"], "completed"),
    ]


@pytest.mark.first_site  # it expects the site's Apptainer
def test_doctor_runs_things_and_gives_remedies(user):
    checks = {(check["where"], check["name"]): check for check in user.json("doctor")}
    add_cluster(user, "--setup", "export SBATCH_PARTITION=short")
    crowded = user.ctk("doctor").stdout
    user.ctk("cluster", "add", "tc", "--root", "/proc/ctk", check=False)
    broken = user.ctk("doctor", check=False)

    assert checks["local", "containers"]["ok"] and checks["tc", "Slurm"]["ok"]
    assert checks["tc", "containers"]["detail"].startswith(
        f"apptainer {apptainer_version()} (module apptainer) runs"
    )
    assert all(check["ok"] or check["remedy"] for check in checks.values())
    assert "sets SBATCH_PARTITION" in crowded
    assert broken.returncode == 1 and "--root DIR" in broken.stdout
