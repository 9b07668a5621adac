"""The files of conda and pixi, and how they are fitted to conda-forge."""

import pytest
from rattler import MatchSpec

from ctk.common.errors import NoSolution, UsageError
from ctk.common.target import Target
from ctk.images.recipes import lock
from ctk.images.requirements.conda import forge, loosening

PIXI = """\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]

[dependencies]
python = "3.10.*"
six = "1.15.*"

[target.linux-64.dependencies]
zlib = { version = ">=1.2", build = "h*" }

[target.osx-arm64.dependencies]
libcxx = "*"

[pypi-dependencies]
click = ">=8"

[feature.train.dependencies]
tqdm = "*"

[environments]
gpu = ["train"]
"""
FILES = "https://mirror.test/conda-forge"
_DEFAULT = f"""\
      linux-64:
      - conda: {FILES}/linux-64/python-3.10.4-h12_0_cpython.conda
      - conda: {FILES}/noarch/six-1.15.0-py_0.tar.bz2
      - conda: {FILES}/linux-64/zlib-1.3.1-hb9_2.conda
      - pypi: https://files.test/click-8.1.0-py3-none-any.whl
"""
PIXI_LOCK = f"""\
version: 6
environments:
  default:
    packages:
{_DEFAULT}\
  gpu:
    packages:
{_DEFAULT}\
      - conda: {FILES}/noarch/tqdm-4.1-py_0.conda
packages:
- pypi: https://files.test/click-8.1.0-py3-none-any.whl
  name: click
  version: 8.1.0
"""
CONDA_LIST = """\
# This file may be used to create an environment using:
# $ conda create --name <env> --file <this file>
_libgcc_mutex=0.1=main
ca-certificates=2022.07.19=h06a4308_0
click=8.1.3=pypi_0
numpy=1.21.5=py37h6c91a56_3
numpy-base=1.21.5=py37ha15fc14_3
python=3.7.13=h12debd9_0
"""


def environment(folder, channels, *entries, image=None):
    lines = "".join(f"- {entry}\n" for entry in entries)
    folder.write("environment.yml", f"channels: [{channels}]\ndependencies:\n{lines}")
    return folder.plan(image)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("zlib=1.3.1=hb9d3cd8_2", "zlib ==1.3.1 hb9d3cd8_2"),
        ("libblas=*=*openblas", "libblas * *openblas"),
        ("zlib 1.3.1", "zlib ==1.3.1"),
        ("zlib>=1.2.*", "zlib >=1.2"),
        ("zlib=1.", "zlib 1.*"),
        ("a=1=py3.7_0", "a ==1 py3*7_0"),
        # The solver takes these as they are, and released locks have them so.
        ("zlib=1.2", "zlib=1.2"),
        ("conda-forge::PyYAML >= 5, <7", "conda-forge::PyYAML >= 5, <7"),
    ],
)
def test_each_spelling_reaches_the_solver_in_a_form_that_it_takes(folder, written, expected):
    assert environment(folder, "conda-forge", written).requirements.conda == [expected]
    assert folder.plan(f"conda = ['{written}']").requirements.conda == [expected]
    assert MatchSpec(expected, strict=True)


def test_a_spec_that_conda_would_refuse_is_named(folder):
    with pytest.raises(UsageError, match=r"environment.yml: 'zlib=>1' is not a conda package"):
        environment(folder, "conda-forge", "zlib=>1")


@pytest.mark.parametrize(
    ("written", "expected"),
    [("python >= 3.8", ">=3.8"), ("python=3.10.*", "3.10"), ("python 3.9.*|3.10.*", ">=3.9,<3.11")],
)
def test_a_range_of_pythons_stays_a_range(folder, written, expected):
    assert environment(folder, "conda-forge", written).requirements.python == expected


def test_an_export_from_anaconda_loses_its_builds_and_its_system_pins(folder):
    folder.write("requirements.txt", CONDA_LIST.replace("\n", "\r\n").encode("utf-16"))
    requirements = folder.plan().requirements
    assert requirements.conda == ["numpy ==1.21.5"]
    assert "click==8.1.3" in requirements.pip
    assert "warning: requirements.txt is fitted to conda-forge" in requirements.notes[0]


def test_an_export_from_conda_forge_is_kept_unless_it_is_from_a_mac(folder):
    pins = ["ca-certificates=2024.2.2=hbc_0", "librosa=0.10.1=pyhd_0"]
    assert environment(folder, "conda-forge", *pins).requirements.conda == [
        "ca-certificates ==2024.2.2 hbc_0",
        "librosa ==0.10.1 pyhd_0",
    ]
    from_mac = environment(folder, "conda-forge", *pins, "libcxx=16=h1_0", "sel(osx): appnope")
    assert from_mac.requirements.conda == ["librosa ==0.10.1"]


def test_an_explicit_list(folder):
    folder.write("spec-file.txt", f"@EXPLICIT\n{FILES}/linux-64/x264-1%21164.3-h1_2.conda#abc\n")
    requirements = folder.plan().requirements
    assert (requirements.conda, requirements.channels) == (["x264 ==1!164.3 h1_2"], [FILES])


def test_torch_from_its_own_channel_comes_from_pypi_with_what_needs_it(folder):
    entries = ["pytorch::pytorch=2.0.1", "pytorch-cuda=11.7", "torchvision=0.15", "timm", "scipy"]
    requirements = environment(folder, "pytorch, nvidia, bioconda", *entries).requirements
    assert (requirements.conda, requirements.channels) == (["scipy"], ["bioconda"])
    assert {"torch==2.0.1", "torchvision==0.15.*", "timm"} < set(requirements.pip)


@pytest.mark.parametrize("entries", [["pytorch=1.9", "dgl"], ["pytorch=2.1", "pytorch3d"]])
def test_an_old_torch_or_one_with_extensions_stays_in_conda_alone(folder, entries):
    image = "requirements = 'environment.yml'\ncuda = '12.6'"
    assert "torch" not in environment(folder, "pytorch", *entries).requirements.pip
    for_gpus = environment(folder, "pytorch", *entries, "cudatoolkit=11.1", image=image)
    assert for_gpus.requirements.conda == [f"{entries[0].replace('=', ' ')}.* cuda*", *entries[1:]]


def test_a_lock_that_solved_a_file_as_it_is_written_keeps_it_so(folder, monkeypatch):
    entries, image = ["pytorch=2.1", "pytorch-cuda=12.1"], "requirements = 'environment.yml'"
    with monkeypatch.context() as released:
        released.setattr(forge, "apply", lambda *_, **__: None)
        inputs = environment(
            folder, "pytorch", "python=3.11", *entries, image=image
        ).package_inputs()
    variant = lock.Variant(arch="x86_64", cuda=None, inputs=inputs, base="b")
    lock.update(folder.root / "ctk.lock", variant)
    requirements = folder.plan().requirements
    assert (requirements.conda, requirements.channels) == (entries, ["pytorch"])


def solver_with(*available):
    def solve(specs):
        for spec in specs:
            if spec not in available:
                raise NoSolution(f"No candidates were found for {spec.replace('=', ' ')}.")

    return solve


def test_only_the_pins_that_conda_forge_lacks_are_loosened(folder, capsys):
    plan = environment(folder, "defaults", "python=3.7.13", "a=1.2.3", "b=4.5.6", "torchaudio=0.7")
    solve = solver_with("python 3.7.*", "a=1.2.3", "b 4.*")
    assert loosening.fitted(plan.requirements, [plan.python], solve) == (
        "python 3.7.*",
        ["a=1.2.3", "b 4.*"],
    )
    warnings = capsys.readouterr().err
    assert "b=4.5.6 to 4.*" in warnings and "nothing that fits torchaudio=0.7" in warnings


def test_the_recipes_own_pins_and_a_misspelt_name_never_give_way(folder):
    image = "requirements = 'environment.yml'\nconda = 'b=1.2'"
    requirements = environment(folder, "defaults", "a=1", image=image).requirements
    with pytest.raises(NoSolution, match=r"for b 1\.2"):
        loosening.fitted(requirements, [], solver_with("a=1", "b 1.*"))
    with pytest.raises(NoSolution, match="for a"):
        loosening.fitted(requirements, [], solver_with("b=1.2"))


def test_a_pixi_workspace_and_its_features(folder):
    folder.write("pixi.toml", PIXI)
    plan = folder.plan()
    assert (plan.python, plan.requirements.conda) == ("3.10", ["six 1.15.*", "zlib >=1.2 h*"])
    assert "click>=8" in plan.requirements.pip
    for name in ("train", "gpu"):
        assert "tqdm" in folder.plan(f"groups = '{name}'").requirements.conda


def test_pixi_in_a_pyproject(folder):
    project = "[project]\nname = 'mine'\ndependencies = ['six', 'idna']\n"
    folder.write(
        "pyproject.toml",
        project + PIXI.replace("\n[", "\n[tool.pixi.").replace("[w", "[tool.pixi.w"),
    )
    requirements = folder.plan().requirements
    assert "idna" in requirements.pip and "six" not in requirements.pip
    assert "six 1.15.*" in requirements.conda


@pytest.fixture
def pixi(folder):
    folder.write("pixi.toml", PIXI)
    folder.write("pixi.lock", PIXI_LOCK)
    return folder


def test_a_pixi_lock_gives_the_very_files_of_the_chosen_environment(pixi):
    plan = pixi.plan()
    assert plan.python == "3.10.4"
    assert plan.requirements.conda == ["six ==1.15.0 py_0", "zlib ==1.3.1 hb9_2"]
    assert (plan.requirements.constraints, plan.requirements.notes) == (["click==8.1.0"], [])
    assert "tqdm ==4.1 py_0" in pixi.plan("groups = 'train'").requirements.conda


def test_a_stale_pixi_lock_and_one_for_another_machine_keep_what_they_can(pixi):
    on_arm = pixi.plan(target=Target(arch="aarch64")).requirements
    assert on_arm.conda == ["six ==1.15.0"]
    assert "nothing for linux-aarch64" in on_arm.notes[0]

    pixi.write("pixi.toml", PIXI.replace("1.15.*", "1.16.*"))
    stale = pixi.plan().requirements
    assert stale.conda == ["six 1.16.*", "zlib ==1.3.1"]
    assert "pixi.lock is stale: it has no fitting version of six" in stale.notes[0]
