"""A virtual environment stands in for the image, and the real probe runs in it."""

import dataclasses
import json
import subprocess
import textwrap
import venv

import pytest

from ctk.builds.preflight import check, container
from ctk.common import process
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.jobs.placement import place
from ctk.runs.launch import read_request


class Bench:
    def __init__(self, root, folder, capsys):
        self.root, self.prefix, self._capsys = root, folder / "env", capsys
        venv.create(self.prefix, symlinks=True)
        (self.site,) = self.prefix.glob("lib/python*/site-packages")
        self.image = Image(name="image", digest="sha256:0", path=self.prefix, size=1, recipe={})
        self.requests = []

    def write(self, files):
        _write(self.root, files)

    def install(self, name, files=None, *, version="1.0", metadata=None):
        """Add a package, which gives the image a new digest."""
        files = files or {f"{name}/__init__.py": ""}
        info = {"RECORD": "".join(f"{path},{hash(text)},\n" for path, text in files.items())}
        info = {f"{name}-{version}.dist-info/{n}": t for n, t in (info | (metadata or {})).items()}
        _write(self.site, files | info)
        packages = self.image.packages | {name: version}
        self.change_image(packages=packages)

    def change_image(self, **fields):
        self.image = self.image.model_copy(update={"digest": self.image.digest + "0", **fields})

    def exec(self, image, command, scratch, *, variables, **_):
        """Act as Apptainer, and let the answers show the paths of a real image."""
        self.requests.append(json.loads((scratch / "probe/request.json").read_text()))
        work = scratch / "work"
        env = {"PATH": f"{self.prefix}/bin:/usr/bin:/bin", **variables, "TMPDIR": str(work)}
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        words = [word.replace("/.ctk", f"{scratch}/probe") for word in command]
        words = words[words.index("/bin/sh") :]
        output = subprocess.run(words, env=env, cwd=work, capture_output=True, text=True).stdout
        output = output.replace(str(self.prefix), "/opt/env").replace(str(work), "/workspace")
        return process.Result(0, output, "")

    @property
    def tried(self):
        """The modules of each container that has imported some since the last look."""
        requests, self.requests = self.requests, []
        return [[step[0] for step in each["steps"]] for each in requests if "steps" in each]

    def check(self, *command, has_gpus=False, **options):
        """Return what the check says. A refusal starts with 'error: '."""
        placement = place(*read_request(command or ["train.py"], options))
        if has_gpus:
            resources = placement.resources.model_copy(update={"gpus_per_node": 1})
            placement = dataclasses.replace(placement, resources=resources)
        self._capsys.readouterr()
        try:
            check.check(placement, self.image)
        except CtkError as error:
            return f"error: {error}"
        lines = self._capsys.readouterr().err.splitlines()
        return "\n".join(line for line in lines if not line.startswith(("Trying", "Image inf")))


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


@pytest.fixture
def bench(project, tmp_path, monkeypatch, capsys):
    (project / "ctk.toml").write_text('[image]\nextends = "python"\n')
    bench = Bench(project, tmp_path, capsys)
    monkeypatch.setattr(container, "_apptainer_here", lambda job: bench)
    return bench
