"""ctk as users install it: from a wheel, an sdist or git, outside the checkout."""

import re
import shutil
import subprocess
import tarfile
import zipfile

import pexpect
import pytest
from support import CHECKOUT, VENV
from support.marks import only_in_full

GIT = ["git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT]
ESCAPE = re.compile(r"\x1b\[")
COLOUR = re.compile(r"\x1b\[(\d+;)*[349]\d[;m]")


def project_files():
    listing = [*GIT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split("\0")
    return [name for name in names if (CHECKOUT / name).is_file()]


@pytest.fixture
def source(laptop):
    """A git repository of the working tree, with a wheel built from its sdist in dist/."""
    folder = laptop.folder / "source"
    for name in project_files():
        laptop.write(folder / name, (CHECKOUT / name).read_bytes())
    commit = "git -c user.name=tests -c user.email=tests@example.org commit -qm 'All files'"
    laptop.sh(f"git init -q && git add . && {commit} && python -m build --no-isolation", cwd=folder)
    return folder


def use_installed(laptop, program, cluster=None):
    """Build a built-in recipe and run a job with the ctk at `program`, and with no other."""
    laptop.env["PATH"] = f"{program.parent}:/usr/bin:/bin"
    laptop.write("train.py", "print('the answer is', 6 * 7)\n")
    assert laptop.run(["ctk", "build", "python"]).stdout.strip().endswith(".sif")
    if cluster:
        add = ["test", "--host=testcluster", "--root", cluster.scratch, "--default"]
        laptop.run(["ctk", "cluster", "add", *add])
    job = laptop.run(["ctk", "run", "--follow", "--image=python", "train.py"])
    assert "the answer is 42" in job.stdout


def install_python(laptop, version):
    script, prefix = CHECKOUT / "ci/testbed/conda_install.py", laptop.folder / "python"
    laptop.run([VENV / "bin/python", script, prefix, laptop.folder / "downloads", version])
    return prefix / "bin/python"


def test_the_wheel_holds_every_file_and_runs_a_job(laptop, cluster, source):
    (wheel,), (sdist,) = source.glob("dist/*.whl"), source.glob("dist/*.tar.gz")
    places = {"src/ctk/": "ctk/", "recipes/": "ctk/recipes/"}
    expected = {
        name.replace(old, new, 1)
        for name in project_files()
        for old, new in places.items()
        if name.startswith(old)
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("ctk/")} == expected
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith((".sif", ".pyc"))]

    tools = {"UV_TOOL_DIR": laptop.folder / "tools", "UV_TOOL_BIN_DIR": laptop.folder / "bin"}
    laptop.run(["uv", "tool", "install", "--python", VENV / "bin/python", wheel], env=tools)
    shutil.rmtree(source)
    use_installed(laptop, laptop.folder / "bin/ctk", cluster)


@pytest.mark.parametrize(
    ("installer", "origin", "python"),
    [
        ("uv", "git", "python=3.10"),
        *only_in_full(
            ("pip", "sdist", "python=3.10"),
            ("pip", "git", "python"),
            ("uv", "wheel", "python"),
            ("pipx", "wheel", "python=3.10"),
            ("pipx", "git", "python"),
        ),
    ],
)
def test_each_installer_on_the_oldest_and_newest_python(laptop, source, installer, origin, python):
    python, folder = install_python(laptop, python), laptop.folder
    what = {
        "wheel": next(source.glob("dist/*.whl")),
        "sdist": next(source.glob("dist/*.tar.gz")),
        "git": f"git+file://{source}",
    }[origin]
    laptop.env |= {"UV_TOOL_DIR": folder / "tools", "PIPX_HOME": folder / "tools"}
    laptop.env |= dict.fromkeys(("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR", "PIPX_MAN_DIR"), folder / "bin")
    if installer == "pip":
        laptop.run([python, "-m", "venv", folder])
        laptop.run([folder / "bin/pip", "install", what])
    else:
        tool = ["uv", "tool"] if installer == "uv" else ["uv", "tool", "run", "pipx"]
        laptop.run([*tool, "install", "--python", python, what])
    use_installed(laptop, folder / "bin/ctk")


def test_nothing_tells_users_to_install_another_projects_name():
    wrong = re.compile(r"(pip|pipx|uv tool|uvx)( install| run)? +(-\S+ +)*['\"]?ctk\b")
    pages = [CHECKOUT / name for name in project_files() if name.endswith(".md")]
    assert wrong.search("uv tool install --upgrade ctk")
    assert [page.name for page in pages if wrong.search(page.read_text())] == []


def test_version(laptop):
    declared = re.search(r'^version = "(.+)"', (CHECKOUT / "pyproject.toml").read_text(), re.M)
    assert laptop.ctk("--version").stdout == f"ctk {declared[1]}\n"


def test_colour_only_in_a_terminal_that_wants_it(laptop):
    def in_terminal(**env):
        command, *words = laptop.argv("ctk", "build", "absent", env={"TERM": "xterm", **env})
        with pexpect.spawn(command, words, encoding="utf-8") as terminal:
            return terminal.read()

    assert COLOUR.search(in_terminal())
    assert "error:" in (plain := in_terminal(NO_COLOR="1")) and not COLOUR.search(plain)
    for words in (["build", "absent"], ["--help"], ["recipes"]):
        piped = laptop.ctk(*words, env={"TERM": "xterm"}, check=False)
        assert (text := piped.stdout + piped.stderr) and not ESCAPE.search(text)


def test_bash_completes_commands_and_options(laptop):
    home = laptop.write(laptop.folder / "home/.bashrc", "PS1='ready> '\n").parent
    command, *words = laptop.argv("bash", "-i", env={"HOME": home, "TERM": "dumb"})
    with pexpect.spawn(command, words, encoding="utf-8", timeout=120) as bash:
        bash.sendline("ctk --install-completion; source ~/.bashrc; echo installed$?")
        bash.expect("installed0")
        bash.send("ctk bui\t--compr\t")
        bash.expect("ctk build --compression")
