"""The project's own packages are installed, and their code still travels beside the image."""

import pytest
from support.wheels import C_MODULE, wheel

TINYLAB = """\
[project]
name = "tinylab"
version = "0.3.0"
dependencies = ["ctk-a"]
scripts = {tinylab-fit = "tinylab.fit:main"}
entry-points = {"lab.models" = {tiny = "tinylab.fit"}}
"""
FIT = """\
from importlib.metadata import entry_points, version
import ctk_a, helpers
def main():
    (model,) = entry_points(group="lab.models")
    print("fitting", version("tinylab"), model.name, helpers.EDITION, {})
"""
SETUP = "import setuptools\nsetuptools.setup({})"


def test_metadata_scripts_and_a_sibling_work_and_edits_rebuild_nothing(builder, laptop):
    sibling = laptop.folder / "helpers"
    builder.offer(wheel("ctk-a", "1"))
    laptop.write("requirements.txt", "-e .\n-e ../helpers\n")
    laptop.write("ctk.toml", "[image]\nrequirements = 'requirements.txt'\n")
    laptop.write("pyproject.toml", TINYLAB)
    laptop.write("src/tinylab/__init__.py", "")
    laptop.write(sibling / "setup.py", SETUP.format("name='helpers', package_dir={'': 'lib'}"))

    results = []
    for edition in (1, 2):
        laptop.write("src/tinylab/fit.py", FIT.format(edition))
        laptop.write(sibling / "lib/helpers/__init__.py", f"EDITION = {edition}")
        results.append(laptop.ctk("run", "tinylab-fit"))

    assert "fitting 0.3.0 tiny 1 1" in results[0].stdout
    assert "fitting 0.3.0 tiny 2 2" in results[1].stdout
    assert "Writing the image" not in results[1].stderr
    assert not [*laptop.project.rglob("*.egg-info"), *sibling.rglob("*.egg-info")]


@pytest.mark.full
def test_the_check_follows_a_console_script_and_knows_the_extras_of_a_setup_py(laptop):
    scripts = "entry_points={'console_scripts': ['fit = lab:main']}"
    extras = "extras_require=dict([('con' + 'fig', ['pyyaml'])])"
    laptop.write("setup.py", SETUP.format(f"name='lab', py_modules=['lab'], {scripts}, {extras}"))
    laptop.write("lab.py", "import yaml\ndef main(): pass")
    laptop.write("ctk.toml", "[image]\nrequirements = 'setup.py'")

    refusal = laptop.ctk("run", "fit", check=False).stderr

    assert "lab.py, line 1, imports yaml, which is in the extra 'config'" in refusal


@pytest.mark.full
def test_a_src_layout_with_no_dependencies_needs_no_ctk_toml(laptop):
    laptop.write("pyproject.toml", "[project]\nname = 'tinylab'\nversion = '0.1'\n")
    laptop.write("src/tinylab/__init__.py", "")
    laptop.write("src/tinylab/fit.py", "print('ran')")
    assert "ran" in laptop.ctk("run", "--", "python", "-m", "tinylab.fit").stdout.splitlines()


@pytest.mark.full
@pytest.mark.parametrize(
    ("backend", "tool"),
    [
        (
            'requires = ["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"',
            '[tool.setuptools_scm]\nversion_file = "tinylab/_version.py"',
        ),
        (
            'requires = ["hatchling", "hatch-vcs"]\nbuild-backend = "hatchling.build"',
            '[tool.hatch]\nversion.source = "vcs"\nbuild.hooks.vcs.version-file = "tinylab/_version.py"',
        ),
    ],
    ids=["setuptools", "hatch"],
)
def test_a_version_from_git_and_the_module_that_holds_it(laptop, backend, tool):
    project = "[project]\nname = 'tinylab'\ndynamic = ['version']"
    laptop.write("pyproject.toml", f"{project}\n[build-system]\n{backend}\n{tool}\n")
    laptop.write("tinylab/__init__.py", "from ._version import __version__")
    laptop.write("fit.py", "import tinylab\nprint('version', tinylab.__version__)")
    commit = "git add . && git -c user.name=A -c user.email=a@b.test commit --allow-empty -qm a"
    laptop.sh(f"git init -q && {commit} && git tag v1.4.2")

    assert "version 1.4.2" in laptop.ctk("run", "fit.py").stdout
    laptop.sh(commit)
    assert "Writing the image" not in laptop.ctk("run", "fit.py").stderr


@pytest.mark.full
def test_an_extension_is_compiled_again_only_when_its_source_changes(builder, laptop):
    builder.offer(wheel("ctk-a", "1"))
    extension = "ext_modules=[setuptools.Extension('lab._fast', ['csrc/fast.c'])]"
    laptop.write("setup.py", SETUP.format(f"name='lab', packages=['lab'], {extension}"))
    laptop.write("lab/__init__.py", "from . import _fast")
    laptop.write("fit.py", "import lab\nprint('says', lab._fast.__doc__)")

    def said(text, **keys):
        laptop.write("csrc/fast.c", C_MODULE.format(name="_fast", text=text))
        builder.recipe(requirements="setup.py", **keys)
        output = laptop.ctk("run", "fit.py").stdout
        return next(line for line in output.splitlines() if line.startswith("says"))

    first = said('"one " __TIME__')
    assert said('"one " __TIME__', pip=["ctk-a"]) == first
    assert said('"two"') == "says two"
    laptop.write("csrc/fast.c", "int broken(")
    assert "fast.c:1" in builder.refused()


@pytest.mark.full
def test_a_package_that_cannot_be_installed_still_runs_from_the_workspace(laptop):
    scripts = "[project]\nname = 'mine'\nversion = '1'\nscripts = {fit = 'models:main'}\n"
    laptop.write("pyproject.toml", scripts)
    for name in ("models", "losses"):  # setuptools refuses to guess between them
        laptop.write(f"{name}/__init__.py", "")
    laptop.write("jobs/fit.py", "import models, losses\nprint('ran')")

    result = laptop.ctk("run", "jobs/fit.py")

    assert "ran" in result.stdout.splitlines()
    assert "Multiple top-level packages" in result.stderr
    assert "none of its metadata" in result.stderr
