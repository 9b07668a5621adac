"""The job script is short and clean, and users' text stays text when it runs."""

import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support.offline import directives

import ctk
from ctk.jobs import script
from ctk.jobs.folder import RunFolder

EVERYTHING = {
    "data": {"bound": "$SCRATCH/a b"},
    "stage": {"packed": "~/x.tar.zst", "folder": "/y"},
    "bind": ["/a:/b:ro"],
    "keep": ["*.pt"],
    "env": {"A": "$(b)\n"},
    "secret": ["KEY"],
    "requeue": 2,
    "signal": "USR1",
    "sweep": {"lr": "1,2"},
}
TEXT = st.lists(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4)
    | st.sampled_from(
        [
            "\n#SBATCH --x",
            "$(touch ran)",
            "`touch ran`",
            "'",
            '"',
            "\\",
            "%",
            "{{",
            "\n",
            ";touch ran;",
            " hetjob ",
        ]
    ),
    min_size=1,
    max_size=4,
).map("".join)
REUSES_PROJECT = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
)
HOSTILE = "'\"$(touch ran) `touch ran`;touch ran;\n#SBATCH --x\n"
LIBRARY = Path(script.__file__).with_name("lib")


def test_a_two_node_job_with_staging_and_requeue_fits_in_70_lines(project):
    ctk.add_cluster("narval", site="narval", account="def-lab", setup="module load StdEnv")
    options = {"gpus": 8, "time": "12h", "mail": "me@example.org", "requeue": 3}

    text = ctk.dry_run("train.py", cluster="narval", stage="set=$SCRATCH/set.tar", **options)

    assert directives(text)["--nodes"] == "2"
    assert 'staged=(set "${SCRATCH:?}"/set.tar tar)' in text
    assert len(text.splitlines()) <= 70


def test_every_kind_of_script_passes_shellcheck(project):
    ctk.add_cluster("narval", site="narval", setup="module load StdEnv")
    files = []
    for cluster, gpus in (("local", 2), ("narval", 8)):
        for options in ({}, EVERYTHING):
            files.append(project / f"{len(files)}.sh")
            files[-1].write_text(ctk.dry_run("train.py", cluster=cluster, gpus=gpus, **options))

    shellcheck = Path(sys.executable).with_name("shellcheck")
    result = subprocess.run([shellcheck, *files], capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stdout


def settings_in(text):
    return re.findall(r"(?:^| )([a-z_]+)=", text[text.index("\nbound=") :], re.MULTILINE)


def test_every_setting_reaches_the_nodes(sim):
    run = sim.submit()
    sim.run_job(run)

    saved = Path(run.folder, "attempts/1/settings.sh").read_text()

    assert set(re.findall(r"^(\w+)=", saved, re.MULTILINE)) > set(settings_in(ctk.show(run).script))


def test_the_users_functions_and_variables_may_have_the_names_of_ctks(sim):
    (sim.folder / "set").mkdir()
    mine = f"launch() {{ :; }}; note() {{ :; }}; export workdir={sim.folder}"
    sim.add_setup(mine)

    run = sim.submit(data="set=$workdir/set")
    sim.run_job(run, "exit 4")

    assert ctk.status(run).exit_code == 4
    assert f'type=bind,"source={sim.folder}/set","destination=/data/set",ro' in sim.container()[0]


def test_the_readme_explains_every_setting_and_file(project):
    readme = (LIBRARY / "README.md").read_text()
    code = "".join(path.read_text() for path in LIBRARY.glob("*.sh"))
    settings = settings_in(ctk.dry_run("true"))
    files = re.findall(r'\$(?:attempt|run|task)_dir"?/([a-z]+)(?![a-z\[])', code)
    notes = re.findall(r"\bnote ([a-z_]+)", code)
    known_to_python = [value for value in vars(RunFolder).values() if isinstance(value, str)][1:]

    assert len(settings) > 20 and {"killed", "cancelled"} < set(files) and "final" in notes
    names = {*settings, *files, *notes, *(name for name in known_to_python if " " not in name)}
    assert [name for name in names if f"`{name}" not in readme] == []


@settings(REUSES_PROJECT, max_examples=12)
@given(text=TEXT)
@example(text=HOSTILE)
def test_the_container_gets_exactly_the_users_text(sim, text):
    folder = sim.folder / f"a{text}".replace("/", "")
    folder.mkdir(exist_ok=True)
    options = {"env": {"VALUE": text}, "data": {"set": folder}, "sweep": {"key": [f"a{text}"]}}

    run = sim.submit("echo", text, **options)
    sim.run_job(run, task=0)

    arguments, variables = sim.container()
    assert arguments[-4:] == ["echo", text, "--key", f"a{text}"]
    assert variables["VALUE"] == text
    source = str(folder).replace('"', '""')
    assert f'type=bind,"source={source}","destination=/data/set",ro' in arguments
    assert "--x" not in directives(ctk.show(run).script)
    assert list(sim.folder.parent.rglob("ran")) == []


@settings(REUSES_PROJECT, max_examples=12)
@given(text=TEXT)
@example(text=HOSTILE)
def test_hostile_paths_are_staged_and_kept_and_never_run(sim, monkeypatch, text):
    name = "a" + re.sub(r"[/*?\[\\]", "", text)  # a pattern's own characters would not match
    folder = sim.folder / "sets" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sample").write_text("from the set. ")
    with tarfile.open(f"{folder}.tar", "w") as archive:
        archive.add(folder / "sample", "sample")
    monkeypatch.setenv("NAME", name)

    run = sim.submit(stage={"copied": f"~/sets/{name}", "packed": f"{folder}.tar"}, keep=[name])
    sim.run_job(run, 'cat .ctk/data/{copied,packed}/sample >"$NAME"')

    assert ctk.status(run).state == "completed", ctk.logs(run)
    assert Path(run.folder, "outputs", name).read_text() == "from the set. " * 2
    assert list(sim.folder.parent.rglob("ran")) == []


def test_show_has_the_exact_command_that_apptainer_got(sim):
    run = sim.submit("echo", HOSTILE, "é 1", "")
    sim.run_job(run)

    (command,) = ctk.show(run).commands[1]

    typed = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True
    )
    program, *arguments = typed.stdout.decode().split("\0")[:-1]
    assert program.endswith("/apptainer")
    assert arguments == sim.container()[0]


def test_a_task_stores_only_its_own_command(sim):
    run = sim.submit(sweep={"word": [f"value{number:03}" for number in range(50)]})
    sim.run_job(run, task=7)

    files = [path for path in Path(run.folder, "tasks/7").rglob("*") if path.is_file()]

    assert {word for path in files for word in re.findall(r"value\d+", path.read_text())} == {
        "value007"
    }
    assert len(re.findall(r"value\d+", Path(run.folder, "job.sh").read_text())) == 3


def test_a_command_runs_through_the_images_entrypoint(sim):
    sim.image.wrapper = ["/opt/my activate", "--"]
    run = sim.submit()
    sim.run_job(run)

    arguments, _ = sim.container()

    image = next(number for number, word in enumerate(arguments) if word.endswith(".sif"))
    assert arguments[image + 1 : image + 3] == sim.image.wrapper
    assert "activate" not in ctk.show(run).script  # so a dry run need not know the image


@REUSES_PROJECT
@given(text=TEXT)
def test_a_name_is_one_word_of_one_sbatch_line_or_is_refused(project, text):
    ctk.add_cluster("narval", site="narval", default=True)
    options = {"name": text, "account": text, "mail": text, "sbatch": [f"--comment=a{text}a"]}
    if not text.isprintable():
        with pytest.raises(ctk.UsageError):
            ctk.dry_run("true", **options)
    elif text:
        lines = [
            line
            for line in ctk.dry_run("true", **options).split("\n")
            if line.startswith("#SBATCH")
        ]
        words = [word for line in lines for word in shlex.split(line[8:], comments=True)]
        assert len(words) == len(lines)
        assert {f"--job-name={text}", f"--account={text}", f"--comment=a{text}a"} <= set(words)
