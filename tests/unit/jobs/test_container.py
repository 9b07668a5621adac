"""The scripts that run in the container, run here by a plain sh with their folders moved."""

import subprocess
import sys
from pathlib import Path

import pytest

from ctk.jobs import script

pytestmark = pytest.mark.linux

SETTINGS = """
ctk_launcher=torchrun ctk_may_stop=no ctk_lightning=no ctk_node=1 ctk_node_count=2
ctk_names='n009 n010' ctk_procs=2 ctk_cpus=8 ctk_gpus=2 ctk_one_gpu=no
"""
RANK = {"RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}


@pytest.fixture
def container(tmp_path):
    """`node/` stands for /tmp/.ctk, and `attempt/` for /.ctk."""
    for name in ("node", "attempt", "programs"):
        (tmp_path / name).mkdir()
    for path in Path(script.__file__).with_name("lib").glob("container/*.*"):
        text = path.read_text().replace("/tmp/.ctk", "<node>")
        text = text.replace("/.ctk", f"{tmp_path}/attempt").replace("<node>", f"{tmp_path}/node")
        (tmp_path / "node" / path.name).write_text(text.replace("HELD = 10", "HELD = 0.3"))

    def run(name, *words, settings="", start=subprocess.run, **env):
        (tmp_path / "node/settings").write_text(SETTINGS + settings)
        path = f"{tmp_path}/programs:{Path(sys.executable).parent}:/usr/bin:/bin"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = ["/bin/sh", tmp_path / "node" / name, *words]
        return start(command, env={"PATH": path, **env}, cwd=tmp_path, **pipes)

    return run


def program(folder, name, code):
    (folder / "programs" / name).write_text(f"#!/bin/sh\n{code}\n")
    (folder / "programs" / name).chmod(0o755)


def variables(result):
    return dict(line.split("=", 1) for line in result.stdout.decode().splitlines())


@pytest.mark.parametrize(
    "given",
    [
        RANK,
        {"RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4", "LOCAL_SIZE": "2"},
        {"PMI_RANK": "3", "PMI_SIZE": "4", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"},
        {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
        | {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"},
    ],
    ids=["torchrun", "deepspeed", "mpich", "openmpi"],
)  # fmt: skip
def test_every_convention_is_true(container, given):
    of_task = {"SLURM_PROCID": "1", "SLURM_LOCALID": "0", "SLURM_CPUS_PER_TASK": "8"}

    found = variables(container("rank.sh", "log=no", "env", **of_task, **given))

    slurm = {"PROCID": "3", "LOCALID": "1", "NTASKS": "4", "NTASKS_PER_NODE": "2", "NODEID": "1"}
    slurm |= {"TASKS_PER_NODE": "2(x2)", "CPUS_PER_TASK": "4"}
    assert found.items() > (RANK | {f"SLURM_{name}": slurm[name] for name in slurm}).items()


def test_a_lone_process_is_given_no_rank(container):
    assert not variables(container("rank.sh", "log=no", "env")).keys() & {*RANK, "SLURM_PROCID"}


@pytest.mark.parametrize(
    ("visible", "local_rank", "procs", "own"),
    [("5,7", 0, 2, "5"), ("GPU-a,MIG-b", 1, 2, "MIG-b"), ("5,7", 1, 4, "5"), (None, 1, 2, "1")],
)
def test_a_task_keeps_one_gpu(container, visible, local_rank, procs, own):
    env = RANK | {"LOCAL_RANK": str(local_rank), "LOCAL_WORLD_SIZE": str(procs)}
    env |= {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    result = container("rank.sh", "log=no", "env", settings="ctk_one_gpu=yes", **env)
    assert variables(result)["CUDA_VISIBLE_DEVICES"] == own


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-u", "a/fit.py", "", "fit.py"], "-u|a/fit.py|--local-rank=1||fit.py|"),
        (["fit.py", "--local_rank=0"], "fit.py|--local_rank=0|"),
        (["other.py", "*"], "other.py|*|"),
    ],
)
def test_the_local_rank_follows_the_script_that_takes_it(container, words, expected):
    options = "/lab.train=--local_rank/fit.py=--local-rank/"
    result = container(
        "rank.sh", "log=no", "printf", "%s|", *words, CTK_LOCAL_RANK_OPTIONS=options, **RANK
    )
    assert result.stdout.decode() == expected


def rank(container, code, **options):
    return container("rank.sh", "log=yes", sys.executable, "-uc", code, **RANK, **options)


@pytest.mark.parametrize("has_python", [True, False])
def test_each_line_is_labelled_and_the_ranks_own_log_is_not(container, tmp_path, has_python):
    if not has_python:
        program(tmp_path, "python3", "exit 1")

    result = rank(container, r"import os; os.write(1, b'a \\ %s\n\n'); os.write(2, b'\xff\n')")

    assert result.stdout == b"[rank 3] a \\ %s\n[rank 3] \n[rank 3] \xff\n"
    assert (tmp_path / "attempt/rank.3.log").read_bytes() == b"a \\ %s\n\n\xff\n"


WAIT = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"\r10%\r20%", b"\r[rank 3] 10%\r[rank 3] 20%"),
        (r"Traceback (most recent call last):\n", b"[rank 3] Traceback (most recent call last):\n"),
    ],
)
def test_a_progress_bar_and_a_logged_traceback_show_while_the_rank_runs(
    container, tmp_path, text, shown
):
    with rank(container, f"print('{text}', end='')\n{WAIT}", start=subprocess.Popen) as running:
        assert running.stdout.read(len(shown)) == shown
        (tmp_path / "go").touch()
    assert running.returncode == 0


def test_a_failing_ranks_traceback_is_kept_for_the_end_of_the_log(container, tmp_path):
    (tmp_path / "attempt/rank_failure").write_text("1 0\n")

    result = rank(container, "print('working'); 1 / 0")

    assert (result.returncode, result.stdout) == (1, b"[rank 3] working\n")
    held = (tmp_path / "attempt/held.3").read_text()
    assert held.endswith("[rank 3] ZeroDivisionError: division by zero\n")


def test_a_rank_is_not_held_up_by_a_child_that_it_left(container, tmp_path):
    code = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {WAIT!r}]); print(1)"
    with rank(container, code, start=subprocess.Popen) as running:
        assert running.wait(timeout=60) == 0
        (tmp_path / "go").touch()
        assert running.stdout.read() == b"[rank 3] 1\n"


def own_launcher(container, tmp_path, line, settings=""):
    """`launch CODE` in the line stands in for a torchrun that starts rank 3."""
    (tmp_path / "attempt/launched.1").touch()
    noise = "echo 'Traceback (most recent call last): of the launcher, in torch/distributed' >&2"
    env = " ".join(f"{name}={value}" for name, value in RANK.items())
    start = f'{env} TORCHELASTIC_RUN_ID=x sh {tmp_path}/node/python_rank.sh -c "$1"'
    program(tmp_path, "launch", f"{start} || {{ {noise}; exit 1; }}")
    settings = f"ctk_launcher=own ctk_command_decides=yes {settings}"
    return container("launcher.sh", "sh", "-c", line, settings=settings)


def test_output_that_the_users_script_sends_elsewhere_gets_no_label(container, tmp_path):
    result = own_launcher(container, tmp_path, "launch 'print(1)'; launch 'print(2)' >file")
    assert (result.stdout, (tmp_path / "file").read_text()) == (b"[rank 3] 1\n", "2\n")


@pytest.mark.parametrize(
    ("line", "status", "failure"),
    [
        ("launch 'exit(17)'", 1, "17 3\n"),
        ("launch 'exit(17)' || true", 0, None),
        ("launch 'exit(75)' && touch finished", 0, "75 3\n"),
        ("exit 4", 4, "4\n"),
        ("touch node/stop; launch 'exit(138)'; launch 'open(\"finished\", \"w\")'", 1, "138 3\n"),
    ],
)
def test_the_users_script_decides_whether_a_ranks_failure_is_the_jobs(
    container, tmp_path, line, status, failure
):
    result = own_launcher(container, tmp_path, line, "ctk_may_stop=yes")

    noted = tmp_path / "attempt/failure"
    assert (result.returncode, noted.read_text() if noted.exists() else None) == (status, failure)
    assert (b"of the launcher" in result.stdout + result.stderr) == (failure is None)
    assert not (tmp_path / "finished").exists()


def test_a_later_error_is_not_taken_for_that_of_a_launch_which_the_script_forgave(
    container, tmp_path
):
    result = own_launcher(container, tmp_path, "launch 'exit(17)'; python -c '1 / 0'")
    assert result.stdout.endswith(b"ZeroDivisionError: division by zero\n")
    assert (tmp_path / "attempt/failure").read_text() == "1\n"


def test_a_world_of_one_node_is_refused_in_a_job_of_two(container, tmp_path):
    env = RANK | {"RANK": "1", "WORLD_SIZE": "2"}
    own = "ctk_launcher=own ctk_one_world="
    assert container("rank.sh", "log=no", "true", settings=f"{own}no", **env).returncode == 0

    result = container("rank.sh", "log=no", "touch", "ran", settings=f"{own}yes", **env)
    assert result.returncode == 1 and not (tmp_path / "ran").exists()
    assert "separate world on each of the 2 nodes" in (tmp_path / "attempt/held.1").read_text()


@pytest.mark.parametrize(
    ("line", "status", "output"),
    [
        ("show hostnames", 0, "n009 n010"),
        ("show hostname n[009-010]", 0, "n009 n010"),
        ("show hostnames a,b", 0, "a b"),
        ("show hostnames x[1-2]", 1, ""),
        ("requeue 7", 1, ""),
        ("update JobId=7", 1, ""),
    ],
)
def test_scontrol_answers_or_says_that_it_cannot(container, line, status, output):
    env = {"SLURM_JOB_NODELIST": "n[009-010]", "SLURM_JOB_ID": "7"}
    result = container("scontrol.sh", *line.split(), **env)
    assert (result.returncode, result.stdout.decode().split()) == (status, output.split())
    assert bool(result.stderr) == bool(status)


@pytest.mark.parametrize(("job", "is_requeued"), [("7", True), ("5_2", True), ("8", False)])
def test_scontrol_requeues_only_its_own_job(container, tmp_path, job, is_requeued):
    env = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}
    container("scontrol.sh", "requeue", job, settings="ctk_may_stop=yes", **env)
    assert (tmp_path / "attempt/requeue").exists() == is_requeued


def test_mpirun_gets_rank_sh_before_each_program(container, tmp_path):
    program(tmp_path, "mpirun.sh", 'echo "$@"')
    line = "--mca plm sh -x env --map-by true -n 2 {0}python -n cat : -n 1 {0}cat"
    result = container("mpirun.sh", *line.format("").split())
    assert result.stdout.decode() == line.format(f"/bin/sh {tmp_path}/node/rank.sh log=no ") + "\n"


def test_a_command_for_another_node_runs_there_and_returns_its_exit_code(container, tmp_path):
    (tmp_path / "attempt/mpi").mkdir()
    node = {"settings": "ctk_address=10.0.0.2", "CUDA_VISIBLE_DEVICES": "2,3"}
    with container("mpi_node.sh", "serve", start=subprocess.Popen, **node) as server:
        line = ("10.0.0.2", "echo", "$CTK_OWN_GPUS;", "exit", "9")
        asked = container("mpi_node.sh", *line, settings=node["settings"])
        (tmp_path / "attempt/mpi/end").touch()
        assert (asked.returncode, server.stdout.read()) == (9, b"2,3\n")


@pytest.mark.parametrize(
    "line", ["run --extra gpu --frozen hello.py", "run --with=a -m hello", "run -- python hello.py"]
)
def test_uv_run_needs_no_uv_in_the_image(container, tmp_path, line):
    (tmp_path / "hello.py").write_text("print('hello')")
    (tmp_path / "programs/python").symlink_to(sys.executable)
    result = container("uv.sh", *line.split(), PATH=f"{tmp_path}/programs")
    assert result.stdout == b"hello\n"


def test_the_images_own_uv_starts_ctks_accelerate(container, tmp_path):
    program(tmp_path, "uv", 'echo "$@"')
    (tmp_path / "node/bin").mkdir()
    (tmp_path / "node/bin/accelerate").touch()
    line = "run --with accelerate {}accelerate launch accelerate"
    result = container("uv.sh", *line.format("").split())
    assert result.stdout.decode() == line.format(f"{tmp_path}/node/bin/") + "\n"
