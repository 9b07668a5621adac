import pytest

from ctk.common.project import Project
from ctk.common.target import Target
from ctk.images import sources
from ctk.images.recipes.plan import BuildPlan
from ctk.images.request import Request


class Folder:
    """A project to write files in."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def request(self, source=None, target=None, **options):
        return Request(source, Project.find(self.root), target or Target(arch="x86_64"), **options)

    def plan(self, image=None, **options):
        if image is not None:
            self.write("ctk.toml", f"[image]\n{image}\n")
        source = sources.classify(self.request(**options))
        return BuildPlan.make(source.recipe, source.request)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    root = tmp_path / "my project"
    (root / ".git").mkdir(parents=True)
    monkeypatch.setenv("CTK_HOME", str(tmp_path / "ctk"))
    monkeypatch.setenv("CTK_TORCH_INDEX", "none")
    monkeypatch.chdir(root)
    return Folder(root)
