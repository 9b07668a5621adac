"""Whatever walks the user's folders copes with more levels than Python's recursion has."""

import subprocess

import pytest

from ctk.common import selection, trees
from ctk.common.project import Project
from ctk.images import build_folder
from ctk.images.imported import context
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.recipes import layers
from ctk.images.request import Request

DEEP_FILE = "d/" * 1100 + "file"


@pytest.fixture
def deep(project):
    subprocess.run(["mkdir", "-p", (project / DEEP_FILE).parent], check=True)
    (project / DEEP_FILE).write_text("12345")
    yield project
    subprocess.run(["rm", "-rf", project / "d"], check=True)


@pytest.mark.linux
def test_a_deep_file_is_found_as_code_and_as_a_builds_input(deep):
    assert list(selection.code_files(deep)) == [DEEP_FILE, "train.py"]
    assert DEEP_FILE in dict(context.files(deep, ["d"], None))
    text = "Bootstrap: scratch\n%files\n d /opt"
    definition = DefinitionFile(Request(None, Project.find()), deep / "a.def", text)
    assert DEEP_FILE in dict(definition.files())


@pytest.mark.linux
@pytest.mark.full
def test_a_deep_build_folder_is_dated_measured_and_removed(deep):
    layers.fix_times(deep / "d")
    assert (deep / DEEP_FILE).stat().st_mtime == layers.FIXED_TIME
    assert build_folder.disk_usage(deep / "d") == 5
    build_folder.remove(deep / "d")
    assert not (deep / "d").exists()


def test_links_are_listed_and_not_followed(project):
    (project / "up").symlink_to(".")
    (project / "loop").symlink_to("loop")
    assert {entry.name for entry in trees.entries_under(project)} == {"train.py", "up", "loop"}
