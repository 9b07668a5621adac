"""Which image `ctk build` and `ctk ship` mean when they are given no source."""

import pytest

import ctk
from ctk.builds import api
from ctk.images import sources

OWN_IMAGE = '[image]\nextends = "python"\npip = ["six"]\n'


class Chosen(Exception):
    pass


@pytest.fixture
def chosen(project, sim, monkeypatch):
    """Gives the name of the image that a command would obtain."""

    def obtain(request, *_, **__):
        raise Chosen(sources.classify(request).name)

    def choose(config, command, *source, **options):
        (project / "ctk.toml").write_text(config)
        with pytest.raises(Chosen) as name:
            command(*source, **options)
        return str(name.value)

    monkeypatch.setattr(api, "obtain", obtain)
    return choose


@pytest.mark.parametrize("command", [ctk.build, ctk.ship])
def test_the_default_is_the_image_of_runs_on_that_cluster(chosen, command):
    config = '[run]\nimage = "python"\n[clusters.other]\nimage = "jax"\n'
    assert chosen(config, command) == "python"
    assert chosen(config.replace("other", "sim"), command) == "jax"
    assert chosen(config, command, "java") == "java"
    assert chosen(OWN_IMAGE, command) == "project"


def test_a_dry_run_describes_the_same_image(project):
    (project / "ctk.toml").write_text('[run]\nimage = "docker://lab.test/a:1"\n')
    assert ctk.definition(cluster="local") == "Bootstrap: docker\nFrom: lab.test/a:1\n"


def test_with_both_tables_the_way_to_the_other_image_is_said_and_works(chosen, capsys):
    config = OWN_IMAGE + '[run]\nimage = "java"\n'
    assert chosen(config, ctk.build) == "java"
    assert "give ctk.toml as the source" in capsys.readouterr().err
    assert chosen(config, ctk.build, "ctk.toml") == "project"


@pytest.mark.parametrize(
    ("image", "options", "name"),
    [
        ("project", {}, "project"),
        ("mine", {"name": "mine"}, "mine"),
        ("out.sif", {"output": "out.sif"}, "project"),
        ("project.sif", {"output": "."}, "project"),
        ("oras://lab.test/a:1", {"locked": True}, "project"),
    ],
)
def test_a_build_that_makes_the_image_of_runs_builds_the_table(chosen, image, options, name):
    assert chosen(f'{OWN_IMAGE}[run]\nimage = "{image}"\n', ctk.build, **options) == name
