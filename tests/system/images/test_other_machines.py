"""Laptops and clusters that are set up otherwise than the test bed's."""

import platform
import re
from contextlib import contextmanager

import pytest
from support import CHECKOUT, faults, tiny
from support.jobs import add_cluster, finish
from support.layout import SOFTWARE
from support.marks import only_in_full
from support.wheels import sdist, wheel

HANGING = SOFTWARE / "apptainer/hanging/bin"
# Older kernels never ask a FUSE mount for a birth time.
KERNEL_ASKS = tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (6, 6)
BIRTH_TIME = "stat --format=%W /etc/os-release"


def test_any_number_of_processors_gives_the_same_bytes(laptop):
    pack = """
import hashlib, os, pathlib, sys
from ctk.images.sif import squashtools
for count in (1, 2, 18, 48, 256):
    os.sched_getaffinity = lambda _: range(count)
    squashtools.make(pathlib.Path("/usr/share/perl5"), output := pathlib.Path("out"), "zstd")
    print(hashlib.sha256(output.read_bytes()).hexdigest())
"""
    digests = tiny.use_apptainer(laptop).run(["python", "-c", pack]).stdout.split()
    assert len(digests) == 5 and len(set(digests)) == 1


def test_the_default_python_gives_way_to_packages_that_lack_wheels_for_it(builder, laptop):
    old = wheel("ctk-old", "1", tag=f"cp311-cp311-linux_{platform.machine()}")
    builder.offer(old, sdist("ctk-old", "1", {"setup.py": "raise SystemExit('too new')"}))
    assert builder.build(pip=["ctk-old"])["python"] == "3.11"
    assert builder.build(extends="python")["python"] == "3.11"
    (laptop.project / "ctk.lock").unlink()
    assert builder.build()["python"] == "3.12"


def test_a_test_that_hangs_is_ended_and_the_limit_is_named(builder):
    message = builder.refused(test=["echo waiting for a licence; sleep 600"], test_timeout="2s")
    assert "did not finish within 2 seconds" in message
    assert 'test_timeout = "6s"' in message


def test_an_apptainer_whose_mounts_hang_is_found_and_worked_around_here(builder, laptop):
    builder.use_own_store()
    laptop.env["PATH"] = f"{HANGING}:{laptop.env['PATH']}"
    builder.recipe(test=[BIRTH_TIME], test_timeout="1m")
    assert ("libfuse 3.18" in laptop.ctk("build").stderr) == KERNEL_ASKS
    laptop.ctk("run", "--", *BIRTH_TIME.split(), timeout=120)


@pytest.mark.parametrize("can_build", [True, *only_in_full(False)])
def test_an_apptainer_whose_mounts_hang_is_found_and_worked_around_there(
    laptop, cluster, can_build
):
    if not can_build:
        laptop.env |= {"CTK_HOME": str(laptop.folder / "ctk"), "CTK_AUTO_INSTALL": "0"}
    add_cluster(laptop, "--root", cluster.scratch, "--setup", "module load hanging")
    tiny.write_definition(laptop)
    run = finish(laptop, "--image=image.def", "--time=3m", "--", "stat", "--format=%W", "/bin/sh")
    assert ("libfuse 3.18" in run["log"]) == KERNEL_ASKS
    assert not list(cluster.login.path(cluster.scratch).glob("probe.*"))


@pytest.mark.full
def test_java_builds_and_runs_with_an_apptainer_whose_mounts_hang(laptop, cluster):
    add_cluster(laptop, "--root", cluster.scratch, "--setup", "module load hanging")
    laptop.env["PATH"] = f"{HANGING}:{laptop.env['PATH']}"
    laptop.write("ctk.toml", '[image]\nextends = "java"\ntest = ["mvn --version"]\n')
    laptop.write("A.java", "class A { public static void main(String[] a) { System.exit(0); } }")
    finish(laptop, "--time", "5m", "A.java")


@contextmanager
def as_on_ubuntu_24_04(laptop):
    """The kernel refuses a user namespace inside a chroot. A file stands in for AppArmor's rule."""
    script = """
        mount --rbind / /mnt && mount -t tmpfs rules /mnt/proc/sys/kernel &&
        cp /proc/sys/kernel/cap_last_cap /mnt/proc/sys/kernel &&
        echo 1 >/mnt/proc/sys/kernel/apparmor_restrict_unprivileged_userns && exec chroot /mnt "$@"
    """
    laptop._before_dropping_root = lambda: ["unshare", "--mount", "sh", "-c", script, "sh"]
    yield
    del laptop._before_dropping_root


def test_without_user_namespaces_the_remedy_lasts_and_the_cluster_builds(laptop, cluster):
    tiny.write_definition(tiny.use_apptainer(laptop), "%post\necho built >/opt/word")
    laptop.ctk("build", "image.def")  # what was found then must not be trusted now
    tiny.write_definition(laptop, "%post\necho built there >/opt/word")
    with as_on_ubuntu_24_04(laptop):
        refusal = laptop.ctk("build", "image.def", check=False).stderr
        quickstart = laptop.run([CHECKOUT / "ci/quickstart"], check=False).stderr
        add_cluster(laptop, "--root", cluster.scratch)
        first, second = (
            finish(laptop, "--image=image.def", "--", "cat", "/opt/word") for _ in "12"
        )
    assert all("userns=0 | sudo tee /etc/sysctl.d/" in text for text in (refusal, quickstart))
    assert "so tc builds the image" in first["log"] and "built there" in first["log"]
    assert "Building" not in second["log"] and "cannot start" not in second["log"]


def test_an_apptainer_that_runs_images_but_no_build_step_is_explained(builder, laptop):
    """A wrapper stands in for the AppArmor profile of Apptainer's .deb, which has this gap."""
    builder.use_own_store()
    refuse = '[[ $* != *--ignore-subuid* ]] || { echo "cannot write uid_map"; exit 255; }'
    wrapper = f'#!/bin/bash\n{refuse}\nexec {tiny.APPTAINER} "$@"\n'
    program = laptop.write(laptop.folder / "deb/bin/apptainer", wrapper, mode=0o755)
    laptop.env["PATH"] = f"{program.parent}:{laptop.env['PATH']}"
    message = builder.refused(run=["true"])
    assert "cannot start a container" in message and "uid_map" in message


@pytest.mark.exclusive
def test_a_gpu_run_under_a_stand_in_for_wsl_finds_the_whole_driver(local_user):
    local_user.write("job.py", "import ctypes\nctypes.CDLL('libdxcore.so')\nprint('loaded')")
    with faults.stand_in_wsl(local_user):
        run = finish(local_user, "--gpus", "1", "job.py")
        with faults.hidden("/dev/dxg", local_user):
            refused = finish(local_user, "--gpus", "1", "job.py", state="failed")
    assert "loaded" in run["log"] and run["history"][0]["driver"] == "580.65.06"
    assert "no /dev/dxg" in refused["log"]


@pytest.mark.full
def test_the_images_opengl_wins_over_the_one_that_nv_brings(builder, laptop):
    image = builder.build(extends="python", apt=["libopengl0"])
    newer = laptop.write("unloadable", "needs a newer glibc")
    names = ("libOpenGL.so.0", "libGLdispatch.so.0", "libGL.so.1")
    nv = {"APPTAINER_BIND": ",".join(f"{newer}:/.singularity.d/libs/{name}" for name in names)}
    load = "python -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])'"
    builder.inside(image, f"{load} libOpenGL.so.0", env=nv)
    # Where the image has none, the host's is still found.
    assert "libs/libGL.so.1" in builder.inside(image, f"! {load} libGL.so.1 2>&1", env=nv)


def test_a_docker_that_cannot_read_ctks_folders_builds(laptop, docker):
    """A wrapper that hides them stands in for Ubuntu's snap."""
    tiny.write_dockerfile(tiny.use_apptainer(laptop), "COPY . /opt/")
    laptop.write(".dockerignore", "secret\r\n")
    laptop.write("secret", "")
    hide = f'mount -t tmpfs hidden $CTK_HOME && exec {SOFTWARE}/docker/bin/docker "$@"'
    wrapper = f"#!/bin/sh\nexec unshare --map-root-user --mount sh -c '{hide}' sh \"$@\"\n"
    program = laptop.write(laptop.folder / "snap/docker", wrapper, mode=0o755)
    laptop.env |= {"PATH": f"{program.parent}:{laptop.env['PATH']}", "CTK_ENGINE": "docker"}
    laptop.run(["mkdir", "-p", laptop.env["CTK_HOME"]])
    listing = tiny.inside(laptop, laptop.json("build", "Dockerfile"), "ls", "/opt")
    assert listing.split() == ["Dockerfile", "base.tar"]
