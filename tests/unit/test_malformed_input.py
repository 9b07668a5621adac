"""Every parser, given malformed text, gives a result or a CtkError.

Hypothesis damages a valid sample of each. For a deeper search, raise `max_examples` in conftest.py.
"""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ctk
from ctk.clusters import profile, slurm
from ctk.common import messages, selection, units
from ctk.common.project import Project
from ctk.common.target import Target
from ctk.images import sources
from ctk.images.imported import importer
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.recipes.plan import BuildPlan
from ctk.images.registry.reference import Reference
from ctk.images.request import Request
from ctk.images.requirements import markers
from ctk.jobs import combining, environment, sweeps

PYPROJECT = """\
[project]
name = "app"
requires-python = ">=3.11"
dynamic = ["version"]
dependencies = ["numpy>=2; python_version > '3'"]
optional-dependencies = { test = ["pytest"] }
[tool.uv]
sources = { lib = { path = "data" } }
"""
UV_LOCK = """\
requires-python = ">=3.11"
[[package]]
name = "torch"
source = { registry = "https://lab.test/simple" }
[[package]]
name = "app"
source = { editable = "data" }
"""
REQUIREMENTS = """\
-f ./data
--index-url=https://lab.test/simple
numpy[a]>=2 ; python_version > "3" \\
    --hash=sha256:aa # why
lib @ file:///absent/lib
-e ./data[test]
git+https://git.test/a.git#egg=a
-c ./empty.txt
"""
CONDA = """\
channels: [defaults]
dependencies:
  - python=3.10.4=h1
  - "zlib>=1"
  - pip:
    - six
"""
SCRIPT = """\
# /// script
# requires-python = ">=3.11"
# dependencies = ["six"]
# ///
import torch.nn
from . import data
"""
IMPORTS = """\
import torch.nn
from . import data
try:
    import apex
except ImportError:
    pass
if TYPE_CHECKING: x = "A"
"""
RUN_TABLE = """\
format = 1
[run]
gpus = "a100:2"
time = "3h"
mem = "4G"
name = "x"
env = { A = "b" }
secret = ["TOKEN"]
bind = ["/a:/b:ro"]
data = { d = "local:data", e = "/e" }
sweep = { lr = ["1", "2"] }
env_file = "empty.txt"
keep = "*.pt"
sbatch = ["--hold"]
signal = "USR1"
requeue = 2
[clusters.far]
nodes = 2
[datasets]
set = { far = "/set" }
"""
RECIPE = """\
[image]
extends = ["python"]
base = "debian:bookworm"
python = "3.12"
cuda = "12.6"
apt = "git"
pip = ["six"]
requirements = "empty.txt"
env = { A = "b" }
files = { "/opt/a" = "text" }
test_timeout = "5m"
"""
PROFILE = """\
format = 1
site = "narval"
host = "far"
root = "~/ctk"
account = "def-a"
time = "1h"
sbatch = ["--hold"]
gpus = [{ type = "a100", per_node = 4, mem = "4G", counts = [1, 4] }]
partitions = { main = { max_time = "2d" } }
"""
DOCKERFILE = """\
FROM scratch
COPY --link train.py \\
    data/* /opt/
ADD ["loop", "/opt"]
RUN --mount=type=bind,source=data,target=/a true
"""
DEFINITION = """\
Bootstrap: localimage
From: {{ BASE }}
%arguments
    BASE=empty.txt
%files
    data/* /opt
    "loop" /opt/b
%post
    true
"""
POETRY = """\
[tool.poetry]
name = "app"
source = [{ name = "a", url = "https://a.test" }]
extras = { x = ["b"] }
[tool.poetry.dependencies]
python = "^3.10"
six = "~1.15 || ^2"
b = { version = "1.*", optional = true, python = "<3.12" }
c = { git = "https://a.test/c", rev = "1" }
data = { path = "data" }
[tool.poetry.group.dev.dependencies]
d = "*"
[dependency-groups]
e = ["f", { include-group = "e" }]
"""
# Poetry and PDM each pass over the other's keys.
TOOL_LOCK = """\
[[package]]
name = "six"
version = "1.15.0"
markers = "extra == 'x'"
[[package]]
name = "c"
version = "1"
git = "https://a.test/c"
source = { type = "git", url = "https://a.test/c", resolved_reference = "2" }
"""
PIPFILE = """\
source = [{ url = "https://a.test" }]
requires = { python_version = "3.11" }
[packages]
six = { version = "<2", extras = ["a"], os_name = "== 'posix'" }
"""
PIPFILE_LOCK = '{"_meta": {"sources": []}, "default": {"six": {"version": "==1.15.0"}}}'
PIXI = """\
workspace = { channels = ["conda-forge"] }
environments = { a = { features = ["b"] } }
[dependencies]
python = "3.11.*"
six = { version = ">=1", build = "py*", channel = "pytorch" }
[pypi-dependencies]
data = { path = "data" }
"""
PIXI_LOCK = """\
version: 6
environments:
  default:
    packages:
      linux-64:
      - conda: https://a.test/conda-forge/noarch/six-1.15.0-py_0.conda
      - conda: https://a.test/conda-forge/linux-64/python-3.11.1-h_0.conda
      - pypi: data
packages:
- {pypi: data, name: data}
"""
CONDA_LIST = "ca-certificates=2022.07.19=h06a4308_0\npytorch=2.0.1=py3.9_0\nsix=1.15.0=pypi_0\n"
SETUP_CFG = "[options]\npython_requires = >=3.9\ninstall_requires =\n    six<2\n"
IGNORE = "# note\n/data/**/*.p[xy]\n!data/keep\\ \nlogs/\n"


def request(source=None, **more):
    return Request(source, Project.find(), Target(arch="x86_64"), **more)


def plan(_):
    Path("Dockerfile").unlink(missing_ok=True)  # it would be preferred to the script's imports
    source = sources.classify(request(script=Path("train.py")))
    if source.recipe:
        made = BuildPlan.make(source.recipe, source.request)
        made.key()
        markers.applying(made.requirements.pip, "3.12", "x86_64")


def plan_beside(name, text):
    return lambda _: plan(write(name, text))


def plan_and_job(path):
    ctk.dry_run("train.py", cluster="local")
    plan(path)


def job(**options):
    return lambda _: ctk.dry_run("train.py", **{"cluster": "local", **options}).encode()


def sweep(path):
    for row in sweeps.read_sweep_file(path):
        " ".join(sweeps.apply(["a", "{lr}"], row)).encode()


def code_files(_):
    list(selection.code_files(Path.cwd()))


def dockerfile(_):
    importer.inputs_key("dockerfile", request(str(Path("Dockerfile").absolute())))


def definition(path):
    read = DefinitionFile.read(request(str(path)))
    copied = [stage.base_file or "" for stage in read.stages]
    for stage in read.stages:
        stage.relocated("..")
        copied += dict(stage.copies)
    if not any(name.startswith("/") or ".." in name for name in copied):
        read.key()  # it reads all that is copied, which must stay within the test's folder


# Each kind of file: its name, a valid sample, and what reads it.
FILES = {
    "env": ("a.env", "export A='b c'\nB=\"d\\n\" # why\nC=e\n", environment.read_env_file),
    "csv": ("a.csv", 'sep=;\nlr;seed\n1e-4;"a; b"\n2;3\n', sweep),
    "jsonl": ("a.jsonl", '{"lr": 1e-4, "a": "b"}\n{"lr": null, "c": true}\n', sweep),
    "gitignore": (".gitignore", IGNORE, code_files),
    "ctkignore": (".ctkignore", IGNORE, code_files),
    "dockerignore": (".dockerignore", IGNORE, dockerfile),
    "requirements": ("requirements.txt", REQUIREMENTS, plan),
    "pyproject": ("pyproject.toml", PYPROJECT, plan),
    "uv.lock": ("uv.lock", UV_LOCK, plan),
    "conda": ("environment.yml", CONDA, plan),
    "conda list": ("requirements.txt", CONDA_LIST, plan),
    "poetry": ("pyproject.toml", POETRY, plan),
    "poetry.lock": ("poetry.lock", TOOL_LOCK, plan_beside("pyproject.toml", POETRY)),
    "pdm.lock": ("pdm.lock", TOOL_LOCK, plan_beside("pyproject.toml", POETRY)),
    "Pipfile": ("Pipfile", PIPFILE, plan),
    "Pipfile.lock": ("Pipfile.lock", PIPFILE_LOCK, plan),
    "pixi": ("pixi.toml", PIXI, plan),
    "pixi.lock": ("pixi.lock", PIXI_LOCK, plan_beside("pixi.toml", PIXI)),
    "setup.cfg": ("setup.cfg", SETUP_CFG, plan),
    "metadata": ("train.py", SCRIPT, plan),
    "script": ("train.py", IMPORTS, plan_and_job),
    "run": ("ctk.toml", RUN_TABLE, job()),
    "recipe": ("ctk.toml", RECIPE, plan),
    "profile": ("../ctk/config/clusters/far.toml", PROFILE, job(cluster="far", gpus=1)),
    "Dockerfile": ("Dockerfile", DOCKERFILE, dockerfile),
    "definition": ("a.def", DEFINITION, definition),
}
# Each kind of value: a valid sample, and what reads it.
VALUES = {
    "duration": ("1d 12.5h", units.parse_seconds),
    "slurm time": ("1-12:00:00", units.parse_seconds),
    "memory": ("1.5GiB", units.parse_megabytes),
    "array": ("0-9:2,15", slurm.parse_array),
    "bind": ("data/a:/b:ro", lambda text: combining.parse_flags({"bind": text})),
    "dataset": ("a=local:~/b", lambda text: combining.parse_flags({"data": text})),
    "command": ("data/../train.py", lambda text: ctk.dry_run(text, cluster="local")),
    "source": ("./data/../a.def", lambda text: sources.classify(request(text))),
    "reference": (f"oras://a.test:5/b/c-d:e@sha256:{'0' * 64}", Reference.parse),
    "squeue": ("7_[1-3%2]|PENDING|None|17|/a", lambda text: slurm.parse_jobs([text])),
    "sinfo": ("a*|1-00:00:00|2|16+|64|gpu:a:4(S:0)", lambda text: slurm.parse_node_groups([text])),
}

ODD_PIECES = [
    *"\0\n\r\t \\\"'`#=:;,.|!*?-~@$%&<>/[]{}()é²٣\u2028\ufeff\udce9",
    *("", "..", "**", "~nobody-has-this-name/", "loop/", "[z-a]", "://[", "%00", "{{ A }}"),
    *("\\u0000", "\\ud83d", "\\U99999999", "0", "-1", "3.11", "1e999", "nan", "true", "1979-05-27"),
    *("[]", "{}", "[1]", '""', "{ a = 1 }", "[[]]", "a" * 300, "9" * 5000, "[" * 1200, "(" * 1200),
    *("1+" * 5000, "a/" * 2500, "*/" * 1200, " " * 5000),
]


@st.composite
def damaged(draw, sample):
    """The sample with a few stretches replaced, or with another value after an `=`."""
    text = sample
    for _ in range(draw(st.integers(1, 3))):
        piece = draw(st.sampled_from(ODD_PIECES) | st.text(max_size=3))
        values = [place + 2 for place in range(len(text)) if text.startswith("= ", place)]
        if values and draw(st.booleans()):
            start = draw(st.sampled_from(values))
            end = text.find("\n", start)
            piece = draw(st.sampled_from([piece, f'"{piece}"', f'["{piece}"]']))
        else:
            start = draw(st.integers(0, len(text)))
            end = start + draw(st.sampled_from([0, 0, 1, 3, 10]))
        text = text[:start] + piece + text[end:]
    return text


@pytest.fixture(autouse=True)
def surroundings(project):
    """What the samples name."""
    (project / "data").mkdir()
    (project / "data/setup.py").touch()
    (project / "empty.txt").touch()
    (project / "a.def").touch()
    (project / "Dockerfile").write_text("COPY . /")
    (project / "loop").symlink_to("loop")
    profile.save("far", {"host": "far"})
    yield
    messages.say_once.cache_clear()  # other tests listen for what was said here


def write(name, text):
    path = Path(name).absolute()
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path


# Every example overwrites the same file. There are many parsers, so each gets half of the examples.
SHARING_A_FOLDER = settings(
    max_examples=settings.default.max_examples // 2, suppress_health_check=list(HealthCheck)
)


@pytest.mark.parametrize("kind", FILES)
def test_a_sample_file_is_valid(kind):
    name, sample, read = FILES[kind]
    read(write(name, sample))


@pytest.mark.parametrize("kind", VALUES)
def test_a_sample_value_is_valid(kind):
    sample, read = VALUES[kind]
    assert read(sample)


@pytest.mark.parametrize("kind", FILES)
@SHARING_A_FOLDER
@given(data=st.data())
def test_a_damaged_file_raises_only_ctks_errors(kind, data):
    name, sample, read = FILES[kind]
    with suppress(ctk.CtkError):
        read(write(name, data.draw(damaged(sample))))


@pytest.mark.parametrize("kind", VALUES)
@SHARING_A_FOLDER
@given(data=st.data())
def test_a_damaged_value_raises_only_ctks_errors(kind, data):
    sample, read = VALUES[kind]
    with suppress(ctk.CtkError):
        read(data.draw(damaged(sample)))
