"""Poetry, PDM, Pipenv and uv: what their files ask for, and which versions their locks keep."""

import json

import pytest

from ctk.common.errors import UsageError
from ctk.images.recipes.python import uv_locks
from ctk.images.requirements import optional, poetry_versions

POETRY = """\
[tool.poetry]
name = "tinylab"
version = "0.1.0"

[tool.poetry.dependencies]
python = ">=3.9,<3.10"
six = "^1.15"
urllib3 = { version = "~1.26", extras = ["socks"] }
tqdm = { version = "*", optional = true }

[tool.poetry.extras]
Training = ["tqdm"]

[tool.poetry.group.sim.dependencies]
mujoco = "3.*"

[build-system]
build-backend = "poetry.core.masonry.api"
"""
POETRY_LOCK = """\
[[package]]
name = "six"
version = "1.15.0"

[[package]]
name = "urllib3"
version = "1.26.2"
[package.dependencies]
PySocks = { version = "<2", optional = true, markers = "extra == \\"socks\\"" }
brotli = { version = "*", optional = true, markers = "extra == \\"brotli\\"" }
[package.extras]
socks = ["PySocks (<2)"]
brotli = ["brotli"]

[[package]]
name = "PySocks"
version = "1.7.1"

[[package]]
name = "brotli"
version = "1.0"

[[package]]
name = "tqdm"
version = "4.1"

[[package]]
name = "mujoco"
version = "3.1"
"""
PROJECT = """\
[project]
name = "tinylab"
version = "0.1"
requires-python = "==3.11.*"
dependencies = ["six"]

[project.optional-dependencies]
simulation = ["mujoco"]
all = ["tinylab[simulation]"]

[dependency-groups]
lint = ["mccabe"]
dev = [{ include-group = "lint" }]
"""
INDEX = 'source = { registry = "https://pypi.test/simple" }'
UV_LOCK = """\
version = 1
requires-python = "==3.11.*"
[[package]]
name = "tinylab"
version = "0.1"
source = { virtual = "." }
dependencies = [{ name = "six" }]
[package.optional-dependencies]
simulation = [{ name = "mujoco" }]
all = [{ name = "mujoco" }]
[package.dev-dependencies]
lint = [{ name = "mccabe" }]
dev = [{ name = "mccabe" }]
""" + "".join(
    f'[[package]]\nname = "{name}"\nversion = "{version}"\n{INDEX}\n'
    for name, version in [("six", "1.15.0"), ("mujoco", "3.1"), ("mccabe", "0.7")]
)
PDM_LOCK = """\
[[package]]
name = "six"
version = "1.15.0"
[[package]]
name = "mujoco"
version = "3.1"
dependencies = ["etils[epath]>=1"]
[[package]]
name = "etils"
version = "1.2"
[[package]]
name = "etils"
version = "1.2"
extras = ["epath"]
dependencies = ["etils==1.2", "zipp; python_version < \\"3.12\\""]
[[package]]
name = "zipp"
version = "3.0"
"""
PIPFILE = """\
[[source]]
url = "https://lab.test/simple"

[packages]
six = "<1.17"
colorama = { version = "*", sys_platform = "== 'win32'" }
tool = { git = "https://git.test/tool.git", ref = "main" }

[dev-packages]
mccabe = "*"

[requires]
python_version = "3.10"
"""
PIPFILE_LOCK = json.dumps(
    {
        "_meta": {"requires": {"python_version": "3.10"}},
        "default": {
            "six": {"version": "==1.15.0"},
            "idna": {"version": "==3.1"},
            "tool": {"git": "https://git.test/tool.git", "ref": "abc123"},
        },
        "develop": {"mccabe": {"version": "==0.7"}},
    },
    indent=1,
)


def asked(plan):
    return [line for line in plan.requirements.pip if line != "pip"]


def exported(plan):
    return set(uv_locks.read(plan, "3.11").requirements.pip)


@pytest.fixture
def poetry(folder):
    folder.write("pyproject.toml", POETRY)
    folder.write("poetry.lock", POETRY_LOCK)
    folder.write("tinylab/__init__.py", "")
    return folder


@pytest.fixture
def uv(folder):
    folder.write("pyproject.toml", PROJECT)
    folder.write("uv.lock", UV_LOCK)
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_poetry_project_keeps_its_python_and_its_locked_versions(poetry, encoding):
    poetry.write("poetry.lock", POETRY_LOCK.replace("\n", "\r\n").encode(encoding))
    plan = poetry.plan()
    assert plan.python == "3.9"
    assert asked(plan) == ["six>=1.15,<2", "urllib3[socks]>=1.26,<1.27"]
    assert plan.requirements.constraints == ["pysocks==1.7.1", "six==1.15.0", "urllib3==1.26.2"]
    assert plan.requirements.locked_code == list(plan.requirements.own_code) == [poetry.root]
    assert not plan.requirements.notes


def test_one_line_chooses_poetrys_extras_and_groups(poetry):
    plan = poetry.plan("extras = 'training'\ngroups = ['sim']")
    assert {"tqdm", "mujoco==3.*"} < set(asked(plan))
    assert {"tqdm==4.1", "mujoco==3.1"} < set(plan.requirements.constraints)


def test_a_stale_lock_is_named_and_keeps_the_versions_that_still_fit(poetry):
    poetry.write("pyproject.toml", POETRY.replace('six = "^1.15"', 'six = "^1.16"\nidna = "*"'))
    requirements = poetry.plan().requirements
    assert {"six>=1.16,<2", "idna"} < set(requirements.pip)
    assert requirements.constraints == ["pysocks==1.7.1", "urllib3==1.26.2"]
    (note,) = requirements.notes
    assert "poetry.lock is stale" in note and "six, idna" in note and "`poetry lock`" in note


def test_a_lock_that_the_recipe_passes_over_is_named(poetry):
    requirements = poetry.plan("requirements = 'pyproject.toml'").requirements
    assert "poetry.lock is not used" in requirements.notes[0]
    assert (requirements.constraints, requirements.locked_code) == ([], [])


def test_poetrys_sources_and_a_project_that_is_no_package(folder):
    folder.write("../lib/setup.py", "")
    folder.write(
        "pyproject.toml",
        """[tool.poetry]
        package-mode = false
        source = [
            { name = "lab", url = "https://lab.test/simple" },
            { name = "other", url = "https://other.test/simple", priority = "explicit" },
            { name = "torch", url = "https://torch.test/whl/cu118", priority = "explicit" },
        ]
        [tool.poetry.dependencies]
        torch = { version = "^2.1.0+cu118", source = "torch" }
        tool = { git = "git@git.test:lab/tool.git", branch = "main", subdirectory = "py" }
        lib = { path = "../lib", extras = ["fast"] }
        click = [{ version = "8.0.4", python = "<3.10" }, { version = "^8.1", python = "^3.10" }]
        """,
    )
    plan = folder.plan("requirements = 'pyproject.toml'")
    assert asked(plan) == [
        "torch>=2.1.0,<3",
        "tool @ git+ssh://git@git.test/lab/tool.git@main#subdirectory=py",
        'click==8.0.4 ; python_version < "3.10"',
        'click>=8.1,<9 ; python_version >= "3.10" and python_version < "4"',
    ]
    assert plan.requirements.options == ["--extra-index-url=https://lab.test/simple"]
    assert plan.requirements.own_code == {folder.root.parent / "lib": "[fast]"}
    assert plan.requirements.portable()[2] == {"../lib": "[fast]"}


def test_poetry_2_keeps_a_commit_and_the_build_of_torch_that_an_extra_chooses(folder):
    folder.write(
        "pyproject.toml",
        """[project]
        name = "tinylab"
        dependencies = ["timm", "tool[x]"]
        optional-dependencies = { gpu = [] }
        [tool.poetry.dependencies]
        tool = { git = "https://git.test/tool.git" }
        """,
    )
    folder.write(
        "poetry.lock",
        """package = [
        { name = "timm", version = "1.0", dependencies = { torch = "*" } },
        { name = "torch", version = "2.1+cpu", markers = "extra != 'gpu'" },
        { name = "torch", version = "2.1+cu118", markers = "extra == 'gpu'", dependencies.triton = "*" },
        { name = "triton", version = "2.1" },
        { name = "tool", version = "1", source = { type = "git", url = "https://git.test/tool.git", resolved_reference = "abc" } },
        ]""",  # noqa: E501
    )
    plan = folder.plan("requirements = 'poetry.lock'\nextras = 'gpu'")
    assert asked(plan) == [
        "timm",
        "tool[x] @ git+https://git.test/tool.git@abc",
        'torch==2.1+cpu ; os_name != "posix"',
        'torch==2.1+cu118 ; os_name == "posix"',
    ]
    assert plan.requirements.constraints == ["timm==1.0"]


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^0", ">=0,<1"),
        ("~1", ">=1,<2"),
        ("~=1.2", ">=1.2,<2"),
        ("1.2.x", "==1.2.*"),
        ("*", ""),
        (">= 1.2 < 1.5", ">=1.2,<1.5"),
        (">=1.2.*, !=1.3", ">=1.2,!=1.3"),
        ("3.9.* || ~3.10", ">=3.9,<3.11"),
        ("^1 || >=3", ">=1"),
    ],
)
def test_poetrys_versions(constraint, expected):
    assert poetry_versions.specifier(constraint) == expected


def test_pdm_with_a_local_package_and_a_group_of_its_own(folder):
    local = '["six", "lib @ file:///${PROJECT_ROOT}/lib"]'
    tools = "[tool.pdm.dev-dependencies]\nsim = ['mujoco']\n"
    folder.write("pyproject.toml", PROJECT.replace('["six"]', local) + tools)
    folder.write("lib/setup.py", "")
    folder.write("pdm.lock", PDM_LOCK + "[[package]]\nname = 'lib'\npath = './lib'")
    requirements = folder.plan().requirements
    assert requirements.constraints == ["six==1.15.0"]
    assert set(requirements.own_code) == {folder.root, folder.root / "lib"}
    chosen = folder.plan("groups = 'sim'").requirements
    assert chosen.constraints == ["etils==1.2", "mujoco==3.1", "six==1.15.0", "zipp==3.0"]


def test_a_pipfile_alone_and_with_its_lock(folder):
    folder.write("Pipfile", PIPFILE)
    plan = folder.plan()
    assert plan.python == "3.10"
    assert asked(plan) == [
        "six<1.17",
        "colorama ; sys_platform == 'win32'",
        "tool @ git+https://git.test/tool.git@main",
    ]
    assert plan.requirements.options == ["--extra-index-url=https://lab.test/simple"]

    folder.write("Pipfile.lock", PIPFILE_LOCK.encode("utf-16"))
    locked = folder.plan().requirements
    assert locked.constraints == ["idna==3.1", "six==1.15.0"]
    assert "tool @ git+https://git.test/tool.git@abc123" in locked.pip
    assert "mccabe==0.7" in folder.plan("groups = 'dev'").requirements.constraints


def test_a_pipfiles_lock_is_enough(folder):
    folder.write("Pipfile.lock", PIPFILE_LOCK)
    assert "idna==3.1" in folder.plan().requirements.pip


def test_an_unchosen_extra_of_a_uv_lock_has_no_effect(uv):
    plan = uv.plan()
    assert asked(plan) == []
    assert "mujoco" not in plan.requirements.mentioned
    assert exported(plan) == {"six==1.15.0"}


@pytest.mark.parametrize(
    ("line", "added"),
    [
        ("pip = ['.[simulation]']", "mujoco==3.1"),
        ("extras = 'all'", "mujoco==3.1"),
        ("groups = 'dev'", "mccabe==0.7"),
        ("groups = 'lint'", "mccabe==0.7"),
    ],
)
def test_a_chosen_one_has_its_locked_version(uv, line, added):
    before = uv.plan("requirements = 'uv.lock'").package_inputs()
    plan = uv.plan(f"requirements = 'uv.lock'\n{line}")
    assert exported(plan) == {"six==1.15.0", added}
    assert plan.package_inputs() != before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["six"]', '["six", "tqdm"]', "no fitting version of tqdm"),
        ('name = "tinylab"', 'name = "biglab"', "for a project named tinylab"),
    ],
)
def test_a_stale_uv_lock_leaves_the_packages_to_the_pyproject(uv, old, new, message):
    uv.write("pyproject.toml", PROJECT.replace(old, new))
    requirements = uv.plan().requirements
    assert "uv.lock is stale" in requirements.notes[0] and message in requirements.notes[0]
    assert (requirements.uv_locks, requirements.locked_code) == ([], [])
    assert (list(requirements.own_code), requirements.constraints) == ([uv.root], ["six==1.15.0"])


def test_a_folder_that_only_an_extra_needs_is_installed_only_with_it(folder):
    folder.write("pyproject.toml", PROJECT + "[tool.uv.sources]\nmujoco.path = 'sim'")
    folder.write("sim/setup.py", "")
    assert list(folder.plan().requirements.own_code) == [folder.root]
    assert folder.root / "sim" in folder.plan("extras = 'all'").requirements.own_code


def test_groups_need_no_lock_and_no_package(folder):
    folder.write("pyproject.toml", PROJECT[PROJECT.index("[dependency-groups]") :])
    folder.write("requirements.txt", "six")
    plan = folder.plan("groups = 'dev'")
    assert (asked(plan), plan.requirements.own_code) == (["six", "mccabe"], {})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extras = 'simulatoin'", "no extra named 'simulatoin'.\n.*simulation"),
        ("extras = 'lint'", r'write groups = \["lint"\]'),
        ("groups = 'x'", "no group named 'x'"),
    ],
)
def test_an_unknown_name_is_refused(uv, line, message):
    with pytest.raises(UsageError, match=message):
        uv.plan(line)


def test_every_choice_is_listed(folder):
    folder.write("pyproject.toml", PROJECT)
    folder.write("Pipfile", "[docs]\nSphinx = '*'")
    folder.write("pixi.toml", "[feature.video.dependencies]\nffmpeg = '*'")
    assert [(key, name, *packages) for key, name, packages in optional.choices(folder.root)] == [
        ("extras", "simulation", "mujoco"),
        ("extras", "all", "mujoco"),
        ("groups", "lint", "mccabe"),
        ("groups", "dev", "mccabe"),
        ("groups", "docs", "sphinx"),
        ("groups", "video", "ffmpeg"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("poetry.lock", "package = [1]", "not a lock that Poetry wrote"),
        ("pdm.lock", "[[package]]\nversion = '1'", "not a lock that PDM wrote"),
        ("Pipfile.lock", "{\n<<<<<<< HEAD", "line 2: this is not valid JSON"),
        ("Pipfile", "[packages]\nsix = 1", "wrong type"),
        ("pixi.lock", "version: 3", "pixi before"),
        ("pixi.toml", "[dependencies]\nsix = 1", "wrong type"),
        ("setup.cfg", "[options]\ninstall_requires =\nsix", "line 3: setuptools cannot read"),
        ("pyproject.toml", "[tool.poetry.dependencies]\nsix = 'new'", "not a range of versions"),
        ("pyproject.toml", "[tool.poetry.dependencies]\na.path = 'gone'", "no file or folder"),
        ("pyproject.toml", "[dependency-groups]\na = [{include-group = 'b'}]", "not a group"),
    ],
)
def test_a_damaged_file_is_named(folder, name, text, message):
    folder.write(name, text)
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        folder.plan(f"requirements = '{name}'")


def test_uvs_default_groups_count_but_never_dev(uv):
    uv.write("pyproject.toml", PROJECT + "[tool.uv]\ndefault-groups = ['dev']")
    assert "mccabe" not in uv.plan().requirements.mentioned
    uv.write("pyproject.toml", PROJECT + "[tool.uv]\ndefault-groups = ['lint']")
    plan = uv.plan()
    assert "mccabe" in plan.requirements.mentioned
    assert "mccabe==0.7" in exported(plan)
