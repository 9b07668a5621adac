"""Jobs that are certain to fail, with their causes and cures."""

import subprocess

import pytest

pytestmark = pytest.mark.linux

EXTRAS = """
[project]
name = "lab"
version = "1"
dependencies = ["six"]
optional-dependencies = { training = ["tqdm"], all = ["tqdm", "rich"] }
"""
IGNORED = {
    "train.py": "from lab.data import ROWS",
    "lab/__init__.py": "",
    "lab/data/__init__.py": "ROWS = 3",
}
EDITABLE = {"direct_url.json": '{"dir_info": {"editable": true}}'}


def fails_with(message, kind="ImportError"):
    return {"native/__init__.py": f"raise {kind}({message!r})"}


def refusal(bench, *command, **options):
    said = bench.check(*command, **options)
    assert said.startswith("error: the job would fail") and said.endswith("pass --force."), said
    return said


def test_all_problems_are_named_at_once_and_no_own_code_runs(bench, tmp_path):
    ran = tmp_path / "ran"
    bench.install("native", fails_with("libGL.so.1: cannot open shared object file"))
    bench.write(
        {
            "ctk.toml": '[image]\nextends = "python"\npip = ["native"]',
            "train.py": f"import os, lab.model\nimport oddity\nos.mkdir({str(ran)!r})",
            "lab/__init__.py": "from . import util",
            "lab/util.py": "\n\n# a comment\nimport yaml",
            "lab/model.py": "import native\nfrom .layers import Block",
        }
    )

    said = refusal(bench)

    assert "lab/util.py, line 2, imports yaml, which the image does not have.\n" in said
    assert "its package is 'oddity' is a guess" in said
    assert "lab/model.py, line 1, imports native, which needs the library libGL.so.1" in said
    assert "the project has no lab/layers.py" in said
    assert 'pip = ["native", "pyyaml", "oddity"]\n  apt = ["libgl1"]' in said
    assert bench.tried == [["os", "yaml", "native", "oddity"]] and not ran.exists()


def test_an_extra_that_is_not_chosen(bench):
    (bench.root / "ctk.toml").unlink()
    bench.write({"pyproject.toml": EXTRAS, "train.py": "import tqdm, oddity"})
    said = refusal(bench)
    assert "pip =" not in said  # the extra may bring the package whose name is only a guess
    assert "imports tqdm, which is in the extra 'training', and that is not chosen" in said
    assert "Run `ctk init`" in said and '\n  extras = ["training"]\n' in said


def test_an_extra_of_a_setup_py_is_read_from_the_image(bench):
    metadata = EDITABLE | {"METADATA": 'Requires-Dist: PyYAML>=5; extra == "config"'}
    bench.install("tinylab", {"tinylab.pth": "/workspace"}, metadata=metadata)
    bench.write({"train.py": "import yaml"})
    assert 'extras = ["config"]' in refusal(bench)


@pytest.mark.parametrize(
    ("files", "options", "advice"),
    [
        ({"requirements.txt": "six"}, {}, "Add to requirements.txt:\n  pyyaml"),
        ({}, {}, 'Write in ctk.toml:\n  [image]\n  extends = ["python"]\n  pip = ["pyyaml"]\n'),
        ({}, {"image": "pytorch"}, '[image]\n  extends = ["pytorch"]\n  pip = ["pyyaml"]'),
        ({"Dockerfile": "FROM x"}, {}, "that build Dockerfile:\n  pip install pyyaml"),
    ],
)
def test_the_advice_fits_where_the_image_comes_from(bench, files, options, advice):
    (bench.root / "ctk.toml").unlink()
    bench.write({"train.py": "import yaml", **files})
    assert advice in refusal(bench, **options)


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize(
    ("rules", "pattern", "line"),
    [
        (".gitignore", "data/", "!/lab/data/"),
        (".ctkignore", "data", "!/lab/data/"),
        ("lab/.gitignore", "/data/*", "!/data/*.py"),
    ],
)
def test_a_source_folder_that_is_ignored(bench, has_git, rules, pattern, line):
    bench.write(IGNORED | {rules: f"*.log\n{pattern}\n"})
    if has_git:
        subprocess.run(["git", "init", "--quiet"], check=True)

    said = refusal(bench)

    assert f"is not sent, because {rules}, line 2, ignores '{pattern}'" in said
    assert f"Add this line at the end of {rules}: {line}\n" in said
    bench.write({rules: f"{pattern}\n{line}\n"})
    assert bench.check() == ""


@pytest.mark.parametrize("code", ["from lab import data", "import data.loader"])
def test_other_ways_to_import_an_ignored_folder(bench, code):
    bench.write(IGNORED | {"train.py": code, "data/loader.py": "", ".gitignore": "data/"})
    assert "data/ is not sent, because .gitignore, line 1" in refusal(bench)


def test_an_empty_submodule(bench):
    bench.write({"train.py": "import ext.glm.core", ".gitmodules": "[submodule]\npath = ext/glm"})
    bench.write({"ext/__init__.py": ""})
    (bench.root / "ext/glm").mkdir()
    assert "submodule ext/glm is empty. Run `git submodule update" in refusal(bench)


@pytest.mark.parametrize(
    ("error", "said"),
    [
        ("libstdc++.so.6: version `CXXABI_1.3.15' not found", "LD_PRELOAD=/opt/env/lib/libstdc++"),
        ("/gpu/_C.so: undefined symbol: _ZN3c104cuda3setE", "for another version of PyTorch"),
        ("numpy.core.multiarray failed to import", 'pip = ["numpy<2"]'),
        ("libcudart.so.11.0: cannot open shared object file", "It is a part of CUDA"),
        ("libodd.so.3: cannot open shared object file", "`apt-file search libodd.so.3`"),
    ],
)
def test_binaries_that_do_not_load(bench, error, said):
    bench.install("native", fails_with(error))
    bench.write({"train.py": "import native"})
    assert said in refusal(bench)


def test_a_pin_replaces_the_packages_entry(bench):
    bench.install("numpy", version="2.1")
    bench.write({"train.py": "from numpy import NaN", "ctk.toml": '[image]\npip = ["numpy", "a"]'})
    assert 'pip = ["a", "numpy<2"]' in refusal(bench)


def test_a_clash_depends_on_the_order_of_the_imports(bench):
    clash = "version `GLIBCXX_3.4.32' not found"
    bench.install("wheel")
    code = f"import sys\nif 'wheel' in sys.modules: raise ImportError({clash!r})"
    bench.install("conda", {"conda.py": code})
    bench.write({"train.py": "import util\nimport conda", "util.py": "import wheel"})
    assert "newer libstdc++" in refusal(bench)
    bench.write({"train.py": "import conda\nimport util"})
    assert bench.check() == ""


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("from kit import Old", "imports Old from kit, which kit 2.5 does not have"),
        ("import kit.old", "imports kit.old, which kit 2.5 does not have"),
        ("import kit.plots", "imports kit.plots, which imports yaml, which the image does not"),
        ("import pkg_resources", 'pip = ["setuptools<81"]'),
        ("from collections import Mapping", "imports Mapping from collections, which Python 3."),
        ("if __name__ == '__main__':\n    import yaml", "line 2, imports yaml"),
        ("import sys\nsys.path.append('..')\nimport oddity", "imports oddity"),
        ("import tools.cli, oddity", "imports oddity"),
        ("import kit\nkit.start()\nimport yaml", "imports yaml"),
        ("from . import util", "Run it as `python -m train`"),
        ("import helper", "which is in tools, and Python does not look there"),
    ],
)
def test_other_imports_that_fail(bench, code, said):
    bench.install("kit", {"kit/__init__.py": "", "kit/plots.py": "import yaml"}, version="2.5")
    bench.write({"train.py": code, "tools/helper.py": ""})
    bench.write({"tools/cli.py": "import sys\nif __name__ == '__main__':\n    sys.exit()"})
    assert said in refusal(bench)


@pytest.mark.parametrize(
    ("command", "script"),
    [
        (["python", "-u", "-m", "lab.fit"], ""),
        (["python", "-m", "lab"], ""),
        (["python", "-c", "import lab.fit"], ""),
        (["lab-fit"], ""),
        (["torchrun", "--standalone", "src/lab/fit.py"], ""),
        (["env", "A=1", "python", "src/lab/fit.py"], ""),
        (["uv", "run", "src/lab/fit.py"], ""),
        (["run.sh"], "export SEED=1\necho go\npython src/lab/fit.py --seed $SEED"),
        (["run.sh"], "set -eu\npython -m lab.fit\necho done"),
    ],
)
def test_each_way_to_start_python_is_followed(bench, command, script):
    scripts = {"entry_points.txt": "[console_scripts]\nlab-fit = lab.fit:main"}
    bench.install("lab", {"lab.pth": "/workspace/src"}, metadata=EDITABLE | scripts)
    for name in ("lab-fit", "torchrun"):
        (bench.prefix / "bin" / name).touch(0o755)
    bench.write({"src/lab/__init__.py": "", "src/lab/__main__.py": "from .fit import main"})
    bench.write({"src/lab/fit.py": "import yaml", "run.sh": script})
    assert "src/lab/fit.py, line 1, imports yaml" in refusal(bench, *command)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["no-such-program"], "The image has no program 'no-such-program'"),
        (["fit"], "For the project's file, write ./fit"),
        (["./build/fit"], "build/ is not sent, because .gitignore"),
        (["python", "-m", "yaml"], "The command needs the module yaml"),
        (["python", "-m", "lab.typo"], "the project has no lab/typo.py"),
        (["run.sh"], "The command starts typo.py, which is not among the project's files"),
    ],
)
def test_a_command_that_is_not_there(bench, command, said):
    bench.write({"fit": "#!/bin/sh", "build/fit": "#!/bin/sh", ".gitignore": "build/"})
    bench.write({"lab/__init__.py": "", "run.sh": "python typo.py"})
    assert said in refusal(bench, *command)
