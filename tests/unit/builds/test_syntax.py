import sys

import pytest

from ctk import UsageError
from ctk.builds import syntax
from ctk.common.image import Image


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "train.py"
    path.write_text("import os\nprint(\n")
    return path


def image_on_the_cluster(script, python):
    return Image(name="a", digest="sha256:0", path=script.with_name("a.sif"), size=0, python=python)


def test_a_mistake_is_refused_when_ctks_python_knows_all_of_the_images_syntax(script):
    same = f"{sys.version_info.major}.{sys.version_info.minor}.1"
    with pytest.raises(UsageError, match=r"train\.py, line 2"):
        syntax.check(script, image_on_the_cluster(script, same))


def test_a_newer_python_that_cannot_be_asked_gets_the_benefit_of_the_doubt(script, capsys):
    syntax.check(script, image_on_the_cluster(script, "3.99.0"))
    said = " ".join(capsys.readouterr().err.split())
    assert "line 2" in said and "unless that is new in Python 3.99.0" in said


def test_an_expression_that_python_cannot_compile_is_refused(script):
    script.write_text("a = " + "-" * 100_000 + "1")
    with pytest.raises(UsageError, match=r"train\.py: an expression is too long"):
        syntax.check(script, image_on_the_cluster(script, "3.10.0"))
