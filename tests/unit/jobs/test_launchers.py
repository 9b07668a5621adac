import re
from contextlib import nullcontext

import pytest
from support.offline import directives

import ctk
from ctk.builds.for_jobs import check_image
from ctk.jobs.placement import place
from ctk.runs.launch import read_request

DDP = "from torch.nn.parallel import DistributedDataParallel"


@pytest.fixture(autouse=True)
def narval(project):
    ctk.add_cluster("narval", site="narval", default=True)


@pytest.mark.parametrize(
    ("source", "launcher"),
    [
        (DDP, "torchrun"),
        ("import lightning as L", "torchrun"),
        ("from accelerate import Accelerator", "torchrun"),
        ("from transformers import Trainer, TrainingArguments", "torchrun"),
        ("from lab.engine import fit", "torchrun"),
        (f"{DDP}\nimport os\nos.environ['SLURM_PROCID']", "srun"),
        (f"{DDP}\nimport torch.multiprocessing as mp\nmp.spawn(print)", "plain"),
        ("import torch\n# init_process_group, one day", "plain"),
        ("import tensorflow as tf", "tensorflow"),
        ("import jax\njax.distributed.initialize()", "jax"),
        ("import jax", "plain"),
        (f"{DDP}\nfrom torch.multiprocessing import spawn", "plain"),
        (f"{DDP}\nfrom mpi4py import MPI\nMPI.COMM_WORLD", "mpi"),
        (f"{DDP}\ntry: import horovod.torch\nexcept ImportError: pass", "torchrun"),
    ],
)
def test_auto_says_what_it_chose(project, capsys, source, launcher):
    (project / "src/lab").mkdir(parents=True)
    (project / "src/lab/engine.py").write_text("from . import parallel")
    (project / "src/lab/parallel.py").write_text(DDP)
    (project / "train.py").write_text(source)

    script = ctk.dry_run("train.py", gpus=4)

    assert f"Launcher: {launcher}, because" in capsys.readouterr().err
    assert directives(script)["--ntasks-per-node"] == ("4" if launcher in ("srun", "jax") else "1")


def test_plain_pytorch_is_not_given_nodes_that_it_cannot_use(project, capsys):
    (project / "train.py").write_text("import torch")
    assert directives(ctk.dry_run("train.py", gpus=8))["--nodes"] == "1"
    assert "runs once, on one node instead of 2" in capsys.readouterr().err


def test_mirrored_strategy_on_many_nodes_is_warned_of(project, capsys):
    (project / "train.py").write_text("import tensorflow as tf\ntf.distribute.MirroredStrategy()")
    assert "launcher=tensorflow" in ctk.dry_run("train.py", gpus=4)
    assert "warning" not in capsys.readouterr().err
    assert "launcher=tensorflow" in ctk.dry_run("train.py", gpus=8)
    assert "uses only MirroredStrategy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "command"),
    [
        (["Main.java", "1"], "java Main.java 1"),
        (["app.jar"], "java -jar app.jar"),
        (["go.sh"], "bash go.sh"),
        (["{project}/train.py"], "python train.py"),
        (["python", "-u", "{project}/train.py"], "python -u train.py"),
        (["nvidia-smi", "-L"], "nvidia-smi -L"),
    ],
)
def test_what_runs_a_script(project, words, command):
    for name in ("Main.java", "app.jar", "go.sh"):
        (project / name).touch()
    assert f"command=({command})\n" in ctk.dry_run(*(w.format(project=project) for w in words))


@pytest.mark.parametrize("has_verbs", [False, True])
def test_many_nodes_without_infinibands_libraries_are_warned_of(project, capsys, has_verbs):
    placement = place(*read_request(["train.py"], {"gpus": 8}, is_dry_run=True))
    image = ctk.Image(
        name="theirs",
        digest="",
        path=project,
        size=0,
        arch="x86_64",
        cuda="12.6",
        has_verbs=has_verbs,
    )

    check_image(image, placement)

    assert ("cannot use InfiniBand" in capsys.readouterr().err) != has_verbs


def settings(script):
    return dict(re.findall(r"(?m)(?:^| )(\w+)=(\([^)]*\)|'[^']*'|\S*)", script))


def planned(project, source, *command, **options):
    (project / "train.py").write_text(source)
    return settings(ctk.dry_run(*(command or ["train.py"]), **options))


INIT = "torch.distributed.init_process_group()"


@pytest.mark.parametrize(
    ("source", "launcher"),
    [
        (INIT, "torchrun"),
        (f"if args.ddp: {INIT}\nos.getenv('LOCAL_RANK', 0)", "torchrun"),
        (f"if int(os.environ['WORLD_SIZE']) > 1: {INIT}", "torchrun"),
        (f"if 'RANK' in os.environ: {INIT}\nelse: raise SystemExit", "torchrun"),
        ("from accelerate import Accelerator\nimport torch.distributed", "torchrun"),
        ("from transformers import TrainingArguments as A\nA(deepspeed='a.json')", "torchrun"),
        (f"ddp = int(os.getenv('RANK', -1)) != -1\nif ddp:\n {INIT}; os.environ['RANK']", "plain"),
        (f"def start():\n if 'RANK' not in os.environ: return\n {INIT}", "plain"),
        (f"if 'RANK' in os.environ: {INIT}\ndist.barrier()", "torchrun"),
        ("from accelerate import Accelerator", "plain"),
        ("from transformers import TrainingArguments", "plain"),
        ("import lightning", "plain"),
        ("from mpi4py import MPI\nMPI.COMM_WORLD", "plain"),
    ],
)
def test_a_single_process_gets_torchrun_only_if_it_needs_it(project, source, launcher):
    assert planned(project, source, gpus=1)["launcher"] == launcher
    assert planned(project, source, gpus=2)["launcher"] in ("torchrun", "mpi")


@pytest.mark.parametrize(
    ("source", "procs", "is_warned"),
    [
        ("if __name__ == '__main__': jax.distributed.initialize()", "4", False),
        ("if 'SLURM_JOB_ID' in os.environ: jax.distributed.initialize()", "4", False),
        ("if '--many-hosts' in sys.argv: jax.distributed.initialize()", "1", True),
    ],
)
def test_jax_behind_an_option_gets_one_process_on_each_node(
    project, capsys, source, procs, is_warned
):
    assert planned(project, f"import jax\n{source}", gpus=4)["procs_per_node"] == procs
    assert "warning" not in capsys.readouterr().err
    assert planned(project, f"import jax\n{source}", gpus=8)["procs_per_node"] == procs
    assert ("trains a copy of its own" in capsys.readouterr().err) == is_warned


DECLARES = "parser.add_argument('--local_rank', type=int)"


@pytest.mark.parametrize(
    ("source", "gpus", "option"),
    [
        (DECLARES, 2, "--local_rank"),
        (DECLARES, 1, None),
        ("parser.add_argument('--local-rank', required=True)", 1, "--local-rank"),
        ("from opts import parse", 2, "--local_rank"),
        ("import opts", 2, None),
        (f"if is_old: {DECLARES}", 2, None),
        (f"if is_old: {DECLARES}\nparser.parse_known_args()", 2, "--local_rank"),
    ],
)
def test_local_rank_is_given_only_to_a_parser_that_takes_it(project, source, gpus, option):
    (project / "opts.py").write_text(f"def parse(): {DECLARES}")
    found = planned(project, f"{INIT}\n{source}", gpus=gpus)["local_rank_options"]
    assert found == (f"(train.py={option})" if option else "()")


@pytest.mark.parametrize(
    ("line", "launcher"),
    [
        ("torchrun --nproc_per_node=4 train.py --standalone", "own"),
        ("uv run --extra gpu accelerate launch train.py", "own"),
        ("env A=1 python -u -m torch.distributed.run --nnodes 1:4 train.py", "own"),
        ("deepspeed --num_nodes=2 train.py", "own"),
        ("mpiexec -n 8 python train.py", "mpi"),
        ("accelerate env", "plain"),
    ],
)
def test_a_launcher_is_found_in_the_command_and_in_shell_scripts(project, line, launcher):
    (project / "go.sh").write_text('echo "torchrun" # torchrun\n"$(dirname "$0")"/inner.sh')
    (project / "inner.sh").write_text(f'RUN="{line}"\n$RUN "$@"\nbash inner.sh')
    for command in (line.split(), ["go.sh"], ["bash", "-c", f"cd . && {line}"]):
        found = settings(ctk.dry_run(*command, gpus=8))
        assert (found["launcher"], found["node_count"]) == (launcher, "2")


@pytest.mark.parametrize(
    ("line", "gpus", "cause"),
    [
        ("torchrun --standalone train.py", 8, "torchrun has --standalone"),
        ("N=1; torchrun --nnodes $N train.py", 8, "--nnodes=1"),
        ("torchrun --node_rank=0 train.py", 8, "--node-rank=0"),
        ("torchrun --rdzv_endpoint localhost:0 train.py", 8, "localhost:0"),
        ("accelerate launch --num_machines 1 train.py", 8, "--num-machines=1"),
        ("deepspeed --include localhost:0,1 train.py", 8, "--include"),
        ("torchrun --nnodes=2 train.py", 4, "would wait for ever"),
        ("torchrun --standalone train.py", 4, None),
        ("if many; then torchrun --nnodes 2 train.py; else python train.py; fi", 4, None),
        ("if mpi; then mpirun python train.py; else torchrun train.py; fi", 8, None),
        ("torchrun --nnodes ${N:-1} --node_rank $NODE_RANK train.py", 8, None),
        ("if one; then torchrun --standalone train.py; else torchrun train.py; fi", 8, None),
    ],
)
def test_a_launcher_that_cannot_join_the_nodes_is_refused(project, line, gpus, cause):
    (project / "go.sh").write_text(line)
    with pytest.raises(ctk.UsageError, match=cause) if cause else nullcontext():
        assert "launcher=own" in ctk.dry_run("go.sh", gpus=gpus)
    assert "launcher=plain" in ctk.dry_run("go.sh", gpus=gpus, launcher="plain")


def test_spawned_processes_get_several_nodes_only_if_they_read_their_nodes_rank(project, capsys):
    spawns = f"mp.spawn(work)\nos.environ['RANK'] = os.environ['LOCAL_RANK'] = '0'\n{INIT}\n"
    with pytest.raises(ctk.UsageError, match="each of the 2 nodes would train a copy"):
        planned(project, spawns, gpus=8)
    assert planned(project, spawns + "os.environ['RANK']", gpus=8)["node_count"] == "2"
    assert "trains a copy of its own" in capsys.readouterr().err
    assert planned(project, spawns, gpus=4)["launcher"] == "plain"
    assert planned(project, spawns + "os.environ['SLURM_NODEID']", gpus=8)["node_count"] == "2"


@pytest.mark.parametrize(
    ("command", "options", "is_warned"),
    [
        ("make", {}, True),
        ("go.sh", {}, True),
        ("make", {"launcher": "plain"}, False),
        ("shard.sh", {}, False),
    ],
)
def test_separate_copies_are_warned_of_unless_they_are_meant(
    project, capsys, command, options, is_warned
):
    (project / "go.sh").write_text("echo $SLURM_NODEID; python train.py")
    (project / "shard.sh").write_text("./convert --part $SLURM_NODEID")
    ctk.dry_run(command, nodes=2, **options)
    assert ("runs a separate copy" in capsys.readouterr().err) == is_warned


def test_code_for_one_visible_gpu_is_pointed_to_the_option(project, capsys):
    source = "os.environ['LOCAL_RANK'] = os.environ['SLURM_LOCALID']\ntorch.device('cuda', 0)"
    assert planned(project, source, gpus=2)["launcher"] == "srun"
    assert "pass --one-gpu-per-task" in capsys.readouterr().err
    assert planned(project, "", gpus=2, one_gpu_per_task=True)["procs_per_node"] == "2"
    assert "warning" not in capsys.readouterr().err
    with pytest.raises(ctk.UsageError, match="would use only one of its 2 GPUs"):
        planned(project, source, gpus=2, one_gpu_per_task=True, launcher="plain")


@pytest.mark.parametrize(
    ("source", "options", "signal", "is_optional"),
    [
        ("import lightning", {}, "USR1", True),
        ("import lightning", {"signal": "USR2"}, "USR2", False),
        ("import lightning\nos.environ['CTK_STOP_FILE']", {}, "''", False),
        ("import torch", {}, "''", False),
    ],
)
def test_lightning_gets_its_signal_unasked(project, source, options, signal, is_optional):
    found = planned(project, source, requeue=1, **options)
    assert (found["stop_signal"], "optional_signal" in found["traits"]) == (signal, is_optional)


@pytest.mark.parametrize(
    ("source", "options", "is_warned"),
    [
        ("", {}, True),
        ("", {"gpus": 2}, False),
        ("parser.add_argument('--gpus')", {}, False),
        ("class Options:\n gpus: int = 1", {}, False),
        ("def main(gpus=1): ...", {}, False),
    ],
)
def test_an_option_of_ctks_after_the_script_is_pointed_out(
    project, capsys, source, options, is_warned
):
    planned(project, source, "train.py", "--gpus", "2", "--data=x", **options)
    said = capsys.readouterr().err
    assert ("--gpus comes after train.py" in said) == is_warned and "--data" not in said


@pytest.mark.parametrize(("name", "is_warned"), [("train.py", False), ("bash", True)])
def test_a_local_rank_that_cannot_be_added_is_warned_of(project, capsys, name, is_warned):
    planned(project, f"{INIT}\n{DECLARES}", "bash", "-c", 'python train.py "$@"', name, gpus=2)
    assert ("Write --local_rank=$LOCAL_RANK" in capsys.readouterr().err) == is_warned


@pytest.mark.parametrize(("trap", "gets_it"), [("save SIGUSR1", True), ("clean EXIT", False)])
def test_a_shell_script_with_a_trap_gets_the_signal_itself(project, trap, gets_it):
    (project / "go.sh").write_text(f"trap {trap}\ntorchrun train.py & wait")
    assert ("traps_signal" in settings(ctk.dry_run("go.sh", signal="USR1"))["traits"]) == gets_it


@pytest.mark.parametrize(("gpus", "is_warned"), [(4, False), (8, True)])
def test_code_that_is_written_for_one_node_is_warned_of(project, capsys, gpus, is_warned):
    planned(project, "dist.init_process_group('nccl', rank=local_rank)", gpus=gpus)
    assert ("its local rank as its rank" in capsys.readouterr().err) == is_warned
