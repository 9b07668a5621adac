"""Which of a project's files and imports decide its image, and what the user is told."""

import pytest

import ctk
from ctk.images.requirements import infer, packages

CONDA = "channels: [conda-forge]\ndependencies: [python=3.10, six=1.15]"
SETUP = "from setuptools import setup\nsetup(name='tinylab')"
SETUP_CFG = """\
[metadata]
name = tinylab

[options]
python_requires = <3.11
install_requires =
    six==1.15.0
    # for training
    torch; python_version > "3"

[options.extras_require]
plots = matplotlib
"""


@pytest.fixture
def inferred(folder):
    def infer_from(files, script=None):
        for name, text in files.items():
            folder.write(name, text)
        return infer.table(folder.request().project, script and folder.root / script)

    return infer_from


@pytest.mark.parametrize(
    ("files", "used", "unused"),
    [
        ({"conda_env.yml": CONDA, "setup.py": SETUP}, ["conda_env.yml", "setup.py"], ""),
        ({"setup.cfg": SETUP_CFG, "pyproject.toml": "[build-system]"}, "setup.cfg", ""),
        ({"setup.cfg": "[flake8]", "envs/lab.yaml": CONDA}, "envs/lab.yaml", ""),
        ({"env_mac.yml": CONDA, "env_gpu.yml": CONDA}, "env_gpu.yml", "env_mac.yml"),
        ({"requirements.txt": "# none", "robot.yml": CONDA}, "robot.yml", ""),
        ({"requirements.txt": "-e .", "setup.py": SETUP}, "requirements.txt", ""),
        (
            {"requirements/base.txt": "six", "requirements/dev.txt": "six", "Dockerfile": ""},
            "requirements/base.txt",
            "requirements/dev.txt, Dockerfile",
        ),
        (
            {"requirements.txt": "six", "environment.yml": CONDA, "conda-lock.yml": ""},
            "requirements.txt",
            "environment.yml, conda-lock.yml",
        ),
        (
            {"requirements-dev.txt": "six", "a.yml": "dependencies: []"},
            None,
            "requirements-dev.txt",
        ),
    ],
)
def test_no_dependency_file_is_passed_over_in_silence(inferred, capsys, files, used, unused):
    assert inferred(files).get("requirements") == used
    assert capsys.readouterr().err.partition("Not used: ")[2].partition(". To")[0] == unused


def test_a_file_beside_the_script_counts_if_the_project_has_none(inferred):
    files = {"examples/a/fit.py": "", "examples/a/requirements.txt": "six"}
    assert inferred(files, "examples/a/fit.py")["requirements"] == "examples/a/requirements.txt"


def test_setup_cfg_gives_its_python_its_recipe_and_its_extras(folder, inferred):
    assert inferred({"setup.cfg": SETUP_CFG})["extends"] == ["pytorch"]
    plan = folder.plan("extras = 'plots'")
    assert (plan.python, plan.requirements.own_code) == ("3.10", {folder.root: "[plots]"})


def test_any_extra_may_be_chosen_where_only_running_setup_py_would_tell(folder):
    folder.write("setup.py", SETUP.replace(")", ", extras_require=find())"))
    assert folder.plan("extras = 'plots'").requirements.own_code == {folder.root: "[plots]"}


def test_a_package_with_no_dependencies_is_installed_with_what_it_imports(inferred):
    files = {
        "pyproject.toml": "[project]\nname = 'tinylab'\ndependencies = []",
        "src/tinylab/__init__.py": "",
        "src/tinylab/fit.py": "import six, tinylab",
    }
    assert inferred(files) == {
        "extends": ["python"],
        "requirements": "pyproject.toml",
        "pip": ["six"],
    }


@pytest.mark.parametrize(
    ("lines", "recipe"),
    [
        ("tensorflow>=2", "tensorflow"),
        ("tensorflow==2.12.0", "python"),
        ("flax\njax<0.4", "python"),
        ("torch==1.13.1", "pytorch"),
    ],
)
def test_a_recipe_is_never_added_against_the_projects_pins(inferred, lines, recipe):
    assert inferred({"requirements.txt": lines})["extends"] == [recipe]


def test_optional_imports_are_not_installed_and_nor_are_guesses_that_may_never_run(inferred):
    script = """
try:
    import my_fused_kernels, tqdm
except:
    pass

def load(path):
    import my_image_backend, deepspeed, h5py
    from lab import rarely
"""
    files = {"fit.py": script, "lab/rarely.py": "import my_other_backend, yaml"}
    assert inferred(files, "fit.py")["pip"] == ["h5py", "pyyaml"]


def test_a_guess_is_pointed_out_and_never_made_for_the_projects_own_code(inferred, capsys):
    files = {
        "fit.py": "import six, odd_name, vendored, cPickle, lab.wandb",
        "extern/vendored/__init__.py": "",
        "lab/__init__.py": "",
        "lab/wandb.py": "import wandb",
    }
    assert inferred(files, "fit.py")["pip"] == ["odd-name", "six", "wandb"]
    assert "guessed these package names from imports: odd-name. " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("pkg_resources", ("setuptools<81", True)),
        ("google.cloud.storage.blob", ("google-cloud-storage", True)),
        ("torch_geometric.nn", ("torch-geometric", True)),
        ("My_Kernels.ops", ("my-kernels", False)),
    ],
)
def test_the_package_of_a_module(module, expected):
    assert packages.providing(module) == expected


@pytest.mark.parametrize("recipe", [None, "python"])
def test_init_writes_what_scripts_in_folders_import(folder, recipe):
    folder.write("lab/fit.py", "import six")
    ctk.init(recipe=recipe)
    assert "six" in folder.plan().requirements.pip


def test_init_names_the_imports_that_it_dares_not_add(folder, capsys):
    folder.write("fit.py", "import six")
    folder.write("tools/plot.py", "import matplotlib, odd_plots")
    folder.write("tests/test_a.py", "import pytest")
    ctk.init()
    assert folder.request().project.config.image["pip"] == ["matplotlib", "six"]
    assert "other files of the project import odd-plots" in capsys.readouterr().err


def test_init_takes_the_file_that_every_script_would_get(folder):
    folder.write("code/fit.py", "import six")
    folder.write("code/requirements.txt", "six==1.15.0")
    ctk.init()
    assert folder.request().project.config.image["requirements"] == "code/requirements.txt"


def test_a_package_that_imports_its_whole_folder_and_what_torch_needs_for_tensorboard(folder):
    folder.write("layers/__init__.py", "import glob\n__all__ = glob.glob('*.py')")
    folder.write("layers/attention.py", "import einops")
    folder.write("losses/__init__.py", "__all__ = []")
    folder.write("losses/unused.py", "import jax")
    text = "import torch.utils.tensorboard, torch\nfrom layers import *\nfrom losses import *"
    table = infer.table(folder.request().project, folder.write("train.py", text))
    assert table["pip"] == ["einops", "tensorboard", "torch"]
