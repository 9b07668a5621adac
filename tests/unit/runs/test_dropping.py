"""Which earlier images are dropped, and how they come back. The builder and Slurm are stand-ins."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import ctk
from ctk.clusters import own_images
from ctk.clusters.cluster import Cluster
from ctk.common import paths, stored
from ctk.common.errors import CtkError
from ctk.common.image import Image
from ctk.common.project import Project
from ctk.common.target import Target
from ctk.images import build, digests, garbage, remainders, store
from ctk.images.recipes import builder
from ctk.images.request import Request
from ctk.runs import dropping, lookup, repeat

LAYER_BYTES = 1 << 18
FORMATS = Path(__file__).with_name("formats") / "dropping"


def layer(name):
    """Like a squashfs, it says where its data ends."""
    file = paths.cache_dir() / "layers" / name / "zstd.squashfs"
    if not file.exists():
        file.parent.mkdir(parents=True)
        content = bytearray(random.Random(name).randbytes(LAYER_BYTES))
        content[64:72] = (LAYER_BYTES - 100).to_bytes(8, "little")
        file.write_bytes(content)
    return file


def stand_in_builder(plan, name, compression):
    layers = [layer("base"), layer(f"package-{plan.env.get('V') or plan.package_inputs()}")]
    sif = paths.cache_dir() / "new.sif"
    data = b"".join(file.read_bytes() for file in layers)
    sif.write_bytes(bytes(8192) + data + bytes(LAYER_BYTES) + b"tables")
    facts = {"digest": digests.of_file(sif), "size": sif.stat().st_size}
    image = Image(name=name, path=sif, compression=compression, **facts)
    return store.add(sif, image, made_from=[file.parent for file in layers])


class User:
    def __init__(self, sim, root):
        self.sim, self.root, self.settings = sim, root, ""

    def request(self, source=None, **options):
        target = Target(compressions=("zstd",))
        return Request(source, Project.find(self.root), target, **options)

    def image(self, version, asked_by="run"):
        (self.root / "ctk.toml").write_text(f'{self.settings}\n[image.env]\nV = "{version}"\n')
        return build.build(self.request(asked_by=asked_by))

    def start(self, version, **options):
        self.sim.image = self.image(version)
        run = self.sim.submit(**options)
        dropping.finish()
        return run, self.sim.image

    def run(self, version):
        run, image = self.start(version)
        self.sim.run_job(run)
        return run, image

    def places(self, image):
        there = Path(Cluster("sim").image_path(image.digest))
        return [where for where, path in (("here", image.path), ("there", there)) if path.exists()]


BOTH = ["here", "there"]


@pytest.fixture
def user(sim, project, monkeypatch):
    monkeypatch.setattr(builder, "build", stand_in_builder)
    monkeypatch.setattr(repeat, "runtime_on", lambda _: sim.runtime)
    return User(sim, project)


@pytest.fixture
def calls(monkeypatch):
    """The names of the scripts that were run on the cluster."""
    names, host = [], type(Cluster("local").host)
    stream = host.stream

    def counted(self, script, *arguments, **options):
        names.append(script.path.stem)
        return stream(self, script, *arguments, **options)

    monkeypatch.setattr(host, "stream", counted)
    return names


def test_a_dropped_image_comes_back_for_a_rerun_and_goes_again(user):
    run, first = user.run(1)
    content = first.path.read_bytes()
    _, second = user.run(2)
    assert (user.places(first), user.places(second)) == ([], BOTH)
    assert sum(path.stat().st_size for path in remainders.files(first.digest)) < LAYER_BYTES / 10

    user.sim.run_job(ctk.rerun(run))
    assert Path(Cluster("sim").image_path(first.digest)).read_bytes() == content
    assert user.places(second) == BOTH
    user.start(3)
    assert user.places(first) == user.places(second) == []


def test_a_job_of_another_cluster_with_the_same_folder_keeps_its_image(user):
    _, first = user.run(1)
    user.sim.add_setup("true", name="twin")
    user.sim.set_queue(
        user.sim.submit(cluster="twin")
    )  # the first cluster's Slurm does not list it

    user.start(2, cluster="sim")

    assert "there" in user.places(first)


def test_going_back_restores_without_a_build(user, monkeypatch):
    (_, first), (_, second) = user.run(1), user.run(2)
    monkeypatch.delattr(builder, "build")
    assert user.start(1)[1].digest == first.digest
    assert (user.places(first), user.places(second)) == (BOTH, [])


def test_an_image_that_a_job_needs_goes_once_its_end_is_seen(user, calls):
    waiting, first = user.start(1)
    user.start(2)
    assert user.places(first) == ["there"]

    calls.clear()
    user.start(2, name="unchanged")
    ctk.status(waiting)
    assert "drop_images" not in calls and user.places(first) == ["there"]
    user.sim.run_job(waiting)
    ctk.status(waiting)
    assert user.places(first) == []


def test_a_command_that_goes_on_drops_meanwhile(user, monkeypatch):
    _, first = user.run(1)
    monkeypatch.setattr(dropping, "_SECONDS_FOR_THE_JOB_TO_START", 0)
    user.sim.image = user.image(2)
    user.sim.submit()
    dropping._timers.pop().join()
    assert user.places(first) == []


def test_an_image_that_was_never_queued_goes_too(user):
    refused = user.image(1)
    user.start(2)
    assert user.places(refused) == []


@pytest.mark.parametrize(
    "reason",
    ["built", "built later", "named", "by digest", "other project", "setting", "earlier release"],
)
def test_what_was_asked_for_stays_on_both_sides(user, reason):
    if reason == "built":
        user.image(1, asked_by="user")
    _, first = user.run(1)
    if reason == "built later":
        user.image(1, asked_by="user")
    elif reason == "named":
        build.build(user.request(first.digest, name="mine"))
    elif reason == "by digest":
        build.build(user.request(first.digest[:19], asked_by="run"))
    elif reason == "other project":
        (other := user.root.with_name("other")).mkdir()
        assert User(user.sim, other).image(1).digest == first.digest
    elif reason == "setting":
        user.settings = "keep_images = true"
    elif reason == "earlier release":
        first.path.with_suffix(".auto").unlink()
    user.start(2)
    assert user.places(first) == BOTH


@pytest.mark.parametrize("reason", ["was there", "shipped", "other laptop", "submission", "upload"])
def test_what_others_want_stays_on_the_cluster(user, reason):
    if reason == "was there":
        image = user.image(1)
        (user.sim.root / "images").mkdir()
        shutil.copy(image.path, user.sim.root / "images")
    run, first = user.run(1)
    there = Cluster("sim").image_path(first.digest)
    if reason == "shipped":
        own_images.keep(Cluster("sim"), first.digest)
    elif reason == "other laptop":
        record = Path(run.folder, "records/1/run.json")
        record.write_text(record.read_text().replace(paths.machine_id(), "another"))
    elif reason == "submission":
        Path(run.folder, "submitting").write_text("another-login-node 1\n")
    elif reason == "upload":
        Path(there.with_name(f"{'a' * 64}.{'b' * 12}.part")).touch()
    user.start(2)
    assert user.places(first) == ["there"]


def test_an_image_stays_while_another_ctk_uses_it(user):
    _, first = user.run(1)
    code = f"from ctk.images import store; store.find('{first.digest}'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        user.start(2)
        assert user.places(first) == BOTH
        other.communicate(b"\n")
    dropping.catch_up()
    assert user.places(first) == []


def test_a_local_job_keeps_its_image(user):
    run, first = user.run(1)
    record = lookup.find_cached(run)
    record.run.cluster = "local"  # and it is still pending
    record.save()
    user.start(2)
    assert user.places(first) == BOTH


def test_scripts_with_images_of_their_own_do_not_drop_each_other(user):
    images = []
    for package in ("six", "idna"):
        script = user.root / f"use_{package}.py"
        script.write_text(f'# /// script\n# dependencies = ["{package}"]\n# ///\n')
        user.sim.image = build.build(replace(user.request(asked_by="run"), script=script))
        user.sim.finished(script.name)
        dropping.finish()
        images.append(user.sim.image)
    assert images[0].digest != images[1].digest and user.places(images[0]) == BOTH


def damage(file):
    with file.open("r+b") as opened:
        opened.seek(LAYER_BYTES // 2)
        opened.write(b"other bytes")


@pytest.mark.parametrize("harm", [Path.unlink, damage])
def test_what_could_not_be_restored_is_not_dropped(user, harm):
    _, first = user.run(1)
    harm(layer("package-1"))
    user.start(2)
    assert user.places(first) == BOTH


def test_a_restored_image_must_have_its_digest(user):
    run, first = user.run(1)
    user.start(2)
    damage(layer("package-1"))
    with pytest.raises(CtkError, match="neither on sim nor on this machine"):
        ctk.rerun(run)
    assert user.places(first) == []


def test_a_failure_to_drop_is_no_error_and_is_made_up_for(user, monkeypatch):
    _, first = user.run(1)
    with monkeypatch.context() as patch:
        patch.setattr(dropping, "_DROP", replace(dropping._DROP, includes=()))  # so it fails
        user.run(2)
    assert user.places(first) == ["there"]
    user.start(3)
    assert user.places(first) == []


def test_gc_keeps_what_restores_a_runs_image_until_it_is_told_otherwise(user):
    (_, first), _ = user.run(1), user.run(2)
    ctk.list_runs()  # which finds that they have ended
    for _ in range(2):  # the second time, the image has been restored
        ctk.gc()
        assert not first.path.exists() and store.find(first.digest)
    garbage.discard(first.path, [first.digest])

    reasons = [item.why for item in ctk.gc(everything=True) if item.removed]
    assert f"what restores the dropped image {first.digest[:19]}" in reasons
    assert not (paths.cache_dir() / "layers/package-1").exists() and not store.find(first.digest)


def test_the_setting_is_checked(project):
    (project / "ctk.toml").write_text('keep_images = "no"')
    with pytest.raises(CtkError, match="keep_images"):
        Project.find()


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("images-1.json", own_images.OwnImages),
        ("made-1.auto", store.MadeByRun),
        ("remainder-1.json", remainders.Remainder),
    ],
)
def test_stored_formats_open_whole(name, model):
    record = stored.load(model, FORMATS / name).model_dump(mode="json", exclude_unset=True)
    assert {"format": 1, **record} == json.loads((FORMATS / name).read_text())
