"""The job's bash functions, each without a cluster. Slurm's commands are stand-in functions."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ctk.jobs import script

pytestmark = pytest.mark.linux

SETTINGS = """
scheduler=slurm start_with=bash is_array=no node_count=1 gpus_per_node=0 procs_per_node=1
warn_seconds=60 max_requeues=2 SLURM_JOB_ID=7 runtime=/bin/apptainer
run_dir=$PWD task_dir=$PWD attempt_dir=$PWD/attempts/1 private_dir=$PWD/private scratch=$PWD
"""


@pytest.fixture
def bash(tmp_path):
    """Runs code with all functions defined, in the folder of a job with --requeue 2."""
    library = shutil.copytree(Path(script.__file__).with_name("lib"), tmp_path / "lib")
    (tmp_path / "attempts/1").mkdir(parents=True)
    (tmp_path / "private").mkdir()
    functions = [path for path in library.glob("*.sh") if not path.read_text().startswith("#!")]
    sources = [f"source lib/{path.name}" for path in functions]

    def run(code):
        text = "\n".join([*sources, "shopt -s nullglob", SETTINGS, code])
        return subprocess.run(
            ["bash", "-c", text],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    return run


def notes(folder):
    lines = (folder / "attempts/1/job").read_text().splitlines()
    return dict(line.split(" ", 1) for line in lines)


RUNNING = "JobState=RUNNING PreemptTime=None"
PREEMPTED = "JobState=RUNNING PreemptTime=2026-01-01T00:00:00"
USR1 = "stop_signal=USR1"


@pytest.mark.parametrize(
    ("status", "markers", "slurm", "setting", "stopped", "requeued", "exit_code"),
    [
        (0, "", RUNNING, "", None, False, 0),
        (0, "warned", PREEMPTED, "", None, False, 0),
        (3, "", RUNNING, "", None, False, 3),
        (3, "warned", RUNNING, "", None, False, 3),
        (75, "", RUNNING, "", "asked", True, 75),
        (75, "warned", RUNNING, "", "timeout", True, 75),
        (138, "warned", RUNNING, USR1, "timeout", True, 138),
        (138, "warned", RUNNING, "", None, False, 138),
        (138, "", RUNNING, USR1, None, False, 138),
        (0, "warned killed", RUNNING, "", "timeout", True, 143),
        (1, "", PREEMPTED, "", "preempted", True, 1),
        (75, "", RUNNING, "SLURM_RESTART_COUNT=2", "asked", False, 75),
        (75, "../../cancelled", RUNNING, "", None, False, 75),
        (75, "", "JobState=COMPLETING", "terminated=yes", None, False, 75),
        (75, "", RUNNING, "warn_seconds=", None, False, 75),
    ],
)
def test_only_a_stopped_job_is_requeued(
    bash, tmp_path, status, markers, slurm, setting, stopped, requeued, exit_code
):
    for name in markers.split():
        (tmp_path / "attempts/1" / name).touch()

    result = bash(
        f"""{setting}
        on_each_node() {{ :; }}
        scontrol() {{ if [[ $1 == show ]]; then echo "{slurm}"; else echo "$*" >asked; fi; }}
        check_requeues && end_attempt {status}"""
    )

    assert result.returncode == exit_code, result.stderr
    assert notes(tmp_path).get("stopped") == stopped
    assert notes(tmp_path)["exit_code"] == str(exit_code)
    assert (tmp_path / "asked").exists() == requeued


def test_an_arrays_task_requeues_only_itself(bash):
    result = bash(
        f"""is_array=yes SLURM_ARRAY_JOB_ID=5 SLURM_ARRAY_TASK_ID=2
        on_each_node() {{ :; }}
        scontrol() {{ echo "{RUNNING} $*"; }}
        check_requeues && end_attempt 75"""
    )
    assert result.stdout == f"{RUNNING} requeue 5_2\n"


def test_a_start_beyond_the_last_requeue_runs_nothing(bash, tmp_path):
    result = bash(
        "SLURM_RESTART_COUNT=3; on_each_node() { :; }; check_requeues && echo ran; end_attempt $?"
    )

    assert (result.returncode, result.stdout) == (75, "")
    assert notes(tmp_path)["stopped"] == "preempted"


@pytest.mark.parametrize(("job", "exit_code"), [(7, 3), (8, 0)])
def test_a_job_that_has_ended_exits_at_once_but_a_new_job_runs(bash, tmp_path, job, exit_code):
    (tmp_path / "attempts/1/job").write_text("final 7 3\n")
    assert bash(f"SLURM_JOB_ID={job}; exit_if_already_ended; true").returncode == exit_code


def test_the_first_failing_rank_gives_the_exit_code(bash, tmp_path):
    result = bash(
        """warn_seconds=; on_each_node() { :; }
        note_failure "17 3"; note_failure "1 0"; end_attempt 1"""
    )
    assert (result.returncode, notes(tmp_path)["rank"]) == (17, "3")


def watch(bash, *, seconds_left, rank, before=""):
    """Watch a container of one rank, in a job whose end Slurm puts that far ahead."""
    return bash(
        f"""limit_seconds=3600 slurms_answer=$(($(date +%s) + {seconds_left})); {before}
        timeout() {{ echo "7 $slurms_answer"; }} # in place of `timeout 20 squeue`
        watch_container bash -c 'echo $$ >private/pid.0.0; {rank}'"""
    )


WAIT_FOR_STOP_FILE = "until [[ -e private/stop ]]; do sleep 0.05; done; exit 75"
WORK_PAST_THE_WARNING = (
    "until [[ -e private/stop ]]; do sleep 0.05; done; for _ in {1..20}; do sleep 0.1; done"
)


def markers(folder):
    return {path.name for path in (folder / "attempts/1").iterdir()} & {"warned", "killed"}


def test_ranks_are_left_alone_while_there_is_time(bash, tmp_path):
    assert watch(bash, seconds_left=3600, rank="sleep 0.5; exit 4").returncode == 4
    assert markers(tmp_path) == set()


def test_ranks_are_warned_before_the_limit(bash, tmp_path):
    assert watch(bash, seconds_left=59, rank=WAIT_FOR_STOP_FILE).returncode == 75
    assert markers(tmp_path) == {"warned"}


def test_ranks_are_warned_of_a_preemption(bash, tmp_path):
    (tmp_path / "attempts/1/preempted").touch()
    assert watch(bash, seconds_left=3600, rank=WAIT_FOR_STOP_FILE).returncode == 75
    assert markers(tmp_path) == {"warned"}


def test_the_warning_signal_is_sent_once(bash):
    rank = f'trap "echo signal" USR1; touch attempts/1/preempted; {WORK_PAST_THE_WARNING}'
    result = watch(bash, seconds_left=3600, rank=rank, before=USR1)
    assert result.stdout == "signal\n"


def test_a_rank_that_starts_after_the_warning_is_signalled_once_it_can_answer(bash):
    rank = f"""rm private/pid.0.0; touch attempts/1/preempted; {WORK_PAST_THE_WARNING}
        echo $$ >private/pid.0.0; sleep 0.5 # as while it imports a framework
        trap "echo signal" USR1; {WORK_PAST_THE_WARNING}"""
    result = watch(bash, seconds_left=3600, rank=rank, before=USR1)
    assert (result.returncode, result.stdout) == (0, "signal\n")


def test_a_running_rank_with_no_handler_dies_of_the_warning_signal(bash):
    rank = "touch attempts/1/preempted; exec sleep 600"
    assert watch(bash, seconds_left=3600, rank=rank, before=USR1).returncode == 138


def test_a_rank_that_ignores_the_warning_is_ended_before_the_limit(bash, tmp_path):
    assert watch(bash, seconds_left=3, rank="exec sleep 600").returncode == 143
    assert markers(tmp_path) == {"warned", "killed"}


def test_a_term_from_outside_reaches_the_rank_and_is_no_timeout(bash, tmp_path):
    rank = "kill -TERM $PPID; exec sleep 600"
    result = watch(bash, seconds_left=3600, rank=rank, before="warn_seconds=")
    assert (result.returncode, markers(tmp_path)) == (143, set())


TWO_NODES = """node_count=2 procs_per_node=4 SLURM_NODEID=1 SLURM_PROCID=6 SLURM_LOCALID=2
    MASTER_ADDR=10.0.0.1 MASTER_PORT=20070 CTK_NODES="a b" CTK_ADDRESSES="10.0.0.1 10.0.0.2"
    route_to() { echo ib0; }"""


def variables(bash, setting):
    output = bash(f"{TWO_NODES}\n{setting}\nset_environment; env").stdout
    passed = (line for line in output.splitlines() if line.startswith("APPTAINERENV_"))
    return dict(line.removeprefix("APPTAINERENV_").split("=", 1) for line in passed)


@pytest.mark.parametrize(
    ("launcher", "expected"),
    [
        ("plain", {"RANK": "1", "WORLD_SIZE": "2", "NODE_RANK": "1", "LOCAL_RANK": None}),
        ("srun", {"RANK": "6", "WORLD_SIZE": "8", "LOCAL_RANK": "2", "LOCAL_WORLD_SIZE": "4"}),
        ("jax", {"RANK": "6", "JAX_COORDINATOR_ADDRESS": "10.0.0.1:20070"}),
        ("torchrun", {"RANK": None, "NODE_RANK": "1", "GLOO_SOCKET_IFNAME": "ib0"}),
    ],
)
def test_each_launcher_gives_a_process_its_rank(bash, launcher, expected):
    passed = variables(bash, f"launcher={launcher}")
    assert {name: passed.get(name) for name in expected} == expected


def test_tensorflow_is_told_of_other_workers_only_if_there_are_some(bash):
    assert json.loads(variables(bash, "launcher=tensorflow")["TF_CONFIG"]) == {
        "cluster": {"worker": ["10.0.0.1:20070", "10.0.0.2:20070"]},
        "task": {"type": "worker", "index": 1},
    }
    assert "TF_CONFIG" not in variables(bash, "launcher=tensorflow node_count=1")


@pytest.mark.parametrize(
    ("cpu_ranks", "in_image", "expected"),
    [("yes", "", "true"), ("yes", "ACCELERATE_USE_CPU=false", "false"), ("no", "", "")],
)
def test_accelerate_is_told_of_cpu_ranks_unless_the_image_has_its_own_setting(
    bash, cpu_ranks, in_image, expected
):
    enter = f"sh lib/container/enter.sh cpu_ranks={cpu_ranks}"
    entered = bash(f"{in_image} {enter} printenv ACCELERATE_USE_CPU")
    assert (entered.stdout.strip(), entered.stderr) == (expected, "")


def test_torchruns_ranks_take_the_users_port_over_ctks(bash):
    result = bash(
        f"""{TWO_NODES}
        launcher=torchrun environment=(MASTER_PORT=1234) CTK_LAUNCHER_PORT=20071
        set_environment; choose_inner_command
        echo "${{inner_command[*]}}"; passed CTK_RANKS_PORT"""
    )
    assert "--node_rank=1 --master_addr=10.0.0.1 --master_port=20071 " in result.stdout
    assert result.stdout.endswith("\n1234")


@pytest.mark.parametrize(
    ("setting", "scratch", "removed"),
    [
        ("SLURM_TMPDIR=$PWD/a", "a", "a/.ctk"),
        ("SLURM_TMPDIR=/nowhere", "b/ctk-r-0-1-n1", "b/ctk-r-0-1-n1"),
        ("SLURM_TMPDIR=$PWD/a scheduler=local", "a/ctk-r-0-1-n1", "a/ctk-r-0-1-n1"),
        ("SLURM_TMPDIR=$PWD/b node_scratch=$PWD/a", "a/ctk-r-0-1-n1", "a/ctk-r-0-1-n1"),
    ],
)
def test_ctk_removes_only_the_scratch_folder_that_it_made(bash, setting, scratch, removed):
    result = bash(
        f"""mkdir a b; CTK_RUN_ID=r CTK_ATTEMPT=1 node_name=n1 TMPDIR=$PWD/b {setting}
        choose_scratch; echo "${{scratch#$PWD/}}" "${{own_dir#$PWD/}}\""""
    )
    assert result.stdout.split() == [scratch, removed]


def test_a_script_that_requeues_its_job_is_ended_and_that_is_no_timeout(bash, tmp_path):
    rank = "touch attempts/1/requeue; exec sleep 600"
    assert watch(bash, seconds_left=3600, rank=rank).returncode == 143
    assert markers(tmp_path) == set()


IN_A_SCRIPT = "mv private/pid.0.0 private/launcher.pid; sleep 600 & echo $! >private/pid.0.0"


def test_a_shell_script_is_ended_after_its_ranks(bash):
    rank = f"{IN_A_SCRIPT}; touch attempts/1/requeue; wait; rm private/pid.0.0; exec sleep 600"
    assert watch(bash, seconds_left=3600, rank=rank, before="traits=shell_script").returncode == 143


def test_a_shell_scripts_trap_gets_the_signal_in_place_of_its_ranks(bash):
    rank = f'{IN_A_SCRIPT}; trap "kill $! && exit 75" USR1; touch attempts/1/preempted; wait'
    result = watch(bash, seconds_left=3600, rank=rank, before=f"{USR1} traits=traps_signal")
    assert result.returncode == 75


def test_a_signal_that_ctk_chose_spares_a_rank_with_no_handler(bash):
    rank = "touch attempts/1/preempted; exec sleep 3"
    before = f"{USR1} traits=optional_signal"
    assert watch(bash, seconds_left=3600, rank=rank, before=before).returncode == 0


def test_all_tasks_wait_for_the_moment_that_the_first_one_chose(bash, tmp_path):
    result = bash("SECONDS_TO_NOTICE=2; wait_for_other_tasks; wait_for_other_tasks; date +%s")
    assert int(result.stdout) >= int((tmp_path / "attempts/1/warned").read_text())


def test_a_rank_that_died_of_the_warning_is_reported(bash, tmp_path):
    result = bash(
        f"""{USR1}; on_each_node() {{ :; }}; scontrol() {{ echo "{RUNNING}"; }}
        touch attempts/1/warned; note_failure "138 2"; check_requeues && end_attempt 1"""
    )
    assert "rank 2 died of USR1, because it has no handler" in result.stderr
    assert notes(tmp_path)["died_of"] == "USR1"


@pytest.mark.parametrize(("failure", "shown"), [("1 2", "two"), ("1", "one")])
def test_the_log_ends_with_the_first_error_alone(bash, failure, shown):
    result = bash(
        f"""warn_seconds= launcher=mpi; on_each_node() {{ :; }}; cd attempts/1
        echo one >held.1; echo two >held.2; touch -d '1 min ago' held.1
        note_failure "{failure}"; end_attempt 1"""
    )
    notice, error = result.stderr.splitlines()
    assert "1 other rank(s) are left out" in notice and error == shown


@pytest.mark.parametrize(("nodes", "is_warned"), [("0 1", False), ("", True)])
def test_nodes_that_no_launcher_joined_are_warned_of(bash, nodes, is_warned):
    result = bash(
        f"""launcher=own node_count=2 exit_code=0
        for node in {nodes}; do touch attempts/1/launched.$node; done; report_ranks ''"""
    )
    assert ("separate copy" in result.stderr) == is_warned


@pytest.mark.parametrize(
    ("code", "is_warned"), [("None", True), ("socket.create_server(('127.0.0.1', 0))", False)]
)
def test_a_rank_that_meets_no_other_is_warned_of(bash, code, is_warned):
    rank = f"import os, socket; kept = {code}; print(os.getpid(), flush=True); input()"
    result = bash(
        f"""coproc {{ exec {sys.executable} -c "{rank}"; }}; head -n 1 <&"$COPROC" >private/pid.0.0
        traits=ranks_connect SECONDS_TO_CONNECT=0; look_for_copies_if_due
        echo >&"${{COPROC[1]}}\""""
    )
    assert ("training a copy of its own" in result.stderr) == is_warned


@pytest.mark.parametrize(
    ("setting", "bound"),
    [
        ("SCRATCH=$PWD/link", ["real:real", "real:link"]),
        ("SCRATCH=$PWD/real/in site_folders=($PWD/real /nowhere)", ["real:real"]),
        ("SCRATCH=$PWD/home/scratch", ["real:real"]),
        ("SCRATCH=$PWD/real binds=(/other $PWD/real ro)", []),
        ("SCRATCH=$PWD/real/in APPTAINER_BIND=/a,/b:$PWD/real/:rw", []),
        ("SCRATCH=/tmp PROJECT=a-name WORK=/", []),
    ],
)
def test_the_sites_folders_are_bound_once_where_they_are(bash, setting, bound):
    result = bash(
        f"""mkdir -p real/in home; ln -s real link; ln -s ../real home/scratch
        HOME=$PWD/home SCRATCH= PROJECT= WORK= {setting}
        bind_path() {{ echo "${{1#$PWD/}}:${{2#$PWD/}}"; }}; bind_site_folders"""
    )
    assert result.stdout.split() == bound


PETS = "bound=(pets /p)"


@pytest.mark.parametrize(
    ("setting", "name", "before", "after"),
    [
        ("", "APPTAINER_BIND", "/data,/x:/workspace/,/y", "/data,/y"),
        (PETS, "APPTAINER_BINDPATH", "/a:/b:ro, /data/ ,/data/other", "/a:/b:ro,/data/other"),
        ("staged=(pets /p tar)", "SINGULARITY_BIND", "/s:/data:ro,id=2,/data:/mnt", "/data:/mnt"),
        (PETS, "SINGULARITY_BINDPATH", r"/a\,b,/c\,d:/data/pets/in,/tmp", r"/a\,b"),
        ("binds=(/mine /soft/ ro)", "APPTAINER_BIND", "/soft,/soft/in,/outputs/x", "/soft/in"),
        (
            PETS,
            "APPTAINER_MOUNT",
            'type=bind,src=/data,dst=/mnt\nsrc=/s,"destination=/data",ro\ntarget=/outputs,src=/o',
            "type=bind,src=/data,dst=/mnt",
        ),
    ],
)
def test_only_the_sites_binds_at_the_jobs_own_places_go(bash, setting, name, before, after):
    result = bash(f"export {name}='{before}'; {setting}\noverride_site_binds; printenv {name}")
    assert result.stdout == f"{after}\n"


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("hostfs=yes", ""),
        (f"{PETS} binds=(/mine /data rw) hostfs=yes", ""),
        (f"{PETS} hostfs=no APPTAINER_NO_MOUNT=sys", "--no-mount /data,/data/,sys"),
        (f"{PETS} hostfs=yes", "--no-mount /data,/data/ --scratch /data"),
        (f"{PETS} hostfs=yes HOME=/data/me", "--no-mount /data,/data/ --scratch /data /data/me"),
    ],
)
def test_a_configured_data_folder_gives_way_only_to_datasets(bash, setting, options):
    result = bash(
        f"""{setting}; echo "mount hostfs = $hostfs" >site.conf
        runtime=fake; fake() {{ echo APPTAINER_CONF_FILE=site.conf; }}
        is_mount_point() {{ [[ $1 == /data ]]; }}; bind_path() {{ mounts+=("$2"); }}
        override_site_binds; echo "${{mounts[*]}}\""""
    )
    assert result.stdout == f"{options}\n"


@pytest.mark.parametrize("folder", ["/data", "/data/pets"])
def test_a_sites_folder_is_never_mounted_in_place_of_a_dataset(bash, folder):
    result = bash(
        f"""{PETS} SCRATCH= PROJECT= WORK= site_folders=(private)
        realpath() {{ echo {folder}; }}; bind_path() {{ echo "$2"; }}
        bind_site_folders; echo and; bound=(); bind_site_folders"""
    )
    assert result.stdout.split() == ["and", folder]


def test_a_job_under_mps_reaches_the_server(bash):
    mps = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25"
    result = bash(
        f"""CUDA_MPS_PIPE_DIRECTORY=private; bind_path() {{ echo "$2"; }}
        bind_mps_pipes; echo and; {mps}; bind_mps_pipes"""
    )
    assert result.stdout.split() == ["and", "private"]
    assert variables(bash, mps)["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "25"


@pytest.mark.parametrize(
    ("setting", "began", "waits"),
    [
        ("limit_seconds=", "", ["300", "300"]),
        ("limit_seconds=60", "prepare", ["20", "20", "20"]),
        ("limit_seconds=86400 keep=(x)", "prepare", ["300", "300", "300"]),
        ("limit_seconds=86400 keep=(x)", "prepare run", ["300", "300", "forever"]),
    ],
)
def test_a_step_is_awaited_briefly_unless_it_saves_results(bash, setting, began, waits):
    result = bash(
        f"""start_with=srun tasks_per_node=1 cpus_per_task=1 {setting}
        for step in {began}; do touch attempts/1/began.$step; done
        srun() {{ if [[ $* =~ --immediate=([0-9]+) ]]; then echo "${{BASH_REMATCH[1]}}"
            else echo forever; fi; }}
        on_each_node prepare; launch; on_each_node finish"""
    )
    assert result.stderr.split() == waits


@pytest.mark.parametrize(
    ("other", "left"), [("", "SLURM_MEM_PER_NODE"), ("SLURM_MEM_PER_CPU=1", "")]
)
def test_srun_gets_at_most_one_memory_variable(bash, other, left):
    result = bash(
        f"""SLURM_MEM_PER_NODE=9 {other}; srun() {{ echo "${{!SLURM_MEM@}}"; }}; run_step true"""
    )
    assert result.stderr == f"{left}\n"
