"""What a Hydra script gets from a sweep, and what its own --multirun is pointed to."""

import re
import shlex

import pytest

from ctk.common.errors import UsageError
from ctk.jobs.experiment import Experiment
from ctk.jobs.hydra import grammar
from ctk.runs.launch import read_request

MAIN = """
import hydra

@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg): ...

def build(): ...

if __name__ == "__main__":
    main()
"""
ARGPARSE = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--seed')\n"
SLURM = "hydra/launcher=submitit_slurm"


@pytest.fixture(autouse=True)
def write(project):
    def write(name, text):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)

    write("app.py", MAIN)
    write("conf/config.yaml", "rate: 0.1\n")
    return write


def read(line, **options):
    """This is a dry run on the local cluster, so it connects to nothing."""
    return read_request(shlex.split(line), options | {"cluster": "local"}, is_dry_run=True)[0]


def commands(line, **options):
    experiment = read(line, **options)
    return [experiment.command_of(task) for task in experiment.tasks]


def refusal(line, **options):
    with pytest.raises(UsageError) as caught:
        read(line, **options)
    return str(caught.value)


def pointer(text):
    (line,) = re.findall(r"(?m)^  (ctk run .*)$", text)
    return line


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("job.py", MAIN),
        ("python -m job", MAIN),
        ("uv run -m job", MAIN),
        ("torchrun --nproc_per_node 1 job.py", MAIN),
        ("env rate=9 python -u job.py", MAIN),
        ("job.py", "from hydra import main as entry\n@entry()\ndef go(cfg): ...\ngo()"),
        ("job.py", "import hydra as h\nh.main(config_name='a')(print)()"),
        ("job.py", "from app import main\nmain()"),
        ("job.py", "import app\ndef main():\n    app.main()\nmain()"),
        ("job.py", "def cli():\n    from lab import main as go\n    go()\ncli()"),
        ("job.py", "from hydra_zen import zen\nzen(print).hydra_main(config_name='a')"),
        ("passes.sh", MAIN),
    ],
)
def test_a_hydra_script_gets_overrides(write, line, source):
    write("job.py", source)
    write("lab/__init__.py", "from .cli import main")
    write("lab/cli.py", MAIN)
    write("passes.sh", 'echo "$@"\nexec python job.py "$@"\n')
    fixed = read(line).command
    assert commands(line, sweep="rate=1,2") == [[*fixed, "rate=1"], [*fixed, "rate=2"]]


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("job.py", "from hydra import compose\nfrom hydra.utils import instantiate"),
        ("job.py", "import tyro\nfrom app import build\ndef main(seed): build()\ntyro.cli(main)"),
        ("job.py", "import hydra, unittest\nunittest.main()"),
        ("job.py", f"{ARGPARSE}from app import main\nmain(parser.parse_args())"),
        ("parses.sh", MAIN),
    ],
)
def test_any_other_script_keeps_its_options(write, line, source):
    write("job.py", source)
    write("parses.sh", 'seed=$2\nshift 2\npython job.py "seed=$seed" "$@"\n')
    assert commands(line, sweep="seed=1")[0][2:] == ["--seed", "1"]


def test_a_parser_in_front_of_hydra_keeps_its_own_keys(write):
    write("job.py", f"{ARGPARSE}parser.parse_known_args()\n{MAIN}")
    (command,) = commands("job.py", sweep=["seed=1", "rate=2", "config-name=big"])
    assert command[2:] == ["rate=2", "--seed", "1", "--config-name", "big"]


@pytest.mark.parametrize(
    ("fixed", "sweep", "expected"),
    [
        ("", "a.b=1 +c=2 ++d=3 db/sub=x db@src=y", "a.b=1 +c=2 ++d=3 db/sub=x db@src=y"),
        ("rate=9 b=2", "rate=1", "rate=1 b=2"),
        ("+rate=9", "rate=1", "+rate=1"),
        ("b=2 --config-name big", "rate=1", "b=2 rate=1 --config-name big"),
        ("-cn big", "rate=1", "-cn big rate=1"),
        ("model.lr={rate}", "rate=1", "model.lr=1"),
        ("name=run_${rate}", "rate=1", "name=run_${rate} rate=1"),
        ("", "sizes=[1,2]", "sizes=[1,2]"),
    ],
)
def test_overrides_fit_in_with_the_fixed_arguments(fixed, sweep, expected):
    assert commands(f"app.py {fixed}", sweep=sweep.split()) == [
        ["python", "app.py", *expected.split()]
    ]


def test_a_sweep_file_gives_overrides_and_an_empty_cell_keeps_the_fixed_one(write):
    write("rows.csv", 'rate,+note\n1,"a, b"\n,epoch=3.ckpt\n')
    assert [command[2:] for command in commands("app.py rate=9", sweep_file="rows.csv")] == [
        ["rate=1", "+note='a, b'"],
        ["rate=9", "+note='epoch=3.ckpt'"],
    ]


@pytest.mark.parametrize(
    "text", ["1e-4", "null", "a b", "/a/b.pt", "[1, [a]]", "{a: 1}", "${a.b}", "'a,b'", "int(3.0)"]
)
def test_a_value_that_hydra_reads_stays_as_typed(text):
    assert grammar.as_value(text) == text


@pytest.mark.parametrize("text", ["a,b", "a=b", "é", "f(x)", "[a] [b]", '{"a": 1}', "~/x", " a"])
def test_any_other_value_is_quoted(text):
    assert grammar.as_value(text) == f"'{text}'"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("[1,2],[3]", ["[1,2]", "[3]"]),
        ("range(3)", ["0", "1", "2"]),
        ("range(5,0,-2)", ["5", "3", "1"]),
        ("range(0,0.3,step=0.1)", ["0.0", "0.1", "0.2"]),
        ("choice(a,b)", ["a", "b"]),
        ("it's,a(", ["'it\\'s'", "'a('"]),
    ],
)
def test_sweep_lists_values_as_hydra_does(text, values):
    assert [command[-1] for command in commands("app.py", sweep=f"k={text}")] == [
        f"k={value}" for value in values
    ]


@pytest.mark.parametrize("text", ["glob(*)", "range(0,1,0)", "range(a)", "range(1e99)", "range()"])
def test_values_that_ctk_cannot_list_are_refused(text):
    assert f"cannot list the values of {text}" in refusal("app.py", sweep=f"k={text}")


def test_hydras_keys_need_hydra_or_a_slot():
    assert "add '+k={+k}' to it" in refusal("train.py", sweep="+k=1")
    assert commands("my-tool +k={+k}", sweep="+k=1") == [["my-tool", "+k=1"]]


def test_an_earlier_record_keeps_its_commands():
    stored = read("app.py", sweep="rate=1").model_dump(exclude={"overrides"})
    assert Experiment(**stored).command_of(0) == ["python", "app.py", "--rate", "1"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"app.py -m {SLURM} rate=1,2", "--sweep rate=1,2 app.py"),
        (f"python -m app {SLURM} rate=1 --multirun", "python -m app rate=1"),
        (
            f"app.py -m {SLURM} +seed=range(3) 'a=[1,2],[3]' 'b=[4,5]'",
            "--sweep +seed=0,1,2 --sweep 'a=[1,2],[3]' app.py 'b=[4,5]'",
        ),
        (f"app.py -m {SLURM} seed=range(100)", "--sweep 'seed=range(100)' app.py"),
        (
            f"app.py -m {SLURM} a=1,2 hydra.launcher.gres=gpu:a100:2 hydra.launcher.mem_gb=8",
            "--mem 8G --gpus a100:2 --sweep a=1,2 app.py",
        ),
    ],
)
def test_the_slurm_launcher_is_refused_with_the_same_sweep_in_ctk(line, expected):
    assert pointer(refusal(line)) == f"ctk run {expected}"
    assert read(line, force=True)


def test_a_setting_that_ctk_cannot_turn_into_an_option_is_named():
    text = refusal(f"app.py -m {SLURM} hydra.launcher.gpus_per_node=${{devices}}")
    assert text.endswith("  ctk run app.py\nThat leaves out the launcher's gpus_per_node.")


@pytest.mark.parametrize(
    ("arguments", "files", "expected"),
    [
        (
            "-m rate=1,2",
            {"config": "defaults: [{override hydra/launcher: submitit_slurm}]"},
            "--sweep rate=1,2 app.py",
        ),
        (
            "-m hydra/launcher=lab rate=1,2",
            {
                "hydra/launcher/lab": "defaults: [submitit_slurm]\ntimeout_min: 90\nqos: null",
                "config": "hydra: {launcher: {timeout_min: 30, gpus_per_node: 2, nodes: 2}}",
            },
            "--time 30m --gpus 4 --nodes 2 --sweep rate=1,2 app.py hydra/launcher=lab",
        ),
        (
            "-m +site=big rate=1,2",
            {"site/big": "defaults: [{override /hydra/launcher: submitit_slurm}]"},
            "--sweep rate=1,2 app.py +site=big",
        ),
        (
            "-cn other a=1",
            {
                "other": "defaults: [{override hydra/launcher: submitit_slurm}]\n"
                "hydra: {mode: MULTIRUN, sweeper: {params: {a: '2,3', b: '4,5', c: 6}}}"
            },
            "--sweep b=4,5 app.py -cn other c=6 a=1 hydra.mode=RUN",
        ),
    ],
)
def test_a_launcher_in_the_config_is_found(write, arguments, files, expected):
    for name, text in files.items():
        write(f"conf/{name}.yaml", text)
    assert pointer(refusal(f"app.py {arguments}")) == f"ctk run {expected}"


@pytest.mark.parametrize("arguments", ["hydra/sweeper=optuna a=1,2", "db=glob(*)"])
def test_a_sweep_that_only_hydra_knows_gets_no_command(arguments):
    text = refusal(f"app.py -m {SLURM} {arguments}")
    assert "submitit_local" in text and "ctk run" not in text


@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
def test_a_multirun_that_works_is_kept_with_a_hint(write, capsys, launcher):
    write("conf/config.yaml", "defaults: [{override hydra/launcher: submitit_slurm}]")
    line = f"app.py -m hydra/launcher={launcher} rate=1,2"
    assert read(line).command == ["python", *line.split()]
    assert pointer(capsys.readouterr().err) == "ctk run --sweep rate=1,2 app.py"


@pytest.mark.parametrize("arguments", [f"{SLURM} rate=1", "-m resnet", f"-m resnet {SLURM}"])
def test_a_single_run_gets_no_hint_whatever_its_launcher(write, capsys, arguments):
    write("app.py", f"{ARGPARSE}parser.add_argument('-m')\n{MAIN}")
    read(f"app.py {arguments}")
    assert "Hydra" not in capsys.readouterr().err


def test_several_values_without_multirun_are_warned_of(capsys):
    read("app.py rate=1,2 sizes=[1,2]")
    assert pointer(capsys.readouterr().err) == "ctk run --sweep rate=1,2 app.py 'sizes=[1,2]'"


@pytest.mark.parametrize(
    "text", ["", "[", "- a", "defaults: 3", "defaults: [config, [], {a: {b: c}}]", "hydra: &a [*a]"]
)
def test_a_broken_config_is_left_to_hydra(write, capsys, text):
    write("conf/config.yaml", text)
    read("python -m app rate=1")
    assert "Hydra" not in capsys.readouterr().err


def test_the_trial_of_a_sweep_gets_overrides_too(sim):
    run = sim.submit("app.py", "+steps=9", "-cn", "a", sweep="rate=1,2", smoke="steps=1 b=2")
    (trial,) = (each for each in (sim.root / "runs").iterdir() if each.name != run.id)
    script = (trial / "job.sh").read_text()
    assert "command=(python app.py +steps=1 rate=1 b=2 -cn a)" in script
