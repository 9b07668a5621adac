"""spython, as a client of ctk's SIFs that ctk did not write, and behind `ctk inspect`."""

import json

import pytest
from support import tiny
from support.layout import SOFTWARE
from support.marks import only_in_full

SECTIONS = """\
%labels
    Author A. Researcher
%help
    Trains a model.
    Give it a config.
%runscript
    echo training "$@"
"""
CLIENT = """\
import json, sys
from spython.main import Client
image, *command = sys.argv[1:]
ran = Client.execute(image, command, return_result=True, singularity_options=["--silent"])
json.dump({**Client.inspect(image)["attributes"], **ran}, sys.stdout)
"""


def ask_spython(laptop, image, *command):
    env = {"PATH": f"{laptop.env['PATH']}:{tiny.APPTAINER.parent}"}
    return json.loads(laptop.run(["python", "-c", CLIENT, image["path"], *command], env=env).stdout)


@pytest.fixture
def described(laptop):
    """A small image in an empty store, with an Apptainer on PATH."""
    tiny.write_definition(tiny.use_apptainer(laptop), SECTIONS)
    return laptop.json("build", "image.def")


def test_spython_reads_and_runs_a_recipes_image(builder, laptop):
    image = builder.build("python")
    seen = ask_spython(laptop, image, "python", "-c", "import sys; print(sys.prefix)")
    assert (seen["return_code"], seen["message"]) == (0, "/opt/env\n")
    assert seen["deffile"].startswith("Bootstrap: docker")
    # This laptop has only the Apptainer that ctk installed, which is not on PATH.
    assert laptop.run(["sh", "-c", "command -v apptainer singularity"], check=False).stdout == ""
    inspected = laptop.json("inspect", "python")
    assert 'exec "$@"' in seen["runscript"]
    assert inspected == {**image, "labels": {}, "help": "", "runscript": seen["runscript"]}


def test_spython_reads_and_runs_a_converted_image(laptop, described):
    seen = ask_spython(laptop, described, "/.singularity.d/runscript", "now")
    assert (seen["return_code"], seen["message"]) == (0, "training now\n")
    assert seen["labels"]["Author"] == "A. Researcher"


def test_inspect_shows_what_the_author_wrote_whoever_packed_it(builder, laptop, described):
    builder.apptainer("build", "theirs.sif", "image.def")
    for name in ("image", "theirs.sif"):
        inspected = laptop.json("inspect", name)
        assert inspected["labels"]["Author"] == "A. Researcher"
        assert "Give it a config." in inspected["help"]
        assert 'echo training "$@"' in inspected["runscript"]
    shown = laptop.ctk("inspect", "image").stdout
    assert "Author=A. Researcher" in shown and "Trains a model." in shown
    assert laptop.json("images") == [described]


@pytest.mark.full
def test_inspect_takes_an_apptainer_that_is_not_also_called_singularity(laptop, described):
    folder = SOFTWARE / "apptainer/1.1.3/bin"
    assert not (folder / "singularity").exists()
    gzipped = laptop.json("build", "image.def", "--compression=gzip")
    env = {"PATH": laptop.env["PATH"].replace(str(tiny.APPTAINER.parent), str(folder))}
    assert "Trains a model." in laptop.json("inspect", gzipped["digest"], env=env)["help"]


@pytest.mark.parametrize("cause", ["no Apptainer", *only_in_full("out of order")])
def test_inspect_shows_the_rest_where_apptainer_cannot_tell(laptop, described, cause):
    if cause == "out of order":
        laptop.write("bin/apptainer", "#!/bin/sh\necho out of order >&2; exit 255\n").chmod(0o755)
    path = laptop.env["PATH"].replace(str(tiny.APPTAINER.parent), f"{laptop.project}/bin")
    result = laptop.ctk("inspect", "--json", "image", env={"PATH": path})
    assert cause in result.stderr
    unknown = dict.fromkeys(("labels", "help", "runscript"))
    assert json.loads(result.stdout) == described | unknown


def test_an_inspected_image_does_not_see_the_users_variables(builder, laptop):
    check = 'case "$TOKEN $__exported_env__" in *hunter2*) exit 9 ;; esac'
    tiny.write_definition(tiny.use_apptainer(laptop), f"{SECTIONS}%environment\n    {check}")
    image, env = laptop.json("build", "image.def"), {"TOKEN": "hunter2"}
    assert builder.apptainer("inspect", image["path"], env=env, check=False).returncode != 0
    assert "Trains a model." in laptop.json("inspect", "image", env=env)["help"]
