import pytest

import ctk
from ctk.common.errors import UsageError
from ctk.images.recipes.indexes import Indexes
from ctk.images.requirements import infer, pip_lines

FROZEN = """\
# From the cluster
-i https://index.test/simple
numpy==2.1.1+computecanada   # a comment
pkg_resources==0.0.0

requests[socks] >= 2 ; python_version > "3" \\
    --hash=sha256:aa --hash=sha256:bb
-e git+https://git.test/lab/tool.git@abc#egg=tool
-c constraints.txt
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "  \n"])
def test_a_real_file_however_it_was_saved(folder, encoding, newline):
    folder.write("r.txt", FROZEN.replace("\n", newline).encode(encoding))
    folder.write("constraints.txt", "urllib3<3")
    requirements = folder.plan("requirements = 'r.txt'").requirements
    assert requirements.pip[:3] == [
        "numpy==2.1.1",
        'requests[socks] >= 2 ; python_version > "3"',
        "tool @ git+https://git.test/lab/tool.git@abc#egg=tool",
    ]
    assert requirements.constraints == ["urllib3<3"]
    assert requirements.options == ["--index-url=https://index.test/simple"]
    assert requirements.hashes == {"requests": ["sha256:aa", "sha256:bb"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("six\n–r more.txt", "line 2: '–' is a dash"),
        ("six\n\nnumpy 2.0", "line 3: .*\nWrite numpy==2.0"),
        ("--user", "line 1: pip has no option --user"),
        ("-r absent.txt", "line 1: there is no file"),
        ("-r r.txt", "includes itself"),
        ("-e ..", "is not a Python package"),
        ("six\n" * (pip_lines.MAX_LINES + 1), "more than 100000 lines"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named(folder, text, message):
    folder.write("r.txt", text)
    with pytest.raises(UsageError, match=message):
        folder.plan("requirements = 'r.txt'")


def test_includes_that_multiply_are_refused_quickly(folder):
    for level in range(15):
        folder.write(f"{level}.txt", f"-r {level + 1}.txt\n" * 10)
    folder.write("15.txt", "")
    with pytest.raises(UsageError, match="more than"):
        folder.plan("requirements = '0.txt'")


def test_an_exported_conda_environment(folder):
    packages = "- python=3.10.4=h12_0\n- zlib=1.2=h5_0\n- # gcc\n- pip:\n  - six"
    text = f"channels: [defaults]\ndependencies:\n{packages}"
    folder.write("environment.yml", text)
    plan = folder.plan()
    assert (plan.python, plan.requirements.conda, plan.requirements.channels) == (
        "3.10.4",
        ["zlib=1.2"],
        [],
    )
    assert "six" in plan.requirements.pip


def test_broken_yaml_names_its_line(folder):
    folder.write("environment.yml", "dependencies:\n  - a\n\t- b\n")
    with pytest.raises(UsageError, match=r"environment\.yml, line 3"):
        folder.plan()


SCRIPT = "# /// script\n# requires-python = '>=3.12'\n# dependencies = ['jax']\n# ///\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.py": SCRIPT, "requirements.txt": "a"}, (["jax"], "train.py")),
        (
            {"uv.lock": '[[package]]\nname = "torch"', "requirements.txt": ""},
            (["pytorch"], "uv.lock"),
        ),
        (
            {"pyproject.toml": "[tool.ruff]", "requirements.txt": "timm\nmujoco"},
            (["pytorch", "mujoco"], "requirements.txt"),
        ),
        ({"pyproject.toml": "[project]\ndependencies = ['a']"}, (["python"], "pyproject.toml")),
    ],
)
def test_the_file_that_is_believed(folder, capsys, files, expected):
    for name, text in {"train.py": "", "Dockerfile": "", **files}.items():
        folder.write(name, text)
    table = infer.table(folder.request().project, folder.root / "train.py")
    assert (table["extends"], table["requirements"]) == expected
    assert expected[1] in capsys.readouterr().err


def test_a_scripts_python_is_honoured_and_a_dockerfile_comes_before_imports(folder):
    assert folder.plan(script=folder.write("train.py", SCRIPT)).python == "3.12"
    folder.write("Dockerfile", "FROM scratch")
    assert infer.table(folder.request().project) == {"source": "Dockerfile"}


def test_imports_are_followed_through_the_projects_own_modules(folder):
    optional = "try:\n    import apex\nexcept ImportError:\n    pass\n"
    script = folder.write(
        "train.py", f"import os, wandb, torch.nn\nfrom lab import data\n{optional}"
    )
    folder.write("lab/data.py", "from . import io\ndef load():\n    import sklearn.datasets")
    folder.write("lab/io.py", "import yaml")
    folder.write("lab/unused.py", "import jax")
    folder.write("wandb/run-1/log.txt", "")
    assert infer.table(folder.request().project, script) == {
        "extends": ["pytorch"],
        "pip": ["pyyaml", "scikit-learn", "torch", "wandb"],
    }


def test_init_keeps_what_is_there_and_never_overwrites(folder, monkeypatch):
    monkeypatch.chdir(folder.request().project.root)
    folder.write("ctk.toml", "[run]\ngpus = 2\n")
    folder.write("requirements.txt", "six")
    ctk.init(recipe="jax")
    config = folder.request().project.config
    assert config.image == {"extends": ["jax"], "requirements": "requirements.txt"}
    assert config.run == {"gpus": 2}
    with pytest.raises(UsageError, match="already has"):
        ctk.init()


def test_pips_settings_reach_uv_unless_uv_has_its_own(folder, monkeypatch):
    config = "[global]\nindex-url = https://pip.test\n[install]\nproxy = http://proxy.test\n"
    monkeypatch.setattr("os.environ", {"PIP_CONFIG_FILE": str(folder.write("pip.conf", config))})
    variables = Indexes.of_user(folder.root).variables
    assert variables["UV_INDEX_URL"] == "https://pip.test"
    assert variables["https_proxy"] == "http://proxy.test"
    folder.write("uv.toml", "[[index]]\nurl = 'https://uv.test'\ndefault = true\n")
    assert "UV_INDEX_URL" not in Indexes.of_user(folder.root).variables


UV_LOCK = """\
requires-python = ">=3.13"

[[package]]
name = "app"
source = { editable = "." }
dependencies = [{ name = "tool" }]

[[package]]
name = "tool"
source = { registry = "https://lab.test/simple" }

[[package]]
name = "torch"
source = { registry = "https://torch.test/whl/cpu" }
"""


@pytest.mark.parametrize("text", [UV_LOCK, UV_LOCK.replace(" = ", "=").replace('"', "'")])
def test_a_uv_lock_is_read_however_it_is_laid_out_and_again_after_an_edit(folder, text):
    folder.write("pyproject.toml", "[project]\nname = 'app'\n")
    for host in ("lab.test", "lab.test", "other.test"):
        folder.write("uv.lock", text.replace("lab.test", host))
        plan = folder.plan("requirements = 'uv.lock'")
        assert plan.python == "3.13"
        assert plan.requirements.options == [f"--extra-index-url=https://{host}/simple"]
        assert list(plan.requirements.own_code) == [folder.root]


@pytest.mark.parametrize(
    ("text", "message"), [("a = 1\n<<<<<<< HEAD\n", "TOML.*line 2"), ("package = [1]", "uv lock")]
)
def test_a_damaged_uv_lock_is_named(folder, text, message):
    folder.write("uv.lock", text)
    with pytest.raises(UsageError, match=rf"(?s)uv\.lock .*{message}"):
        folder.plan()


def test_a_script_in_latin_1_keeps_its_metadata(folder):
    script = folder.write("train.py", f"# coding: latin-1\n# é\n{SCRIPT}".encode("latin-1"))
    assert infer.table(folder.request().project, script)["extends"] == ["jax"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("project = 1", "project: .*, not 1"),
        ("tool = 1", "tool: .*, not 1"),
        ("[project]\ndependencies = [1]", r"\[project\]: dependencies: .*string, not 1"),
        ("[project]\ndependencies = 'six'", r"dependencies: .*list, not 'six'"),
        ("[project]\ndependencies = ['a']\nrequires-python = 3.11", "requires-python: .*not 3.11"),
        ("[project]\ndependencies = ['a']\n[tool.uv.sources]\na.path = 1", r"\[tool.uv\]: sources"),
    ],
)
def test_a_pyproject_key_of_the_wrong_type_is_named(folder, text, message):
    folder.write("pyproject.toml", text)
    with pytest.raises(UsageError, match=rf"pyproject\.toml.*{message}"):
        folder.plan()


def test_a_pyproject_that_lists_no_packages_is_not_judged(folder):
    folder.write("pyproject.toml", "[project]\nrequires-python = 3.11")
    folder.write("requirements.txt", "six")
    assert "six" in folder.plan().requirements.pip


def test_a_scripts_metadata_is_checked_like_a_pyproject(folder):
    script = folder.write("train.py", SCRIPT.replace("'>=3.12'", "3.12"))
    with pytest.raises(UsageError, match=r"script` block: requires-python: .*not 3\.12"):
        folder.plan(script=script)


def test_locks_and_hashed_requirements_may_be_larger_than_typed_files(folder):
    padding = f"# {'a' * 1000}\n" * 2000
    folder.write("uv.lock", f'{padding}[[package]]\nname = "torch"')
    folder.write("r.txt", f"{padding}six")
    mentioned = folder.plan("requirements = ['uv.lock', 'r.txt']").requirements.mentioned
    assert {"torch", "six"} <= mentioned
