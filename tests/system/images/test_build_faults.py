"""Builds that fail, are interrupted, or race. The same command must finish the work afterwards."""

import json
import os
import signal
from pathlib import Path

import pytest
from support import faults, wait_until
from support.marks import only_in_full
from support.wheels import sdist, wheel


@pytest.fixture(autouse=True)
def own_store(builder):
    builder.use_own_store()


def litter(builder):
    return [*builder.cache.glob("building/*"), *builder.cache.glob("images/.*.part")]


def processes_of(laptop):
    mark, found = f"CTK_HOME={laptop.env['CTK_HOME']}".encode(), []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if mark in (process / "environ").read_bytes():
                found.append(process.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"run": ["echo last words; false"]}, ["step `echo last words; false`", "  last words"]),
        *only_in_full(
            ({"test": ["echo last words; exit 3"]}, ["test `echo", "exit code 3", "  last words"]),
            ({"pip": ["ctk-absent"]}, ["resolving the Python packages", "ctk-absent"]),
            ({"apt": ["ctk-absent"]}, ["installing ctk-absent", "Unable to locate"]),
        ),
    ],
)
def test_a_failure_names_its_step_and_keeps_the_previous_image(builder, laptop, keys, words):
    good = builder.build(env={"A": "1"})
    lock = builder.lock
    laptop.env["PIP_NO_INDEX"] = "1"

    message = builder.refused(**keys)

    assert all(word in message for word in words), message
    assert laptop.json("images") == [good]
    assert builder.inside(good, "echo $A") == "1"
    assert builder.lock == lock
    assert not litter(builder)


@pytest.mark.parametrize("stop", [signal.SIGINT, *only_in_full(signal.SIGKILL)])
@pytest.mark.parametrize("key", ["run", *only_in_full("test")])
def test_an_interrupted_build_leaves_nothing_and_can_be_repeated(builder, laptop, stop, key):
    builder.recipe(**{key: ["touch /tmp/started; until test -e /tmp/go; do sleep 0.1; done"]})

    def start():
        old = set(builder.cache.glob("building/*/*/tmp/started"))
        build = laptop.start("build")
        wait_until(lambda: set(builder.cache.glob("building/*/*/tmp/started")) - old)
        return build

    build = start()
    build.send_signal(stop)
    assert "Traceback" not in build.communicate(timeout=60)[1]
    wait_until(lambda: not processes_of(laptop))
    assert laptop.json("images") == []
    assert stop == signal.SIGKILL or not litter(builder)

    build = start()
    next(builder.cache.glob("building/*/*/tmp/started")).with_name("go").touch()
    assert build.wait(60) == 0
    assert not litter(builder)


@pytest.mark.full
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_ends_a_long_compilation(builder, laptop, stop):
    setup = "import os\nos.system('touch /tmp/compiling; sleep 600')"
    builder.offer(sdist("ctk-slow", "1", {"setup.py": setup}))
    builder.recipe(pip=["ctk-slow"], python="3.11")
    old = set(builder.cache.glob("building/*/*/tmp/compiling"))
    build = laptop.start("build")
    wait_until(lambda: set(builder.cache.glob("building/*/*/tmp/compiling")) - old, timeout=300)

    build.send_signal(stop)

    build.communicate(timeout=30)
    wait_until(lambda: not processes_of(laptop))


def test_a_disk_that_is_too_small_or_fills_up_is_named(builder, laptop):
    builder.recipe(run=["head -c 1500M /dev/zero > /opt/big; rm /opt/big"])
    with faults.small_disk(laptop, laptop.folder / "small", megabytes=200) as disk:
        laptop.run(["cp", "-a", builder.cache, disk.path])
        laptop.env["CTK_HOME"] = str(disk.path)
        assert "this build needs about" in builder.refused()
        disk.resize(megabytes=1300)
        assert "is full" in builder.refused()
        assert not list(laptop.path(disk.path).glob("cache/building/*"))


@pytest.mark.parametrize("damage", ["altered", *only_in_full("truncated", "deleted", "touched")])
def test_a_damaged_image_is_noticed_and_built_again(builder, laptop, damage):
    image = builder.build(env={"A": "1"})
    path = Path(image["path"])
    intact = path.read_bytes()
    if damage == "deleted":
        path.unlink()
    else:
        changed = {"truncated": intact[:-9000], "altered": intact[:-1] + b"?", "touched": intact}
        path.write_bytes(changed[damage])

    result = laptop.ctk("build")

    assert path.read_bytes() == intact
    assert ("Writing the image" in result.stderr) == (damage != "touched")


def test_a_damaged_layer_is_made_again(builder):
    builder.offer(wheel("ctk-a", "1"))
    builder.build(pip=["ctk-a"])
    (layer,) = builder.cache.glob("layers/ctk-a-*/*.squashfs")
    os.truncate(layer, 100)
    image = builder.build(pip=["ctk-a"], env={"A": "1"})
    assert builder.inside(image, "python -c 'import ctk_a; ctk_a.main()'") == "1"


def test_eight_builds_at_once_are_one_build(builder, laptop):
    builder.recipe(run=["date +%N > /opt/moment"])
    builds = [laptop.start("build", "--json") for _ in range(8)]
    outputs = [build.communicate(timeout=300) for build in builds]
    assert len({json.loads(out)["digest"] for out, _ in outputs}) == 1
    assert sum("Writing the image" in err for _, err in outputs) == 1


def test_gc_takes_what_is_superseded_but_not_what_another_ctk_holds(builder, laptop):
    builder.offer(wheel("ctk-a", "1"))
    old = Path(builder.build(pip=["ctk-a"])["path"])
    hold = "import ctk, time; ctk.build(); print(flush=True); time.sleep(600)"
    holder = laptop.spawn(["python", "-c", hold])
    holder.stdout.readline()
    new = builder.build(env={"A": "1"})

    laptop.ctk("gc", "--yes")
    assert old.exists()
    holder.kill()
    holder.communicate()
    laptop.ctk("gc", "--yes")

    assert not old.exists()
    kinds = sorted(path.name.partition("-")[0] for path in builder.cache.glob("layers/*"))
    assert kinds == ["apt", "base"]  # apt's layer holds the CA certificates
    assert builder.inside(new, "echo $A") == "1"


def test_no_apptainer_is_fetched_when_that_is_turned_off(builder, laptop):
    path = laptop.env["PATH"].partition(":")[2]
    env = {"PATH": path, "CTK_AUTO_INSTALL": "0"}
    result = laptop.ctk("build", "python", env=env, check=False)
    assert result.returncode == 1
    assert "CTK_AUTO_INSTALL=0" in result.stderr
