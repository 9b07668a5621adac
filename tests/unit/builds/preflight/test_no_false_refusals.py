"""Jobs that may well work, though a plain reading of their imports says that they cannot."""

import pytest

from ctk.builds.preflight import container, trials

pytestmark = pytest.mark.linux

EDITABLE = {"direct_url.json": '{"dir_info": {"editable": true}}'}


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": "try:\n    import oddity\nexcept ImportError:\n    import other"},
        {"train.py": "import typing\nif typing.TYPE_CHECKING:\n    import oddity"},
        {"train.py": "import lib", "lib.py": "if __name__ == '__main__':\n    import oddity"},
        {"train.py": "import sys\nif sys.platform == 'win32':\n    import msvcrt"},
        {"train.py": "import sys\nsys.path.insert(0, 'a/b')\nimport lib", "a/b/lib.py": ""},
        {
            "train.py": "import paths, lib",
            "paths.py": "import sys\ndef add(p): sys.path.append(p)\nadd('a')",
            "a/lib.py": "",
        },
        {"train.py": "from space.deep import lib", "space/deep/lib.py": ""},
        {"train.py": "from lab import X", "lab/__init__.py": "X = 1"},
        {"train.py": "import lab._C.ops", "lab/_C.cpython-312-x86_64-linux-gnu.so": ""},
        {"train.py": "import a", "a.py": "import b", "b.py": "import a"},
        {"train.py": "import lab.far", "lab/__init__.py": "__path__.append('/elsewhere')"},
        {"train.py": "import kit.core", "kit/results.csv": ""},
        {"train.py": "import kit", "kit/old_copy.py": "", ".gitignore": "kit/"},
        {"train.py": "import kit\nkit.Old = 1\nfrom kit import Old"},
        {"train.py": "import kit.plugins", "lab/__init__.py": ""},
        {"train.py": "import kit.noisy"},
        {"train.py": "__package__ = 'lab'\nfrom . import util", "lab/util.py": ""},
        {"train.py": "from signal import smooth", "signal.py": "def smooth(): ..."},
        {
            "train.py": "from lab import data",
            "lab/__init__.py": "def data(): ...",
            "lab/data/old.py": "",
            ".gitignore": "data/",
        },
    ],
)
def test_these_pass_in_silence(bench, files):
    kit = {"kit/__init__.py": "", "kit/core.py": "", "kit/plugins.py": "import lab"}
    bench.install("kit", kit | {"kit/noisy.py": "print('ctk-probe answer 1', end='')"})
    bench.write(files)
    assert bench.check() == ""


@pytest.mark.parametrize(
    "before",
    [
        "import sys; sys.path.append('/data/code')",
        "import sys, os; sys.path.append(os.environ['LIBS'])",
        "from sys import path as p; p += ['/x']",
        "import sys; sys.modules['oddity'] = sys",
        "import site; site.addsitedir('/x')",
        "import os; os.system('pip install oddity')",
        "from subprocess import run\ndef setup(): run(['pip'])\ndef main(): setup()\nmain()",
        "open('oddity.py', 'w').close()",
        "import simulator; app = simulator.Launcher()",
        "import sys\nif len(sys.argv) == 1: sys.exit()",
        "import argparse; argparse.ArgumentParser().parse_args()",
        "import newer_syntax",
    ],
)
def test_after_code_that_may_supply_a_module_or_exit_its_lack_is_a_warning(bench, before):
    bench.install("simulator")
    bench.write({"train.py": f"{before}\nimport oddity", "newer_syntax.py": "type ? = int"})
    said = bench.check("train.py", "--help")
    assert said.startswith("warning: ") and "oddity" in said


@pytest.mark.parametrize("code", ["type ? = int", "x = 1" + " + 1" * 800], ids=["newer", "deep"])
def test_a_script_that_cannot_be_read_is_not_a_success(bench, code):
    bench.write({"train.py": f"{code}\nimport oddity"})
    assert bench.check() == "Not all imports were checked, because ctk could not read train.py."


def test_a_folder_of_data_does_not_stand_for_a_package(bench):
    bench.write({"train.py": "import wandb", "wandb/debug.log": ""})
    assert bench.check().startswith("warning: the job may fail")


def test_an_import_in_a_function_is_a_warning_only_once(bench):
    bench.write({"train.py": "def plot():\n    import lib", "lib.py": "import yaml"})
    assert "the image lacks yaml, which the code imports only in a function" in bench.check()
    bench.write({"lib.py": "import os, yaml"})
    assert bench.check() == ""


@pytest.mark.parametrize(
    "options",
    [
        {"env": {"PYTHONPATH": "/data/code"}},
        {"env": {"PYTHONPATH": "libs.zip"}},
        {"env": {"PYTHONPATH": "deep/libs"}},
        {"env": {"PYTHONUSERBASE": "/scratch/me"}},
        {"bind": ["/var:/workspace/oddity"]},
        {"bind": ["/var:/opt/env/lib/python3.12/site-packages/oddity"]},
    ],
)
def test_options_that_may_supply_a_module(bench, options):
    bench.write({"train.py": "import oddity", "libs.zip": "", "deep/libs/oddity.py": ""})
    assert not bench.check(**options).startswith("error")


@pytest.mark.parametrize(
    "script",
    [
        "pip install oddity\npython train.py",
        "source ~/env/bin/activate\npython train.py",
        "cd other\npython train.py",
        "export PYTHONPATH=$HOME/libs\npython train.py",
        "PYTHONPATH=$PYTHONPATH:deep python train.py",
        "./generate\npython train.py",
        "echo 'x = 1' > oddity.py\npython train.py",
        "python train.py || true",
        "python train.py | tee log",
        "python train.py\necho done",
        "if [ -n $A ]; then python train.py; fi",
        "python() { :; }\npython train.py",
        "python -I -S train.py",
        "python tool train.py",
        "no-such-program; true",
    ],
)
def test_shell_scripts_that_may_work(bench, script):
    bench.write({"train.py": "import oddity", "deep/oddity.py": "", "tool": "", "run.sh": script})
    assert not bench.check("run.sh").startswith("error")


def test_a_sweep_may_fill_in_the_command(bench):
    assert bench.check("python", "-m", "{module}", sweep=["module=json.tool,timeit"]) == ""


def test_an_entrypoint_may_prepare_the_workspace(bench):
    bench.change_image(wrapper=["/install-requirements.sh"])
    bench.write({"train.py": "import oddity"})
    assert bench.check().startswith("warning: the job may fail")


def test_modules_that_an_editable_finder_or_the_build_supplies(bench, monkeypatch, tmp_path):
    (tmp_path / "built/code").mkdir(parents=True)
    (tmp_path / "built/code/_version.py").touch()
    monkeypatch.setattr("ctk.builds.preflight.survey.BUILT", str(tmp_path / "built"))
    finder = {"__editable___lab_finder.py": "import sys\nMAPPING = {'lab': '/workspace/code'}"}
    bench.install("lab", finder, metadata=EDITABLE)
    bench.write({"train.py": "import lab._version", "code/__init__.py": "import json"})
    bench.write({"code/_version.py": "", ".gitignore": "_version.py"})
    assert bench.check() == "" and bench.tried == [["json"]]


@pytest.mark.parametrize(
    "error",
    [
        "ImportError('libcuda.so.1: cannot open shared object file')",
        "ImportError('libGL.so.1: cannot open shared object file')",
        "RuntimeError('Found no NVIDIA driver on your system')",
        "KeyError('DISPLAY')",
        "KeyError('SLURM_JOB_ID')",
        "OSError('Temporary failure in name resolution')",
    ],
)
def test_an_import_that_needs_what_a_job_has(bench, error):
    bench.install("native", {"native.py": f"raise {error}"})
    bench.write({"train.py": "import native"})
    assert bench.check(has_gpus=True) == ""


def test_a_library_that_takes_another_way_with_a_gpu(bench):
    code = "HAS_GPU = False\nif HAS_GPU:\n    from os import path as Fused\n"
    bench.install("kit", {"kit.py": code, "cpu.py": "if True:\n    import cpu_kernels"})
    bench.write({"train.py": "from kit import Fused\nimport cpu"})
    said = bench.check(has_gpus=True)
    assert said.startswith("warning: ") and "cpu_kernels" in said and "Fused" not in said


@pytest.mark.parametrize(
    ("code", "reason"),
    [("import os; os.abort()", "ended Python"), ("import time; time.sleep(99)", "took too long")],
)
def test_an_import_that_crashes_or_hangs_is_not_a_success(bench, monkeypatch, code, reason):
    monkeypatch.setattr(trials, "_SECONDS_EACH", 1)
    bench.install("native", {"native.py": code})
    bench.write({"train.py": "import native"})
    for _ in range(2):
        assert bench.check() == f"Not all imports were checked, because importing native {reason}."
    assert bench.tried == [["native"]]
    bench.write({"train.py": "import native, yaml"})
    assert "imports yaml, which the image does not have" in bench.check()


def test_without_a_container_only_the_snapshot_is_checked(bench, monkeypatch):
    monkeypatch.setattr(container, "_apptainer_here", lambda job: None)
    bench.install("six")
    bench.write({"train.py": "import yaml, oddity, lab._version", "lab/__init__.py": ""})
    said = bench.check()
    assert "the image has no package pyyaml" in said and "oddity" not in said
    assert said.endswith("checked, because this machine cannot run the image.")

    bench.write({"train.py": "import lab.data", "lab/data/a.py": "", ".gitignore": "data/"})
    assert bench.check().startswith("error: ")


@pytest.mark.parametrize("program", ["nvidia-cuda-mps-control", "/usr/bin/nvidia-debugdump"])
def test_a_job_with_gpus_has_the_drivers_programs(bench, program):
    assert bench.check(program, has_gpus=True) == ""


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("from utils.general import f", {"utils/__init__.py": "", "a/utils/general.py": ""}),
        ("import utils", {"utils.py": "import yaml", "a/utils.py": ""}),
        ("from train.model import f", {"a/train/__init__.py": "", "a/train/model.py": ""}),
        ("import kit", {"a/kit.py": ""}),
        ("import utils, oddity", {"utils.py": "", "a/utils.py": "import site; site.main()"}),
    ],
)
def test_a_new_folder_on_the_path_may_hide_a_module(bench, code, files):
    bench.install("kit", {"kit.py": "import yaml"})
    bench.write({"train.py": f"import sys\nsys.path.insert(0, 'a')\n{code}", **files})
    assert not bench.check().startswith("error")


def test_a_new_folder_on_the_path_may_be_a_bound_one(bench):
    bench.write({"train.py": "import sys\nsys.path.append('vendor')\nimport oddity"})
    assert bench.check(bind=["/var:/workspace/vendor"]).startswith("warning: ")


COMMON = """
import sys, kit
def add_paths(): sys.path.append('a')
def init():
    add_paths()
    return 1
def patch():
    kit.Old = 1
"""


@pytest.mark.parametrize(
    "code",
    [
        "import os\nos.sys.path.append('a')\nimport lib",
        "from os import sys\nsys.path.append('a')\nimport lib",
        "from common import sys as s\ns.path.append('a')\nimport lib",
        "from sys import *\npath.append('a')\nimport lib",
        "from common import *\nadd_paths()\nimport lib",
        "import common\nROOT = common.init()\nimport lib",
        "def go(): return later()\ndef later(): ...\ngo()\n"
        "from common import init as later\ngo()\nimport lib",
        "import sys\ndef add(): sys.path.append('a')\nfor step in [add]: step()\nimport lib",
        "import sys\ndef now(f): f()\n@now\ndef add(): sys.path.append('a')\nimport lib",
        "import sys, kit\nsys.modules['kit'].Old = 1\nimport old",
        "import kit\nvars(kit).update(Old=1)\nimport old",
        "from unittest import mock\nmock.patch('kit.Old', 1, create=True).start()\nimport old",
        "import common\ncommon.patch()\nimport old",
        "from common import *\nkit.Old = 1\nimport old",
        "import kit\nkit.__dict__['Old'] = 1\nimport old",
    ],
)
def test_indirect_ways_to_change_an_import(bench, code):
    bench.install("kit", {"kit.py": "", "old.py": "import kit\nx = kit.Old"})
    bench.write({"train.py": code, "common.py": COMMON, "a/lib.py": ""})
    assert bench.check() == ""


@pytest.mark.parametrize(
    "function", ["import paths", "import simulator; return simulator.Launcher()"]
)
def test_a_function_may_supply_a_module_through_other_code(bench, function):
    bench.install("simulator")
    bench.write({"train.py": f"def start():\n    {function}\napp = start()\nimport oddity"})
    bench.write({"paths.py": "import sys; sys.path.append('/data/code')"})
    assert bench.check().startswith("warning: ")
