"""A project with no ctk.toml gets an image from the files that it has."""

import pytest
from support.wheels import wheel


@pytest.mark.full
def test_a_frozen_environment_from_powershell_and_the_projects_own_package(builder, laptop):
    builder.offer(
        wheel("ctk-a", "1"), wheel("ctk-a", "2"), wheel("ctk-b", "1"), wheel("ctk-c", "1")
    )
    frozen = "ctk-a==1+computecanada\r\npywin32==306\r\n-r more.txt\r\n-e .\r\n"
    laptop.write("requirements.txt", frozen.encode("utf-16"))
    laptop.write("more.txt", "ctk-b @ file:///build/b/work\nabsent; sys_platform == 'win32'")
    laptop.write("src/mine/__init__.py", "EDITION = 1")
    setup = "import setuptools\nsetuptools.setup(name='mine', install_requires=['ctk-c'])"
    laptop.write("setup.py", setup)
    laptop.write("train.py", "import ctk_a, ctk_b, ctk_c, mine\nprint(ctk_a.VERSION, mine.EDITION)")

    first = laptop.ctk("run", "train.py")
    laptop.write("src/mine/__init__.py", "EDITION = 2")
    second = laptop.ctk("run", "train.py")

    assert "inferred from requirements.txt" in first.stderr
    assert "1 1" in first.stdout.splitlines()
    assert "1 2" in second.stdout.splitlines()
    assert "Writing the image" not in second.stderr
    assert not list(laptop.project.rglob("*.egg-info"))


def test_a_uv_lock_is_followed_and_init_writes_that_down(builder, laptop):
    project = "[project]\nname = 'mine'\nversion = '1'\nrequires-python = '>=3.10'\n"
    laptop.write("pyproject.toml", project + "dependencies = ['six']\n")
    options = ["--no-cache", "--system-certs", "--upgrade-package", "six==1.16.0"]
    laptop.run(["uv", "lock", *options], env={"UV_PYTHON_DOWNLOADS": "never"})

    inferred = builder.build()
    laptop.ctk("init")

    assert inferred["packages"]["six"] == "1.16.0"
    assert 'requirements = "uv.lock"' in (laptop.project / "ctk.toml").read_text()
    assert builder.build()["packages"] == inferred["packages"]


def test_a_pyproject_whose_version_comes_from_git(builder, laptop):
    builder.offer(wheel("ctk-a", "1"))
    text = "[project]\nname = 'mine'\ndynamic = ['version']\ndependencies = ['ctk-a']\n"
    laptop.write("pyproject.toml", text)
    image = builder.build()
    laptop.write("pyproject.toml", text + "[tool.ruff]\nline-length = 99\n")
    assert "ctk-a" in image["packages"]
    assert "Writing" not in laptop.ctk("build").stderr


@pytest.mark.full
def test_a_conda_environment_with_a_pip_section(builder, laptop):
    builder.offer(wheel("ctk-a", "1", requires=["numpy"]))
    lines = ["channels: [conda-forge, defaults]", "dependencies:", "- python=3.12", "- numpy"]
    laptop.write("environment.yml", "\r\n".join([*lines, "- pip", "- pip:", "  - ctk-a"]))

    image = builder.build()

    assert image["python"] == "3.12"
    script = "python -c 'import ctk_a, numpy'; cat /opt/env/lib/python3.12/*/numpy-*/INSTALLER"
    assert builder.inside(image, script) == "conda"


def test_a_poetry_lock_gives_its_versions_and_a_stale_one_loses_no_package(builder, laptop):
    builder.offer(
        wheel("ctk-a", "1.0", requires=["ctk-b"]),
        wheel("ctk-a", "1.1", requires=["ctk-b"]),
        wheel("ctk-b", "1"),
        wheel("ctk-b", "2"),
        wheel("ctk-c", "1"),
    )
    tables = '[tool.poetry.dependencies]\npython = "^3.10"\nctk-a = "^1"\nctk-c = "*"\n'
    laptop.write("pyproject.toml", tables + '[tool.poetry.group.dev.dependencies]\nabsent = "*"\n')
    first = '[[package]]\nname = "ctk-a"\nversion = "1.0"\ndependencies = { ctk-b = "*" }\n'
    laptop.write("poetry.lock", first + '[[package]]\nname = "ctk-b"\nversion = "1"\n')

    said = laptop.ctk("build").stderr
    packages = builder.build()["packages"]

    assert "poetry.lock is stale: it has no fitting version of ctk-c" in said
    assert [packages[name] for name in ("ctk-a", "ctk-b", "ctk-c")] == ["1.0", "1", "1"]


@pytest.mark.full
def test_an_export_from_anaconda_is_loosened_until_conda_forge_solves_it(builder, laptop):
    pins = [
        "_libgcc_mutex=0.1=main",
        "_openmp_mutex=5.1=1_gnu",
        "ca-certificates=2022.07.19=h06a4308_0",
        "python=3.11.99=h955ad1f_0",
        "six=1.16.99=pyhd3eb1b0_1",
    ]
    laptop.write("envs/lab.yaml", f"channels: [defaults]\ndependencies: [{', '.join(pins)}]")

    said = laptop.ctk("build").stderr
    image = builder.build()

    assert "envs/lab.yaml is fitted to conda-forge" in said
    assert "six=1.16.99 to 1.16.*" in said
    assert (image["python"], image["packages"]["six"]) == ("3.11", "1.16.0")
