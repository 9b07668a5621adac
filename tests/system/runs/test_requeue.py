"""Jobs that outlast time limits and preemption."""

from contextlib import nullcontext

import pytest
from support import slurm, wait_until
from support.jobs import PYTORCH, finish, log_of, wait, wait_for_output, write_script
from support.marks import only_in_full
from support.training import assert_same_weights, prepare_digits

TWO_NODES = ("--nodes", "2", "--cpus", "1", "--mem", "8G")
ATTEMPT = "import os, signal, sys, time\nattempt = int(os.environ['CTK_ATTEMPT'])\n"


@pytest.mark.exclusive
@pytest.mark.parametrize("tracking", ["linuxproc", *only_in_full("cgroup")])
def test_training_stopped_by_a_time_limit_and_a_preemption_ends_as_if_it_never_was(
    user, cluster, tracking
):
    digits = prepare_digits(user)
    train = ("resumable.py", "--workers", "2", "--steps", "100")
    with slurm.with_cgroups(cluster) if tracking == "cgroup" else nullcontext():
        undisturbed = finish(user, *TWO_NODES, *digits, *train)
        # The warning comes after 20 seconds, and leaves ranks that start slowly time to answer it.
        limit = ("--partition", "low", "--time", "4", "--warn", "220s", "--requeue", "2")
        run = user.json("run", *TWO_NODES, *limit, *digits, *train, "--pause", "0.25")

        wait_for_output(cluster, run, "stopped (timeout)")
        cluster.slurm("scontrol", "update", f"JobId={run['job_id']}", "TimeLimit=30")
        wait_for_output(cluster, run, "resuming after step", count=2)
        cluster.login.sh("sbatch --partition=high --exclusive --nodes=2 -o /dev/null --wrap=true")
        ended = wait(user, run)

    log = log_of(user, run)
    assert log.index("stopped (timeout)") < log.index("stopped (preempted)")
    assert ended["attempts"] == 3 and ended["history"][0]["exit_code"] == 75
    assert "resuming" not in log_of(user, run, "--attempt", "1")
    assert log_of(user, run, "--attempt", "2", "--rank", "1").count("resuming") == 1
    assert_same_weights(user, run, undisturbed, tolerance=0)


@pytest.mark.full
@pytest.mark.exclusive
def test_a_preemptions_grace_time_is_used_where_only_the_task_is_told(user, cluster):
    write_script(
        user,
        ATTEMPT
        + "print('working')\n"
        + "while attempt == 1 and not os.path.exists(os.environ['CTK_STOP_FILE']): time.sleep(0.1)\n"
        + "sys.exit(75 if attempt == 1 else 0)",
    )
    with slurm.with_cgroups(cluster, SlurmctldParameters="preempt_send_user_signal"):
        run = user.json("run", *TWO_NODES, "--partition", "low", "--requeue", "1", "job.py")
        wait_for_output(cluster, run, "working", count=2)
        cluster.login.sh("sbatch --partition=high --exclusive --nodes=2 -o /dev/null --wrap=true")
        ended = wait(user, run)

    assert [attempt["exit_code"] for attempt in ended["history"]] == [75, 0]
    assert "stopped (preempted)" in log_of(user, run)


def test_the_signal_reaches_the_ranks_and_nothing_else(user, cluster):
    user.write("ctk.toml", PYTORCH)
    write_script(
        user,
        """
        import os, signal, sys, time, torch
        told = []
        signal.signal(signal.SIGUSR1, lambda *_: told.append(os.path.exists(os.environ["CTK_STOP_FILE"])))
        def unprotected(_): signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1, worker_init_fn=unprotected))
        next(batches)
        print("ready")
        while not told: time.sleep(0.1)
        for _ in range(20): next(batches)
        import wave  # from the image, whose mount has to be alive
        print("told", told)
        sys.exit(75)
        """,
    )
    options = ("--launcher", "torchrun", "--time", "20", "--warn", "90s", "--signal", "usr1")
    run = user.json("run", *TWO_NODES, *options, "job.py")
    wait_for_output(cluster, run, "ready", count=2)

    # Slurm's notice to job.sh starts the warning. By the clock, it could come before the handler.
    cluster.login.sh(f"scancel --batch --signal=USR1 {run['job_id']}")
    ended = wait(user, run, "timeout")

    assert log_of(user, run).count("told [True]") == 2
    assert (ended["exit_code"], "ctk resume" in ended["next_step"]) == (75, True)


@pytest.mark.full
def test_ranks_that_start_after_the_warning_still_get_the_signal(user):
    user.write("ctk.toml", PYTORCH)
    write_script(
        user,
        """
        import signal, sys, time, torch
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(75))
        time.sleep(3600)
        """,
    )
    options = ("--launcher", "torchrun", "--time", "4", "--warn", "239s", "--signal", "usr1")

    assert finish(user, *TWO_NODES, *options, "job.py", state="timeout")["exit_code"] == 75


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "signal"), [("job.py", ()), ("deaf.py", ("--signal", "USR1"))], ids=["saves", "dies"]
)
def test_the_ranks_of_the_users_own_torchrun_are_stopped_and_requeued(
    user, cluster, script, signal
):
    user.write("ctk.toml", PYTORCH)
    waits = (
        "print('ready')\nwhile not os.path.exists(os.environ['CTK_STOP_FILE']): time.sleep(0.1)\n"
    )
    write_script(user, f"{ATTEMPT}{waits}sys.exit(75)")
    write_script(user, f"{ATTEMPT}print('ready')\ntime.sleep(3600)", "deaf.py")
    user.write("go.sh", f"[ $CTK_ATTEMPT = 2 ] || torchrun {script} && echo went on")

    run = user.json("run", *TWO_NODES, "--time", "20", "--requeue", "1", *signal, "go.sh")
    wait_for_output(cluster, run, "ready", count=2)
    cluster.login.sh(f"scancel --batch --signal=USR1 {run['job_id']}")
    ended = wait(user, run)

    first = log_of(user, run, "--attempt", "1")
    assert [attempt["exit_code"] for attempt in ended["history"]] == [138 if signal else 75, 0]
    assert "went on" not in first and "Traceback" not in first
    assert ("died of USR1, because it has no handler" in first) == bool(signal)


def test_a_script_that_ignores_the_stop_file_is_stopped_and_requeued(user):
    write_script(user, ATTEMPT + "time.sleep(3600 if attempt == 1 else 0)")

    run = finish(user, "--time", "1", "--warn", "55s", "--requeue", "1", "job.py")

    assert [attempt["exit_code"] for attempt in run["history"]] == [143, 0]
    assert "DUE TO TIME LIMIT" not in run["log"]


@pytest.mark.parametrize("place", ["tc", *only_in_full("local")])
def test_requeues_run_out_and_resume_goes_on(user, place):
    write_script(
        user, ATTEMPT + "print(attempt, file=open('/outputs/n', 'a'))\nsys.exit(75 * (attempt < 3))"
    )
    user.write("helper.py", "")
    stopped = finish(user, "--cluster", place, "--requeue", "1", "job.py", state="failed")
    user.write("job.py", "raise SystemExit('the edited script')")

    resumed = user.json("resume", "--follow", "--time", "5")

    assert (stopped["attempts"], stopped["exit_code"]) == (2, 75)
    assert "no requeues left" in stopped["reason"]
    assert (resumed["id"], resumed["state"], resumed["attempts"]) == (stopped["id"], "completed", 3)
    assert (user.path(user.json("fetch")["path"]) / "outputs/n").read_text() == "1\n2\n3\n"


def test_a_crash_is_not_requeued(user):
    write_script(user, "raise SystemExit(3)")
    run = finish(user, "--requeue", "3", "job.py", state="failed")
    assert (run["attempts"], run["exit_code"]) == (1, 3)


def test_a_cancel_is_not_requeued_even_if_the_script_asks(user, cluster):
    write_script(
        user,
        ATTEMPT + "signal.signal(15, lambda *_: sys.exit(75))\nprint('working')\ntime.sleep(3600)",
    )
    run = user.json("run", "--requeue", "3", "job.py")
    wait_for_output(cluster, run, "working")

    cluster.login.sh(f"scancel {run['job_id']}")

    assert wait(user, run, "cancelled")["attempts"] == 1
    wait_until(lambda: cluster.job(run["job_id"])["JobState"] == "CANCELLED")


@pytest.mark.parametrize(("code", "state"), [(0, "completed"), *only_in_full((3, "failed"))])
def test_a_job_that_slurm_requeues_after_its_end_does_not_run_again(user, cluster, code, state):
    """As Slurm does by itself, from 24.05, to a job that was preempted earlier."""

    def slurm_has_ended():
        return cluster.job(run["job_id"])["JobState"] == state.upper()

    write_script(user, f"print('working')\nraise SystemExit({code})")
    run = user.json("run", "--requeue", "3", "job.py")
    wait_until(slurm_has_ended)

    cluster.slurm("scontrol", "requeuehold", run["job_id"])
    while_held = user.json("status")
    cluster.slurm("scontrol", "release", run["job_id"])
    wait_until(slurm_has_ended)

    assert (while_held["state"], while_held["exit_code"]) == (state, code)
    assert cluster.job(run["job_id"])["Restarts"] == "1"
    assert log_of(user, run).count("working") == 1
