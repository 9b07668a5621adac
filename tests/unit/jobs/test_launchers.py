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
        name="theirs", digest="", path=project, size=0, cuda="12.6", has_verbs=has_verbs
    )

    check_image(image, placement)

    assert ("cannot use InfiniBand" in capsys.readouterr().err) != has_verbs
