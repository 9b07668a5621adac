import importlib.machinery

import pytest

from ctk.common.errors import UsageError
from ctk.images import build
from ctk.images.recipes import lock, own_packages
from ctk.images.recipes.python.built_modules import Finder

PROJECT = "[build-system]\n[project]\nname = 'lab'\ndependencies = [{}]\n"
COMPILED = "from setuptools import *\nsetup(ext_modules=[Extension('lab._C', ['csrc/a.cu'])])"


@pytest.mark.parametrize(
    ("setup", "name", "text", "is_installed_again"),
    [
        (COMPILED, "lab/fit.py", "edited", False),
        (COMPILED, "csrc/a.cu", "edited", True),
        (COMPILED, "include/new.cuh", "", True),
        (COMPILED, "csrc/solver.F90", "", True),
        (COMPILED, "build/generated.cpp", "", False),
        (COMPILED, "pyproject.toml", PROJECT.format("'six'"), False),
        (COMPILED, "pyproject.toml", PROJECT.format("") + "scripts = {a = 'lab:a'}", True),
        ("", "csrc/a.cu", "compiled while the job runs", False),
        ("", "pyproject.toml", PROJECT.format("") + "[tool.ruff]", False),
        ("", "pyproject.toml", PROJECT.format("'six'"), True),
    ],
)
def test_what_installs_a_package_again(folder, setup, name, text, is_installed_again):
    files = {"setup.py": setup, "pyproject.toml": PROJECT.format(""), ".gitignore": "build/"}
    for file, content in {**files, "csrc/a.cu": "", "lab/fit.py": ""}.items():
        folder.write(file, content)
    (before,) = folder.plan("pip = ['-e .']").own_packages
    folder.write(name, text)
    (after,) = folder.plan().own_packages
    assert (before.build_key != after.build_key) == is_installed_again


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[project]\nname = 'a'", False),
        ("[project]\nname = 'a'\nscripts = {a = 'a:main'}", True),
        ("[build-system]\n[project]\nname = 'a'", True),
        ("[build-system]\n[project]\nname = 'a'\n[tool.uv]\npackage = false", False),
    ],
)
def test_an_application_is_only_put_on_the_path(folder, text, expected):
    folder.write("pyproject.toml", text)
    (package,) = folder.plan("pip = ['-e .']").own_packages
    assert (package.is_installable, package.import_path) == (expected, "/workspace")


def test_packages_beside_the_project_get_a_place_in_the_workspace(folder):
    for name in ("lib", "old/lib"):
        folder.write(f"../{name}/pyproject.toml", PROJECT.format(""))
    folder.write("requirements.txt", "-e ../lib")
    assert build.packages_beside(folder.request()) == {
        ".ctk-packages/lib": folder.root.parent / "lib"
    }
    with pytest.raises(UsageError, match="folders of the same name"):
        folder.plan("pip = ['-e ../lib', '-e ../old/lib']")


def test_built_modules_are_found_unless_the_project_has_their_source(tmp_path):
    extension = f"_C{importlib.machinery.EXTENSION_SUFFIXES[0]}"
    workspace, built = tmp_path / "workspace", tmp_path / "built"
    for root, names in ((built, [extension, "version.py"]), (workspace, [extension, "version.py"])):
        (root / "lab").mkdir(parents=True)
        for name in names:
            (root / "lab" / name).touch()
    finder, path = Finder(str(workspace), str(built)), [str(workspace / "lab")]

    assert finder.find_spec("lab._C", path).origin == str(built / "lab" / extension)
    assert finder.find_spec("lab.version", path) is None
    assert finder.find_spec("torch._C", [str(tmp_path / "site/lab")]) is None


def test_a_shared_header_counts_and_another_packages_source_does_not(folder):
    for name in ("a", "b"):
        folder.write(f"{name}/setup.py", COMPILED)
    keys = []
    for name in ("a/x.cu", "b/x.cu", "common/x.cuh"):
        folder.write(name, "")
        keys.append(folder.plan("pip = ['./a', './b']").own_packages[0].build_key)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("name", ["deps.txt", "requirements/runtime.txt"])
def test_the_lock_is_stale_when_a_file_that_setup_py_reads_changes(folder, name):
    folder.write("setup.py", "setup(install_requires=open('deps.txt'))")
    plan = folder.plan("pip = ['-e .']")
    keys = {"inputs": plan.package_inputs(), "own_inputs": plan.own_inputs()}
    lock.update(plan.lock_path, lock.Variant(arch="x86_64", base="", **keys))
    assert folder.plan().fresh_pins()
    folder.write(name, "six")
    assert not folder.plan().fresh_pins()


def test_a_build_gets_the_code_and_not_a_folder_of_data(folder):
    wanted = {"README.md", "lab/VERSION", "lab/deep/down/fit.py"}
    for name in [*wanted, *(f"data/{number}.jpg" for number in range(600))]:
        folder.write(name, "")
    found = {str(file.relative_to(folder.root)) for file in own_packages.build_files(folder.root)}
    assert wanted <= found and len(found) == 501
