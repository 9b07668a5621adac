"""The manual's examples are valid. tests/system/test_manual.py runs its first job for real."""

import re
import shlex
import subprocess
import sys

import pytest
import typer.main
from support import CHECKOUT
from support.manual import PAGES, blocks, every_block
from support.offline import ctk_command, directives

import ctk
from ctk.cli.app import make_app
from ctk.clusters import site
from ctk.common import userfiles
from ctk.common.project import Project
from ctk.common.target import Target
from ctk.images import sources
from ctk.images.recipes.recipe import Recipe
from ctk.images.request import Request
from ctk.jobs import combining, options

LINES = [line for block in every_block("sh") for line in block.replace("\\\n", "").splitlines()]
COMMANDS = sorted({part for line in LINES for part in line.split(" || ") if part[:4] == "ctk "})
HYDRA_LINES = "".join(blocks("docs/studies.md", "sh"))
HYDRA_SCRIPT = "import hydra\n@hydra.main(version_base=None)\ndef main(config): ...\nmain()\n"


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_parses_and_a_run_renders(project, line):
    words = [
        word for word in shlex.split(line.split(" > ")[0], comments=True)[1:] if word != "--verbose"
    ]
    command = typer.main.get_command(make_app())
    while hasattr(command, "commands"):
        name = words.pop(0)
        command = command.commands[name]

    given = command.make_context(name, words).params

    if name == "run":
        (project / "ctk.toml").write_text('[run]\ncommand = "train.py"')
        given["command"] = given["command"] or []
        code = HYDRA_SCRIPT if line in HYDRA_LINES else (project / "train.py").read_text()
        for word in [*given["command"], *(given["service"] or "").split()]:
            if word.endswith((".py", ".java", ".jar")):
                (project / word).write_text(code)
        for dataset in ("data/outputs", "data/shakespeare_char"):
            (project / dataset).mkdir(parents=True)
            (project / dataset / "digits.csv").write_text("7")
        (project / "train.env").write_text("A=1")
        (project / "trials.csv").write_text("depth\n2")
        ctk.add_cluster("narval", site="narval", default=True)
        flags = {k: v for k, v in given.items() if v and k in options.RunOptions.model_fields}
        assert ctk.dry_run(*given["command"], **flags).startswith("#!/bin/bash")


@pytest.mark.parametrize("text", every_block("toml"))
def test_a_config_example_is_accepted(project, text):
    path = project / "ctk.toml"
    path.write_text(text)
    table = userfiles.read_toml(path)
    if text.startswith("# lab.toml"):
        assert site.read(str(path))
    elif table.keys() & {"image", "run", "datasets", "clusters", "keep_images"} and isinstance(
        table.get("run", {}), dict
    ):
        found = Project.find()
        combining.combine(options.RunOptions(), found, "narval")
        if source := table.get("image", {}).get("source"):
            (project / source).parent.mkdir(exist_ok=True)
            (project / source).touch()
            assert sources.classify(Request(None, found, Target())).kind
        else:
            userfiles.validate(Recipe, table.get("image", {}), where="the manual")
    else:
        userfiles.validate(Recipe, table, where="the manual")


def test_the_one_line_asks_for_what_the_hand_written_script_does(project):
    (by_hand,) = every_block("bash")
    (line,) = (line for line in COMMANDS if "--time 12h --stage" in line)
    ctk.add_cluster("narval", site="narval", account="def-mylab", default=True)

    script = ctk_command("run", "--dry-run", *shlex.split(line)[2:]).stdout

    assert directives(script).items() > directives(by_hand).items()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_reference_is_current():
    subprocess.run([sys.executable, CHECKOUT / "ci/reference", "--check"], check=True)
