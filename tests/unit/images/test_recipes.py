import dataclasses
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import CHECKOUT

from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.common.target import Target
from ctk.images import build, built_ins, tools
from ctk.images.recipes import lock, recipe, startup
from ctk.images.request import Request

SHELLCHECK = Path(sys.executable).with_name("shellcheck")


@pytest.mark.parametrize(
    ("missing", "is_stale"), [({"git", "ninja-build"}, False), ({"git", "gcc"}, True)]
)
def test_a_lock_from_before_images_had_git_and_ninja_still_holds(folder, missing, is_stale):
    plan = folder.plan("extends = 'pytorch'\npython = '3.12'")
    assert missing < set(plan.apt_names())
    earlier = sorted(set(plan.apt_names()) - missing)
    arch, inputs = plan.request.target.arch, plan.package_inputs()
    lock.update(plan.lock_path, lock.Variant(arch=arch, inputs=inputs, base="", apt_names=earlier))
    plan.request = dataclasses.replace(plan.request, locked=True)

    with pytest.raises(CtkError, match="is stale") if is_stale else nullcontext():
        plan.check_lock()


def test_recipes_combine_and_the_last_word_wins(folder):
    folder.write("shared/lab.toml", "extends = 'python'\npython = '3.12'\nenv = {A = '1', B = '1'}")
    plan = folder.plan("extends = ['pytorch', 'mujoco', 'shared/lab.toml']\nenv = {B = 2}")
    assert {"torch", "mujoco"} <= set(plan.requirements.pip)
    assert (plan.python, plan.env) == ("3.12", {"A": "1", "B": "2"})
    assert len(plan.built_in_tests) == len(set(plan.built_in_tests)) == 6  # `python` counts once


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Target(has_gpus=False), set()),
        (Target(gpu_types=("v100",)), {"jax[cuda12]"}),
        (Target(gpu_types=("h100",), driver="580.1"), {"jax[cuda13]"}),
    ],
)
def test_gpu_packages_follow_the_target(folder, target, expected):
    requirements = folder.plan("extends = 'jax'", target=target).requirements.pip
    assert {line for line in requirements if "cuda" in line} == expected


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("pips = ['a']", "Did you mean 'pip'"),
        ("extends = 'pytoch'", "Did you mean 'pytorch'"),
        ("python = 3.10", 'in quotes, such as "3.12"'),
        ("cuda = 'cu126'", '"auto", "none" or "12.6"'),
        ("apt = ['-oDir=/']", "not the name of a system package"),
        ("env = {'A B' = '1'}", "not the name of an environment variable"),
        ("files = {'/opt/../../x' = ''}", "not the absolute path of a file"),
        ("pip = ['numpy=2.0']", "Write numpy==2.0"),
        ('pip = ["a\\n--index-url x"]', "is not a requirement"),
        ("requirements = 'absent.txt'", "cannot read .*absent.txt"),
    ],
)
def test_mistakes_are_named(folder, image, message):
    with pytest.raises(UsageError, match=message):
        folder.plan(image)


def test_circles_and_endless_chains_are_refused(folder):
    folder.write("a.toml", "extends = 'b.toml'")
    folder.write("b.toml", "extends = './a.toml'")
    with pytest.raises(UsageError, match=r"circle: .*a\.toml extends .*b\.toml extends .*a\.toml"):
        folder.plan("extends = 'a.toml'")
    for number in range(recipe.MAX_RECIPES + 1):
        folder.write(f"{number}.toml", f"extends = '{number + 1}.toml'")
    with pytest.raises(UsageError, match="more than 50 recipes"):
        folder.plan("extends = '0.toml'")


def test_the_key_is_the_same_in_another_checkout_and_ignores_code(folder, tmp_path):
    folder.write("requirements.txt", "six\n-e .\n./wheels/a-1-py3-none-any.whl\n")
    folder.write("wheels/a-1-py3-none-any.whl", "first")
    folder.write("pyproject.toml", "[project]\nname = 'mine'\n")
    folder.plan("requirements = 'requirements.txt'")
    key = build.inputs_key(folder.request())
    copy = shutil.copytree(folder.root, tmp_path / "elsewhere")
    (copy / "train.py").write_text("edited")

    def key_of_copy():
        return build.inputs_key(Request(None, Project.find(copy), Target(arch="x86_64")))

    assert key_of_copy() == key
    (copy / "wheels/a-1-py3-none-any.whl").write_text("second")
    assert key_of_copy() != key


def test_credentials_stay_out_of_what_is_shown(folder):
    plan = folder.plan("pip = ['a @ git+https://me:s3cret@git.test/a', '-i https://s3cret@i.test']")
    assert "s3cret" not in str(plan.redacted_recipe) + build.definition(folder.request())


@pytest.mark.parametrize("name", built_ins.names())
def test_the_scripts_of_built_ins_pass_shellcheck(folder, name):
    plan = folder.plan(source=name)
    post = build.definition(folder.request(name)).partition("/bin/bash\n")[2].partition("\n%")[0]
    for script in (startup.environment_script(plan) + startup.activation_script(plan), post):
        subprocess.run([SHELLCHECK, "--shell=bash", "-"], input=script, text=True, check=True)


PIECES = ["'", '"', "$A", "`id`", "$(id)", "\n", "\\", "{{ a }}", "%post", "CTK_END", " ", "é", "x"]


@pytest.mark.linux
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
def test_text_stays_text(folder, text):
    plan = folder.plan(
        tomlkit.dumps({"env": {"B": text}, "run": f"x{text}"}).replace("[env]", "[image.env]")
    )
    script = startup.environment_script(plan) + 'printf %s "$B"'
    assert subprocess.run(["bash", "-c", script], capture_output=True).stdout.decode() == text
    definition = build.definition(folder.request())
    assert "{{" not in definition
    assert [line for line in definition.split("\n") if line.strip()[:1] == "%"] == [
        "%post -c /bin/bash",
        "%test",
    ]


@pytest.mark.linux
def test_a_definitions_tests_run_under_sh_with_their_limit(folder):
    def outcome(test):
        folder.write("ctk.toml", tomlkit.dumps({"image": {"test": test, "test_timeout": "1s"}}))
        section = build.definition(folder.request()).partition("\n%test\n")[2]
        result = subprocess.run(["sh", "-c", section], capture_output=True, text=True)
        return result.returncode, result.stdout

    assert outcome(["cat", "echo 'a'\necho \"b\""]) == (0, "a\nb\n")
    assert outcome(["exit 3", "echo later"]) == (3, "")
    assert outcome("sleep 60") == (124, "A test took over 1 s. Raise the recipe's test_timeout.\n")


@pytest.mark.parametrize("value", ["30", "'soon'", "'0s'"])
def test_a_test_timeout_must_be_a_duration(folder, value):
    with pytest.raises(CtkError, match="write a duration in quotes"):
        folder.plan(f"test_timeout = {value}")


def test_jax_is_refused_where_only_cuda_11_runs(folder):
    old = Target(has_gpus=True, gpu_types=("v100",), driver="470.57")
    with pytest.raises(CtkError, match=r"JAX has no build for CUDA 11\.8"):
        folder.plan(source="jax", target=old)


def test_the_tools_have_the_same_ranges_everywhere():
    wanted = tomlkit.parse((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {tools.RATTLER, tools.UV} <= set(wanted)


@pytest.mark.linux
def test_tensorflow_is_shown_its_cusolver(folder, tmp_path):
    library = tmp_path / "lib/python3.12/site-packages/nvidia/cusolver/lib"
    script = startup.activation_script(folder.plan(source="tensorflow").with_needs(None))
    command = ["sh", "-c", script.replace("/opt/env", str(tmp_path)) + "echo $LD_LIBRARY_PATH"]
    assert subprocess.check_output(command, env={}, text=True) == "\n"
    library.mkdir(parents=True)
    assert subprocess.check_output(command, env={}, text=True) == f"{library}\n"


def test_the_first_releases_lock_of_a_poetry_project_still_passes_locked(folder):
    package = '[tool.poetry]\nname = "lab"\nversion = "1"\n'
    needs = '[tool.poetry.dependencies]\npython = "^3.9"\nsix = "^1.15"\n'
    folder.write("pyproject.toml", package + needs)
    path = folder.plan("requirements = 'pyproject.toml'").lock_path
    inputs = "79bf389fbef92f5e1673dc4265d78b6d2753295b429155386a81db6ecb019053"  # as it wrote them
    keys = {"arch": "x86_64", "base": "", "conda_specs": ["python=3.11"]}
    lock.update(path, lock.Variant(inputs=inputs, **keys))
    folder.plan(locked=True).check_lock()
    folder.write("pyproject.toml", package + needs + 'tqdm = "*"')
    with pytest.raises(CtkError, match="is stale"):
        folder.plan(locked=True).check_lock()
