"""What ctk decides once it knows the packages: the Python, the system's libraries, the order."""

import platform

import pytest
from support.wheels import sdist, wheel

TOO_NEW = {"setup.py": "raise SystemExit('too new')"}


def only_for(python, name):
    return wheel(name, "1", tag=f"cp{python}-cp{python}-linux_{platform.machine()}")


@pytest.mark.full
@pytest.mark.parametrize("has_sdist", [True, False])
@pytest.mark.parametrize("asked", ["ctk-old", "ctk-user"])
def test_the_python_is_one_that_the_pins_have_wheels_for(builder, asked, has_sdist):
    builder.offer(only_for("310", "ctk-old"), wheel("ctk-user", "1", requires=["ctk-old"]))
    if has_sdist:
        builder.offer(sdist("ctk-old", "1", TOO_NEW))
    assert builder.build(pip=[asked])["python"] == "3.10"


@pytest.mark.full
def test_a_lock_keeps_its_python_and_says_how_to_change_it(builder):
    builder.offer(only_for("310", "ctk-old"))
    assert builder.build(extends="python")["python"] == "3.12"
    assert "has Python 3.12. For another, set `python`" in builder.refused(pip=["ctk-old"])


@pytest.mark.full
def test_a_conda_range_takes_a_python_that_solves(builder, laptop):
    laptop.write("environment.yml", "dependencies:\n- python >= 3.8\n- matplotlib-base=3.4.2\n")
    assert builder.build()["python"] == "3.9"


@pytest.mark.full
def test_opencv_finds_its_system_libraries(builder, laptop):
    laptop.write("requirements.txt", "opencv-python")
    blur = "import cv2, numpy; print(cv2.blur(numpy.ones((4, 4), 'uint8'), (3, 3)).sum())"
    assert builder.inside(builder.build(), f'python -c "{blur}"') == "16"


@pytest.mark.full
def test_a_wheel_may_be_imported_before_a_conda_package(builder, laptop):
    laptop.write("environment.yml", "dependencies: [python=3.11, scipy, {pip: [pyarrow]}]")
    script = "python -c 'import pyarrow, scipy.optimize; print(\"both load\")'"
    assert builder.inside(builder.build(), script) == "both load"


@pytest.mark.full
def test_an_old_source_package_gets_the_setuptools_that_it_was_written_for(builder):
    setup = "import pkg_resources, setuptools\nsetuptools.setup(name='ctk-aged', version='1')"
    builder.offer(sdist("ctk-aged", "1", {"setup.py": setup}))
    assert builder.build(pip=["ctk-aged"])["packages"]["ctk-aged"] == "1"


@pytest.mark.full
@pytest.mark.parametrize(("asked", "expected"), [("ctk-a", "1"), ("ctk-a==2", "2")])
def test_pips_packages_suit_condas_where_they_can(builder, asked, expected):
    builder.offer(wheel("ctk-a", "1", requires=["six"]), wheel("ctk-a", "2", requires=["six>=2"]))
    image = builder.build(conda=["six"], pip=[asked])
    assert image["packages"]["ctk-a"] == expected
    assert [pin["name"] for pin in builder.lock["variants"][0]["pip"]] == ["ctk-a", "pip"]
