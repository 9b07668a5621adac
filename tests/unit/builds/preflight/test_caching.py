"""Which changes start a container again, and which imports it repeats."""

import ctypes.util
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from ctk.builds.preflight import cache, check, container
from ctk.maintenance.gc import gc

pytestmark = pytest.mark.linux

OPTIONAL = "try:\n    import plugin\nexcept ImportError:\n    pass"


@pytest.fixture
def checked(bench):
    bench.install("framework", {"framework.py": OPTIONAL})
    bench.write({"train.py": "import framework, util", "util.py": "import json"})
    assert bench.check() == "" and bench.tried == [["framework", "json"]]
    return bench


def test_an_edit_starts_no_container(checked):
    checked.write({"util.py": "# moved\nimport json\nx = 1"})
    assert checked.check(env={"RATE": "3"}) == ""
    checked.write({"more.py": "import json", "util.py": "import more"})
    assert checked.check() == "" and checked.requests == []


def test_a_refusal_is_cached_and_has_the_present_line(checked):
    checked.write({"util.py": "import json, yaml"})
    assert "line 1, imports yaml" in checked.check()
    assert checked.tried == [["yaml"], ["framework", "json", "yaml"]]
    checked.write({"util.py": "x = 1\nimport json, yaml"})
    assert "line 2, imports yaml" in checked.check() and checked.requests == []
    checked.install("yaml")
    assert checked.check() == "" and checked.tried == [["yaml"]]


def test_a_module_that_an_earlier_import_supplies_is_not_missed(bench):
    bench.install("simulator", {"simulator.py": "import sys; sys.modules['omni'] = sys"})
    bench.write({"train.py": "import simulator"})
    assert bench.check() == ""
    bench.write({"train.py": "import simulator, omni"})
    assert bench.check() == ""


def test_a_new_module_is_noticed_only_if_an_import_looks_for_it(checked, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(check, "_examine")
        checked.write({"lab/other.py": "import yaml", "util.py": "import json\nx = 2"})
        assert checked.check() == ""
    checked.write({"framework/__init__.py": "import yaml"})
    assert "framework/__init__.py, line 1, imports yaml" in checked.check()


def test_a_new_ignore_rule_is_noticed(checked):
    checked.write({".ctkignore": "util.py"})
    assert "util.py is not sent" in checked.check()


def test_an_added_package_is_imported_alone(checked):
    checked.install("einops")
    assert checked.check() == "" and checked.tried == []
    checked.write({"train.py": "import einops, framework, util"})
    assert checked.check() == "" and checked.tried == [["einops"]]


def test_a_package_that_an_import_looked_for_repeats_it(checked):
    checked.install("einops")
    checked.check()
    checked.install("plugin", {"plugin.py": "raise ValueError('broken')"})
    assert "imports framework, which fails here with ValueError: broken" in checked.check()


@pytest.mark.parametrize(
    "change",
    [
        lambda bench: bench.install("framework", {"framework.py": "changed = 1"}),
        lambda bench: bench.install("a", metadata={"entry_points.txt": "[framework.plugins]"}),
        lambda bench: bench.install("b", {"b.pth": "import os"}),
        lambda bench: bench.change_image(recipe={"run": ["rm -r /usr/lib"]}),
    ],
)
def test_any_other_change_of_the_image_repeats_the_imports(checked, change):
    change(checked)
    assert checked.check() == "" and checked.tried == [["framework", "json"]]


def test_a_new_binary_is_tried_in_the_scripts_order(checked):
    ctypes.CDLL(ctypes.util.find_library("m"))
    mapped = Path("/proc/self/maps").read_text().split()
    library = shutil.copy(next(p for p in mapped if "/libm.so" in p), checked.site / "libnew.so")
    checked.install("native", {"native.py": f"import ctypes; ctypes.CDLL({str(library)!r})"})
    checked.write({"train.py": "import framework, native, util"})
    assert checked.check() == ""
    assert checked.tried == [["native"], ["framework", "native", "json"]]


def test_a_damaged_cache_only_costs_time_and_gc_frees_it(checked):
    for path in cache.folder().glob("*/*"):
        path.write_text("{")
    assert checked.check() == "" and checked.tried == [["framework", "json"]]
    assert "results of checks before the queue" in [item.why for item in gc(everything=True)]
    assert not list(cache.folder().iterdir())


def test_another_call_at_the_top_of_a_file_needs_no_walk(checked, monkeypatch):
    checked.write({"train.py": "import framework, util\nutil.load()"})
    checked.check()
    monkeypatch.delattr(check, "_examine")
    checked.write({"train.py": "import framework, util\nx = util.read()\nframework.fit(x)"})
    assert checked.check() == ""


def fail(*_, **__):
    raise OSError("No space left on device")


@pytest.mark.parametrize("has_survey", [False, True])
def test_a_failure_of_the_probe_is_tried_again_at_the_next_run(bench, monkeypatch, has_survey):
    bench.write({"train.py": "", "other.py": "", "run.sh": "python other.py\npython train.py"})
    if has_survey:
        bench.check("run.sh")
    bench.write({"train.py": "import yaml", "other.py": "import json"})
    with monkeypatch.context() as patch:
        patch.setattr(bench, "exec", fail)
        assert "No space left on device" in bench.check("run.sh")
    assert "imports yaml, which the image does not have" in bench.check("run.sh")


def test_a_lasting_failure_does_not_cost_its_time_at_every_edit(bench, monkeypatch):
    clock = SimpleNamespace(seconds=0)

    def hang(*_, **__):
        clock.seconds += 300
        fail()

    monkeypatch.setattr(container, "time", SimpleNamespace(time=lambda: clock.seconds))
    with monkeypatch.context() as patch:
        patch.setattr(bench, "exec", hang)
        for module in ("json", "csv", "re", "yaml"):
            bench.write({"train.py": f"import {module}"})
            assert bench.check().startswith("Not all imports were checked")
    assert clock.seconds == 600
    clock.seconds += 2 * 3600
    assert bench.check().startswith("error: ")
