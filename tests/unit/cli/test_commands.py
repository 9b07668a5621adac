import json
import re
from contextlib import ExitStack

import pytest
import typer.main
from hypothesis import given
from hypothesis import strategies as st
from support.offline import ctk_command

import ctk
from ctk.cli import tables
from ctk.cli.app import make_app
from ctk.jobs.options import OPTIONS, Group

# The Python function of each command that does not have its name.
FUNCTIONS = {
    "images": "list_images",
    "recipes": "list_recipes",
    "runs": "compare_runs",
    "ssh-config": "ssh_config",
    "cluster add": "add_cluster",
    "cluster list": "list_clusters",
    "cluster remove": "remove_cluster",
    "cluster login": "login",
}
# These only choose what is printed or asked, or have a function of their own.
NO_KEYWORD = {"--json", "--csv", "--yes", "run --dry-run", "build --dry-run", "status --all"}
NO_KEYWORD |= {"status --watch", "fetch --list"}


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(make_app())).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def flags_of(command):
    return [each.opts[0] for each in command.params if each.param_type_name == "option"]


def test_run_has_a_flag_for_every_option_and_the_others_have_theirs():
    flags = {name: set(flags_of(command)) for name, command in commands()}

    own = {"--json", "--dry-run", "--from", "--in", "--interactive"}
    assert flags["run"] == own | {f"--{name.replace('_', '-')}" for name in OPTIONS}
    assert flags["rerun"] - flags["resume"] == {"--cluster", "--failed"}
    assert flags["shell"] - flags["rerun"] == {"--in", "--task", "--node"} | (
        of_sessions := {"--image", "--env-file", "--secret", "--keep", "--model"}
    )
    assert flags["alloc"] - flags["rerun"] == {"--idle", *of_sessions}
    assert not flags["shell"] & {"--nodes", "--requeue", "--sweep"}


@pytest.mark.parametrize(("name", "command"), list(commands()))
def test_python_offers_each_command_with_its_options_and_refuses_others(project, name, command):
    function = getattr(ctk, FUNCTIONS.get(name, name))
    flags = [flag for flag in flags_of(command) if not {flag, f"{name} {flag}"} & NO_KEYWORD]
    keywords = dict.fromkeys("inside" if f == "--in" else f[2:].replace("-", "_") for f in flags)

    # The first wrong keyword is the one that is named, so the others were accepted.
    with pytest.raises(ctk.UsageError, match="'no_such_option'"), ExitStack() as blocks:
        blocks.enter_context(function(**keywords, no_such_option=1))


def test_both_spellings_of_a_keyword_mean_the_same(project):
    (project / "image.def").write_text("Bootstrap: scratch\n%post\necho {{ WORD }}\n")

    assert "echo one" in ctk.definition("image.def", build_arg=["WORD=one"])
    assert "echo two" in ctk.definition("image.def", build_args={"WORD": "two"})
    with pytest.raises(ctk.UsageError, match="'all' and 'everything' are the same"):
        ctk.gc(all=True, everything=False)
    with pytest.raises(ctk.UsageError, match="Did you mean 'target'"):
        ctk.build(tagret="final")


def test_init_returns_what_it_wrote(project):
    assert ctk.init(recipe="java") == [project / "ctk.toml"]
    assert "java" in [recipe["name"] for recipe in ctk.list_recipes()]


def test_help_is_grouped_and_has_examples(project):
    top, run = ctk_command("--help").stdout, ctk_command("run", "--help").stdout

    assert re.search(r"^Follow a run:\n  status +Say how a run is doing", top, re.MULTILINE)
    assert re.search(r"^Resources:\n  --gpus \[TYPE:\]N", run, re.MULTILINE)
    assert all(f"\n{group.value}:\n" in run for group in Group)
    assert all("Examples:\n    ctk " in page for page in (top, run))


def test_every_exported_name_exists():
    assert all(callable(getattr(ctk, name)) for name in ctk.__all__)


def test_what_follows_the_script_is_the_scripts(project):
    result = ctk_command("run", "--json", "--dry-run", "train.py", "--gpus", "x", "--", "--help")
    assert "command=(python train.py --gpus x -- --help)" in json.loads(result.stdout)["script"]


def test_text_survives_an_ascii_locale(project, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)
    (project / "ctk.toml").write_bytes('[run]\nenv = { A = "café" }'.encode())

    script = ctk_command("run", "--dry-run", "train.py", "naïve").stdout

    assert "environment=('A=café')" in script and "train.py 'naïve'" in script


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["run", "–gpus", "4", "train.py"], 2, "Type --gpus."),
        (["status", "—json"], 2, "Type --json."),
        (["run", "--dry-run", "train.py", "–lr"], 0, "warning: '–lr' starts with a long dash"),
        (["run", "--gpu", "4", "train.py"], 2, "--gpus"),
        (["run", "--time", "soon", "train.py"], 2, "'soon' is not a duration"),
        (["run", "--env", "FOO", "train.py"], 2, "--env takes NAME=VALUE, not 'FOO'"),
        (["run", "--nodes", "two", "train.py"], 2, "nodes: Input should be a valid integer"),
        (["status"], 1, "has no runs yet"),
        (["logs", "zzz"], 2, "there is no run 'zzz'"),
        (["ship"], 2, "Name one with --cluster"),
        (["cluster", "add", "local"], 2, "cannot name a cluster"),
        (["cluster", "add", "x", "--site", "narwal"], 2, "Did you mean 'narval'"),
    ],
)
def test_mistakes_get_a_message_and_an_exit_status(project, words, status, message):
    result = ctk_command(*words)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


@given(st.text("=+-@\t\r 1.e(a"))
def test_no_cell_is_a_formula_and_numbers_stay_numbers(text):
    cell = tables.spreadsheet_safe(text)
    assert cell in (text, f"'{text}")
    if cell.lstrip().startswith(tuple("=+-@")):
        float(cell)
    assert tables.spreadsheet_safe(-1.5e-7) == "-1.5e-07"


@pytest.mark.parametrize("words", [["run"], ["build"], ["status"], ["cluster", "add"]])
def test_help_shows_what_to_type_and_no_python_type(words, capsys):
    with pytest.raises(SystemExit):
        make_app()([*words, "--help"], prog_name="ctk")
    page = capsys.readouterr().out
    assert page.startswith(f"Usage: ctk {' '.join(words)} [OPTIONS] ")
    assert "<" not in page and "[[" not in page
