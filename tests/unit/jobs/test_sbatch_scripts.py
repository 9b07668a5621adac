"""From a hand-written job script to ctk's options."""

import textwrap

import pytest
from support.offline import directives

import ctk
from ctk.common import userfiles
from ctk.jobs import sbatch_scripts


def converted(project, text):
    (project / "job.sh").write_text(textwrap.dedent(text).lstrip("\n"))
    return sbatch_scripts.convert(project / "job.sh")


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("--gres=gpu:a100:4; -N 2; -c 12", {"gpus": "a100:8", "nodes": 2, "cpus": 12}),
        ("--gres gpu,tmp:9G", {"gpus": 1, "sbatch": ["--gres=tmp:9G"]}),
        ("--gres=gpu:v100", {"gpus": "v100:1"}),
        ("-G4 --cpus-per-gpu=3 --mem-per-gpu=8G", {"gpus": 4, "cpus": 12, "mem": "32G"}),
        (
            "--ntasks=4; --ntasks-per-node=2; --gpus-per-task=l40s:1; -c 4; --mem-per-cpu=500",
            {"gpus": "l40s:4", "nodes": 2, "cpus": 8, "mem": "4000M"},
        ),
        ("--mem=0 --exclusive", {"sbatch": ["--exclusive", "--mem=0"]}),
        ("-J 'my job' -t 1-12:00:00  # a day", {"name": "my job", "time": "1-12:00:00"}),
        ("-t 5; -t 10; -C nvlink", {"time": "10", "sbatch": ["--constraint=nvlink"]}),
        ("--array=0-9%2", {"array": "0-9", "max_parallel": 2}),
        ("--requeue; --signal=B:SIGUSR1@90", {"requeue": 10, "signal": "USR1", "warn": "90s"}),
        ("-o slurm-%j.out; --mail-user=$USER@example.org", {}),
    ],
)
def test_sbatch_lines_become_options(project, lines, options):
    text = "".join(f"#SBATCH {line}\n" for line in lines.split("; "))
    assert converted(project, text + "python train.py").options == options


@pytest.mark.parametrize(
    ("body", "command"),
    [
        ("python3 train.py --lr 1e-3 > log 2>&1", ["train.py", "--lr", "1e-3"]),
        ("N='a b'\ntime ~/bin/python -m lab $N \"$N\"", ["python", "-m", "lab", "a", "b", "a b"]),
        ("A=(x 'y z')\nA+=(w)\nsrun -c 4 -l uv run a.py \"${A[@]}\"", ["a.py", "x", "y z", "w"]),
        ("apptainer exec --nv -B /a:/b $SIF python train.py", ["train.py"]),
        (
            'RUN="torchrun --nnodes $N \\\n --rdzv_endpoint=$head:1 --nproc_per_node 4"\n'
            'srun bash -c "$RUN train.py --nnodes 3"\npython plot.py',
            ["torchrun", "--nproc_per_node", "4", "train.py", "--nnodes", "3"],
        ),
        (
            "OUT=$SCRATCH/run\nsrun python a.py \"$OUT/a b\" ${SEED:-1} $@",
            ["bash", "-c", "exec python a.py \"$SCRATCH\"/run'/a b' ${SEED:-1} \"$@\"", "a.py"],
        ),
        ("timeout -k 9 3h ./simulate 3\nseff $SLURM_JOB_ID", ["./simulate", "3"]),
        ("M=a\nT=b\nO=x/$M/$T/y\npython a.py $O $M-$T- '$M'", ["a.py", "x/a/b/y", "a-b-", "$M"]),
        ("N=4\n./a $((8 / N)) $1", ["bash", "-c", "exec ./a $((8 / 4)) $1", "a"]),
        ('srun "$@"', []),
    ],
)  # fmt: skip
def test_the_command_is_found_without_its_wrappers(project, body, command):
    assert converted(project, body).command == command


@pytest.mark.parametrize(
    ("step", "options", "left_out"),
    [
        ("--ntasks-per-node=4 --mpi=none", {"launcher": "srun"}, []),
        ("-n8 --gpus-per-task 1 -l", {"launcher": "srun", "one_gpu_per_task": True}, []),
        ("-n 4 --mpi=pmix", {"launcher": "mpi", "procs": 2}, []),
        ("-n 1", {"procs": 1}, ["line 2: srun -n 1"]),
    ],
)
def test_sruns_own_options_count(project, step, options, left_out):
    found = converted(project, f"#SBATCH -N2 --gres=gpu:4\nsrun {step} python train.py")
    assert found.options == {"gpus": 8, "nodes": 2, **options}
    assert [line.partition(" (")[0] for line in found.left_out] == left_out


def test_what_the_command_loses_is_listed(project):
    found = converted(project, "D=$(date)\npython a.py $D $((1 + BASE)) <in >out 2>&1")
    listed = [line.removeprefix("line 2: ").partition(" (")[0] for line in found.left_out]
    assert listed == ["$(date)", "$BASE", "<in", ">out"]


def test_variables_are_kept_and_what_is_not_is_listed_with_its_line(project):
    found = converted(
        project,
        """
        #SBATCH --output=x.log
        module load cuda
        #SBATCH --gpus=8
        export NAME="a $((1 + 1))" PLAIN='$5' MASTER_PORT=1 HF_TOKEN=hf_123
        if test -e ckpt; then FROM=ckpt; fi
        cp data.tar $SLURM_TMPDIR
        ONLY=here python train.py $FROM
        export LATE=1
        """,
    )

    assert found.options == {"env": {"PLAIN": "$5", "ONLY": "here"}, "secret": ["HF_TOKEN"]}
    assert [line.partition(" (")[0] for line in found.left_out] == [
        "line 1: --output=x.log",
        "line 2: module load cuda",
        "line 3: #SBATCH --gpus=8",
        "line 4: $HF_TOKEN",
        "line 4: $MASTER_PORT",
        "line 4: $NAME",
        "line 6: cp data.tar $SLURM_TMPDIR",
        "line 7: $FROM",
    ]
    assert "hf_123" not in repr(found)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--nodes=two", "line 2: --nodes=two needs a number"),
        ("--time = 5", "line 2: '5' is not an option"),
        ("–gpus=2", "line 2: '–gpus=2' is not an option"),
        ("--gpus=many:", r"line 2: --gpus=many: is not \[TYPE:\]N"),
        ("-J 'open", "line 2: no closing quotation"),
        ("--time=soon", "'soon' is not a duration"),
    ],
)
def test_a_wrong_line_is_named_and_nothing_is_written(project, line, message):
    (project / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {line}\npython train.py")
    with pytest.raises(ctk.UsageError, match=f"job.sh, .*{message}"):
        ctk.init(from_sbatch="job.sh")
    assert not (project / "ctk.toml").exists()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_init_adds_a_run_table_that_ctk_run_follows(project, monkeypatch, encoding, newline):
    ctk.add_cluster("narval", site="narval", default=True)
    (project / "ctk.toml").write_text('# mine\n[image]\nextends = "pytorch"\n')
    (project / "jobs").mkdir()
    (project / "jobs/fit.py").write_text("import os; os.environ['SLURM_PROCID']")
    text = "#SBATCH -N2 --ntasks-per-node=4 --gpus-per-task=1 -A def-lab\nsrun python fit.py é\n"
    (project / "jobs/job.sh").write_text(text, encoding=encoding, newline=newline)
    monkeypatch.chdir(project / "jobs")

    ctk.init(from_sbatch="job.sh")
    script = ctk.dry_run()

    assert (project / "ctk.toml").read_text().startswith("# mine\n")
    assert "command=(python jobs/fit.py 'é')\n" in script and "workdir=/workspace\n" in script
    assert "launcher=srun" in script and "one_gpu_per_task=yes" in script
    asked = {"--nodes": "2", "--ntasks-per-node": "4", "--account": "def-lab"}
    assert directives(script).items() > asked.items()
    assert "command=(true)" in ctk.dry_run("true")
    with pytest.raises(ctk.UsageError, match=r"already has a \[run\] table"):
        ctk.init(from_sbatch="job.sh")


def test_init_infers_the_image_from_the_jobs_script(project):
    (project / "other.py").write_text("import jax")
    (project / "job.sh").write_text("python train.py")
    ctk.init(from_sbatch="job.sh")
    assert userfiles.read_toml(project / "ctk.toml")["image"]["extends"] == ["pytorch"]


def test_running_a_job_script_says_that_its_lines_are_not_used(project, capsys):
    text = "#SBATCH --gpus=2 -t 3:00:00\nexport A='b c'\n{}python train.py --lr 1\n"
    line = "ctk run --time=3:00:00 --gpus=2 '--env=A=b c' train.py --lr 1\n"

    (project / "job.sh").write_text(text.format(""))
    assert "command=(bash job.sh)" in ctk.dry_run("job.sh", cluster="local")
    said = capsys.readouterr().err
    assert "does not use the #SBATCH lines of job.sh" in said and line in said

    (project / "job.sh").write_text(text.format("srun "))
    with pytest.raises(ctk.UsageError, match="its srun cannot run") as refusal:
        ctk.dry_run("job.sh", cluster="local")
    assert line.replace(" train", " --procs=1 train") in refusal.value.next_step


@pytest.mark.parametrize("value", ["3", '["a", 1]', '"it\'s"'])
def test_a_wrong_command_in_the_config_is_named(project, value):
    (project / "ctk.toml").write_text(f"[run]\ncommand = {value}")
    with pytest.raises(ctk.UsageError, match=r"ctk\.toml: `command`"):
        ctk.dry_run(cluster="local")


def test_a_script_that_doubles_a_value_or_nests_deeply_is_read_in_bounded_space(project):
    text = (
        "A=x\n" + "A=$A$A\n" * 100 + "if true; then\n" * 2000 + "python train.py\n" + "fi\n" * 2000
    )
    assert converted(project, text).command == ["train.py"]
