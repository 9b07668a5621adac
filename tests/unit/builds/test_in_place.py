"""--image cluster:PATH, with ctk's real scripts. Slurm and Apptainer are stand-ins."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import ctk
from ctk.builds import in_place
from ctk.clusters.cluster import Cluster
from ctk.common.errors import CtkError, UsageError
from ctk.images.sif import header


def write_sif(path, arch="riscv64"):
    """A header before a filesystem that has only the number of its compression."""
    filesystem = b"hsqs".ljust(20, b"\0") + b"\1\0"
    path.write_bytes(header.make(arch=arch, filesystem_bytes=22, definition=b"") + filesystem)
    return path


@pytest.fixture
def lab_image(sim):
    """The file of an image that `sim`'s jobs use in place."""
    path = sim.folder / "lab's $(id), 1.sif"
    path.write_bytes(b"an image")
    sim.image = sim.image.model_copy(update={"path": path, "in_place": True})
    return path


def replace_unnoticeably(path):
    """Other bytes, with the same size and the same time."""
    status = path.stat()
    path.write_bytes(b"AN IMAGE")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("~/none.sif", r"the image /.*/sim/none.sif does not exist on sim"),
        ("~/broken link.sif", "does not exist on sim"),
        ("$NO_SUCH_FOLDER/a.sif", r"\$NO_SUCH_FOLDER, used in .*, is not set"),
        ("${HOME}/root", "root on sim is not a file"),
        ("$HOME/image.sif", "image.sif on sim is not a SIF image"),
        ("~/empty.sif", "is not a SIF image"),
        ("~/short.sif", "short.sif on sim is cut short or damaged"),
        ("~/other.sif", "is for riscv64 CPUs, and sim has"),
    ],
)
def test_what_cannot_run_is_refused_before_it_is_hashed(sim, path, message):
    (sim.folder / "broken link.sif").symlink_to("none.sif")
    (sim.folder / "empty.sif").touch()
    os.truncate(write_sif(sim.folder / "short.sif"), header.FILESYSTEM_OFFSET)
    write_sif(sim.folder / "other.sif")

    with pytest.raises(CtkError, match=message):
        in_place.find(path, Cluster("sim"))

    assert not (sim.root / "hashed").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("cluster:", "does not say where"),
        ("cluster:lab.sif", "does not say where"),
        ("cluster:/a\nb.sif", "does not say where"),
        ("cluster:~alice/lab.sif", "home folder of ~alice"),
    ],
)
def test_a_path_has_to_say_where_it_starts(project, source, message):
    with pytest.raises(UsageError, match=message):
        ctk.dry_run("true", image=source)


@pytest.mark.parametrize("table", ["[run]\nimage", "[image]\nsource"])
def test_a_dry_run_shows_the_path_from_ctk_toml(project, table):
    (project / "ctk.toml").write_text(f'{table} = "cluster:$PROJECT/lab image.sif"')

    assert "\nimage=\"${PROJECT:?}\"'/lab image.sif'\n" in ctk.dry_run("true")


def test_what_cannot_be_done_with_such_an_image_says_so(project):
    with pytest.raises(UsageError, match="is used as it is"):
        ctk.build("cluster:/lab.sif", name="mine")
    with pytest.raises(UsageError, match="ctk build cluster:PATH -o"):
        ctk.push("cluster:/lab.sif", "oras://registry.test/lab:1")
    with pytest.raises(UsageError, match=r"write cluster:/no/such/lab\.sif"):
        ctk.build("/no/such/lab.sif")


def test_a_job_runs_the_file_where_it_is_and_leaves_it_alone(sim, lab_image):
    before = lab_image.stat().st_ctime_ns

    run = sim.finished()
    ctk.gc("sim", everything=True)

    assert ctk.status(run).state == "completed" and str(lab_image) in sim.container()[0]
    assert lab_image.stat().st_ctime_ns == before and not list(sim.root.rglob("*.sif"))
    assert not list(sim.folder.glob(f"{lab_image.name}?*"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [(replace_unnoticeably, "was changed after the run"), (Path.unlink, "is gone")],
)
def test_no_job_runs_another_image_under_the_same_name(sim, lab_image, change, reason):
    sim.finished()  # so that the digest is remembered
    run = sim.submit()
    change(lab_image)

    sim.run_job(run)

    assert ctk.status(run).state == "failed" and reason in ctk.status(run).reason
    for repeat in (ctk.rerun, ctk.resume):
        with pytest.raises(CtkError, match=f"Put that file back.* needs {sim.image.digest}"):
            repeat(run, force=True)
    assert len(sim.submitted) == 2

    shutil.copy(sim.folder / "image.sif", lab_image)
    sim.run_job(ctk.resume(run))
    assert ctk.status(run).state == "completed"


def test_a_file_is_hashed_again_only_after_it_was_touched(sim, lab_image, capsys):
    subprocess.run(["truncate", "--size=130M", lab_image], check=True)  # two blocks and a rest
    digest = f"sha256:{hashlib.sha256(lab_image.read_bytes()).hexdigest()}"
    image = sim.image.model_copy(update={"digest": digest, "size": 130 << 20})

    def is_hashed():
        in_place.check_unchanged(image, Cluster("sim"))
        return "Hashing" in capsys.readouterr().err

    assert is_hashed() and not is_hashed()
    lab_image.touch()
    assert is_hashed() and not is_hashed()
