import subprocess

import pytest

from ctk.common.target import Target
from ctk.images import gpus
from ctk.images.recipes import gcc_libraries, lock, package_needs, torch_family
from ctk.images.recipes.python import build_failures
from ctk.images.recipes.python.python_search import AnotherSuitsBetter, PythonSearch


def pins(plan, pip=(), conda=(), **more):
    return lock.Variant(
        arch="x86_64",
        inputs=plan.package_inputs(),
        base="",
        pip=[lock.PipPin(name=name, version="1") for name in pip],
        conda=[lock.CondaPin(name=name, version="1", build="0", sha256="") for name in conda],
        **more,
    )


@pytest.mark.parametrize("resolved", [{"pip": ["timm", "torch"]}, {"conda": ["pytorch"]}])
def test_a_torch_that_nobody_named_gets_what_its_recipe_gives(folder, resolved):
    recipe = folder.plan("extends = 'pytorch'")
    plan = folder.plan("pip = ['timm']")
    finished = plan.with_needs(pins(plan, **resolved))
    assert (finished.apt_steps, finished.activate) == (recipe.apt_steps, recipe.activate)
    assert plan.apt_names() == ["git"]  # which is what `--locked` compares
    assert recipe.with_needs(pins(recipe, **resolved)) == recipe


@pytest.mark.parametrize(
    ("image", "resolved", "package", "is_added"),
    [
        ("", {"pip": ["opencv-python"]}, "libgl1", True),
        ("", {"pip": ["opencv-python-headless"]}, "libgl1", False),
        ("base = 'docker://rocky'", {"pip": ["opencv-python"]}, "libgl1", False),
        ("", {"pip": ["mpi4py"]}, "openmpi-bin", True),
        ("apt = ['mpich']", {"pip": ["mpi4py"]}, "openmpi-bin", False),
        ("", {"pip": ["mpi4py"], "conda": ["openmpi"]}, "openmpi-bin", False),
    ],
)
def test_system_packages_follow_the_resolved_ones(folder, image, resolved, package, is_added):
    plan = folder.plan(f"pip = ['a']\n{image}")
    assert (package in plan.with_needs(pins(plan, **resolved)).apt_names()) == is_added


def test_a_tensorflow_that_was_only_resolved_keeps_keras_3(folder):
    plan = folder.plan("pip = ['a']")
    assert "LEGACY" not in str(plan.with_needs(pins(plan, ["tensorflow"])).activate)


def test_only_an_image_with_compiled_kernels_follows_the_type_of_gpu(folder):
    def keys(built_last):
        for gpu in ("a100", "h100"):
            plan = folder.plan("pip = ['a']", target=Target(arch="x86_64", gpu_types=(gpu,)))
            lock.update(plan.lock_path, pins(plan, ["a"], built_last=built_last))
            yield plan.key()

    assert (len(set(keys([]))), len(set(keys(["a"])))) == (1, 2)


def test_a_projects_lock_keeps_its_python_and_the_caches_only_prefers_it(folder):
    folder.write("requirements.txt", "six")
    for image, count in ((None, 8), ("pip = ['six']", 1)):
        plan = folder.plan(image)
        lock.update(plan.lock_path, pins(plan, conda_specs=["python=3.9"]))
        plan = folder.plan(image)
        assert (plan.python, len(plan.possible_pythons)) == ("3.9", count)


@pytest.mark.parametrize(
    ("offers", "expected"),
    [
        ([{"numpy 1": True}, {"numpy 1": True}], "3.11"),
        ([{"numpy 1": False}, {"numpy 1": True}], "3.9"),
        ([None, {"torch 1": True}], "3.9"),
        ([{"antlr 1": False}, {"antlr 1": False}], "3.11"),
        ([{"gym 2": False}, {"gym 1": True}], "3.11"),  # only an older release has a wheel
        ([None, None], "3.11"),
    ],
)
def test_the_python_that_lacks_the_fewest_wheels_is_taken(monkeypatch, offers, expected):
    search = PythonSearch(None, "2.36", [], ["3.11", "3.9"])
    monkeypatch.setattr(search, "_ask_uv", dict(zip(search.remaining, offers, strict=True)).get)
    search.require_best(expected, ["a==1"])
    with pytest.raises(AnotherSuitsBetter):
        search.require_best("3.8", ["a==1"])


@pytest.mark.parametrize(
    ("release", "arch", "cuda"),
    [
        ("1.12.1", "x86_64", "10.2"),
        ("1.4.0", "x86_64", "10.1"),
        ("1.12.1", "aarch64", "none"),
        ("1.12.1+cpu", "x86_64", "none"),
    ],
)
def test_old_wheels_of_torch_hold_their_cuda(release, arch, cuda):
    assert torch_family.cuda_of([lock.PipPin(name="torch", version=release)], arch) == cuda


@pytest.mark.parametrize(
    ("types", "release", "cuda", "expected"),
    [
        (("h100", "a100", "a100_1g.5gb"), "2.11.0", "13.0", ["8.0", "9.0"]),
        (("l40s",), "1.13.1", "11.7", ["8.6"]),  # that nvcc does not know 8.9
        ((), "2.11.0", "13.0", ["7.5", "8.0", "9.0"]),
        ((), "2.6.0", "12.6", ["7.0", "7.5", "8.0", "9.0"]),
    ],
)
def test_extensions_are_compiled_for_the_targets_gpus(types, release, cuda, expected):
    assert gpus.to_compile_for(Target(gpu_types=types), release, cuda) == expected


@pytest.mark.linux
@pytest.mark.parametrize(("conda", "newer"), [(34, "opt/env/lib"), (9, "usr/lib/x86_64-linux-gnu")])
def test_the_newer_libstdcxx_serves_both_in_a_build_and_in_a_definition(tmp_path, conda, newer):
    releases = {"usr/lib/x86_64-linux-gnu": 30, "opt/env/lib": conda}
    for folder, release in releases.items():
        (tmp_path / folder).mkdir(parents=True)
        for name in (f"libstdc++.so.6.0.{release}", "libstdc++.so.6", "libgcc_s.so.1"):
            (tmp_path / folder / name).touch()
    listing = "".join(f"/{path.relative_to(tmp_path)}\n" for path in tmp_path.rglob("*"))
    (older,) = set(releases) - {newer}
    expected = {f"/{older}/{it}": f"/{newer}/{it}" for it in ("libstdc++.so.6", "libgcc_s.so.1")}

    script = gcc_libraries.SCRIPT.replace(" /usr", f" {tmp_path}/usr")
    subprocess.run(["bash", "-ec", script.replace(" /opt", f" {tmp_path}/opt")], check=True)

    made = {str(it): str(it.readlink()) for it in tmp_path.rglob("*") if it.is_symlink()}
    assert made == {f"{tmp_path}{link}": f"{tmp_path}{to}" for link, to in expected.items()}
    assert gcc_libraries.links(listing) == expected


@pytest.mark.parametrize(
    ("output", "module"),
    [
        ("ModuleNotFoundError: No module named 'torch.utils'", "torch"),
        ("No solution found when resolving: `torch`\nBecause you require torch<0", "torch"),
        ("RuntimeError: Please install PyTorch first", "torch"),
        ("fast.c:1:1: error: expected declaration", None),
    ],
)
def test_a_build_that_needs_another_package_is_told_from_a_broken_one(output, module):
    assert build_failures.missing_module(output) == module


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({"torch": "1.12.1+cu113", "numpy": "2.0.2"}, ["numpy<2"]),
        ({"torch": "1.12.1", "numpy": "1.26.4"}, []),
        ({"tensorflow": "2.22.1", "numpy": "2.6.0"}, ["numpy<2.6"]),
        ({"torch": "2.3.0", "numpy": "2.0.2"}, []),
        ({"torch": "1.12.1", "protobuf": "5.0", "pandas": "not a version"}, []),
        ({"tensorflow": "1.15.4", "protobuf": "4.24.4", "numpy": "1.18.5"}, ["protobuf<3.21"]),
    ],
)
def test_an_old_release_holds_back_what_came_later_and_breaks_it(versions, expected):
    assert package_needs.broken_limits(versions) == expected
