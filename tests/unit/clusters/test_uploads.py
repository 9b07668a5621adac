"""Versions of `local:` datasets, sent by the real scripts to a folder on this machine."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest
from support.marks import only_in_full

from ctk.clusters import manifest, uploads
from ctk.clusters.host import Host
from ctk.common import file_changes
from ctk.common.errors import CtkError, UsageError
from ctk.jobs import datasets, script
from ctk.runs.launch import read_request

LARGE = random.Random(0).randbytes(3_500_000)
ODD_NAME = os.fsdecode(b"-a b\n\\c") + "é" * 60


class Cut(Exception):
    pass


class MeteredHost(Host):
    """Counts the calls and the bytes of file contents, and calls `before_write` with that count."""

    is_remote = True

    def __init__(self):
        super().__init__("sim")
        self.steps, self.sent = [], 0
        self.before_write = self.before_step = lambda _: None

    def call(self, script, step, *arguments, feed=None):
        self.steps.append(step)
        self.before_step(step)

        def metered(pipe):
            def write(pieces):
                for piece in pieces:
                    self.before_write(self.sent)
                    self.sent += len(piece)
                    pipe.write(piece)

            feed(SimpleNamespace(writelines=write))

        is_data = step in ("receive", "append")
        return super().call(script, step, *arguments, feed=metered if is_data else feed)


class Place:
    def __init__(self, root):
        self.root, self.host, self.name = PurePosixPath(root), MeteredHost(), "sim"
        self.datasets = root / "datasets"

    def resolve(self, source="d", kept=()):
        experiment, _ = read_request(["true"], {"data": [f"d=local:{source}"]})
        return datasets.resolve(experiment.options("sim"), experiment.project, self, kept)[0]

    def send(self, dataset):
        self.host.steps, self.host.sent = [], 0
        uploads.send(self.host, dataset.uploaded_from, dataset.upload_folder)
        return Path(dataset.path)

    def upload(self, source="d"):
        return self.send(self.resolve(source))

    def cut(self, dataset, *, after):
        def cut(sent):
            if sent > after:
                raise Cut

        self.host.before_write = cut
        with pytest.raises(Cut):
            self.send(dataset)
        self.host.before_write = lambda _: None

    def in_job(self, code):
        library = Path(script.__file__).with_name("lib")
        text = f"source {library}/stage.sh; set -o pipefail; root='{self.root}'; {code}"
        return subprocess.run(["bash", "-c", text], capture_output=True, text=True, check=False)


@pytest.fixture
def place(project, tmp_path):
    write({"d/large": LARGE, "d/sub/small": b"one", f"d/{ODD_NAME}": b"odd", "d/empty": b""})
    return Place(tmp_path / "the root")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.linux
def test_an_edit_makes_a_new_version_that_shares_the_unchanged_files(place):
    first, before = place.upload(), contents("d")
    write({"d/sub/small": b"two"})
    Path("d/empty").chmod(0o755)

    second = place.upload()

    assert (contents(first), contents(second)) == (before, contents("d"))
    assert (first / "large").samefile(second / "large") and place.host.sent < 5000
    assert os.access(second / "empty", os.X_OK) and not os.access(first / "empty", os.X_OK)
    assert {path.name for path in place.datasets.iterdir()} == {
        version.name + end for version in (first, second) for end in ("", ".manifest", ".claimed")
    }


@pytest.mark.linux
def test_a_version_that_is_there_takes_one_call_and_is_claimed_whatever_the_file_times(place):
    version = place.upload()
    Path(f"{version}.claimed").unlink()
    os.utime(version / "large", (1, 1))
    os.utime("d/large", (2, 2))

    assert place.upload() == version
    assert place.host.steps == ["check"] and Path(f"{version}.claimed").exists()


def test_only_changed_files_are_read_again_even_if_size_and_mtime_stay(place, monkeypatch):
    monkeypatch.setattr(file_changes, "had_settled", lambda *_, **__: True)
    first, status = place.resolve(), Path("d/sub/small").stat()
    while Path("d/sub/small").stat().st_ctime_ns == status.st_ctime_ns:
        write({"d/sub/small": b"two"})
        os.utime("d/sub/small", ns=(status.st_atime_ns, status.st_mtime_ns))
    read, read_blocks = [], manifest.read_blocks
    monkeypatch.setattr(manifest, "read_blocks", lambda *a: read.append(a[0]) or read_blocks(*a))

    assert place.resolve().path != first.path
    assert read == [str(Path("d/sub/small").absolute())]


@pytest.mark.linux
def test_renaming_sends_nothing_again(place):
    place.upload()
    Path("d").rename("e")
    Path("e/large").rename("e/sub/moved")

    assert contents(place.upload("e")) == contents("e") and place.host.sent < 5000


@pytest.mark.linux
def test_links_stay_links_unless_they_lead_out_and_can_be_staged(place, tmp_path, capsys):
    write({"outside/file": b"out"})
    inner = {"sub/relative": "../large", "folder": "sub", "sub/loop": ".."}
    others = {"absolute": Path("d/large").absolute(), "out": "../outside", "dangling": "nothing"}
    for name, target in (inner | others | {"self": "self"}).items():
        Path("d", name).symlink_to(target)
    os.link("d/large", "d/hard")

    version = place.upload()
    stage = f"private_dir={tmp_path}; need_room() {{ :; }}; copy_dataset staged '{version}'"
    stage += f" {tmp_path}/data/staged"
    (tmp_path / "data").mkdir()
    assert place.in_job(stage).returncode == 0

    assert place.host.sent < len(LARGE) + 20_000 and (version / "hard").samefile(version / "large")
    for copy in (version, tmp_path / "data/staged"):
        links = {name: str((copy / name).readlink()) for name in [*inner, "absolute"]}
        assert links == inner | {"absolute": "large"}
        assert not (copy / "out").is_symlink() and contents(copy / "out") == {"file": b"out"}
        assert not os.path.lexists(copy / "dangling")
    assert "dangling is neither a file nor a folder" in capsys.readouterr().err


@pytest.mark.parametrize("links", [{"d/up": ".."}, {"d/out": "../x", "x/y": "../y", "y/x": "../x"}])
def test_a_loop_outside_the_dataset_is_refused(place, links):
    for name, target in links.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(target)

    with pytest.raises(UsageError, match="links to a folder above itself"):
        place.resolve()


@pytest.mark.parametrize("source", ["unmounted", "d/empty"])
def test_an_empty_source_is_refused(place, source):
    Path("unmounted/folder").mkdir(parents=True)

    with pytest.raises(UsageError, match="is empty"):
        place.resolve(source)


@pytest.mark.linux
def test_a_cut_upload_is_invisible_and_goes_on_inside_the_file(place):
    dataset = place.resolve()
    place.cut(dataset, after=2_000_000)
    place.cut(dataset, after=1_000_000)
    assert not Path(dataset.path).exists() and len(list(place.datasets.glob("*.part*"))) == 1
    write({"d/sub/small": b"two"})

    assert contents(place.upload()) == contents("d")
    assert place.host.sent < 400_000 and not list(place.datasets.glob("*.part*"))


@pytest.mark.linux
def test_a_wrong_start_of_a_file_is_not_continued(place):
    dataset = place.resolve()
    place.cut(dataset, after=2_000_000)
    with next(place.datasets.glob("*.part*/files/large")).open("r+b") as file:
        file.write(b"wrong")

    assert contents(place.send(dataset)) == contents("d")


@pytest.mark.linux
@pytest.mark.parametrize("changed", [LARGE[:-1] + b"!", LARGE[:-1]], ids=["edited", "shortened"])
def test_a_source_that_changes_while_it_is_sent_gives_no_version(place, changed):
    dataset = place.resolve()
    place.host.before_step = lambda step: step == "receive" and write({"d/large": changed})
    with pytest.raises(CtkError, match="large changed while"):
        place.send(dataset)
    assert not Path(dataset.path).exists()

    place.host.before_step = lambda _: None
    write({"d/large": LARGE})
    assert contents(place.send(dataset)) == contents("d")


def test_a_source_that_changes_while_it_is_listed_is_refused(place, monkeypatch):
    read_blocks = manifest.read_blocks
    monkeypatch.setattr(
        manifest, "read_blocks", lambda *a: write({"d/new": b"new"}) or read_blocks(*a)
    )

    with pytest.raises(CtkError, match="new changed while"):
        place.resolve()


@pytest.mark.linux
def test_lost_files_are_named_by_the_job_and_sent_again_in_place(place, capsys):
    version = place.upload()
    check = f"bound=(other /etc) staged=(d '{version}' copy); check_uploads"
    assert place.in_job(check).returncode == 0
    inodes = [path.stat().st_ino for path in (version, version / "large")]
    shutil.rmtree(version / "sub")
    os.truncate(version / ODD_NAME, 1)

    job = place.in_job(check)
    place.upload()

    names = f"sub, {ODD_NAME.replace(chr(10), '?')}, sub/small"
    assert job.returncode == 1
    assert job.stderr == f"ctk: dataset 'd' was purged or damaged on the cluster: {names}\n"
    assert f"was purged or damaged on sim: {names}." in capsys.readouterr().err
    assert contents(version) == contents("d") and place.host.sent < 5000
    assert [path.stat().st_ino for path in (version, version / "large")] == inodes


@pytest.mark.linux
def test_a_truncated_manifest_is_noticed_and_costs_no_data(place):
    file = place.upload("d/large")
    check = f"bound=(d '{file}'); check_uploads"
    os.truncate(f"{file.parent}.manifest", 0)
    assert "its list of files" in place.in_job(check).stderr

    assert place.upload("d/large").read_bytes() == LARGE
    assert place.host.sent == 0 and place.in_job(check).returncode == 0


@pytest.mark.linux
def test_a_kept_version_needs_its_source_only_once_it_is_damaged(place):
    dataset = place.resolve()
    version = place.send(dataset)
    shutil.rmtree("d")
    assert place.resolve(kept=[dataset]) == dataset
    place.send(dataset)
    (version / "large").unlink()

    with pytest.raises(CtkError, match=r"sim: large\. .* is not on this machine.\nStart a new run"):
        place.send(dataset)
    write({"d/large": LARGE})
    with pytest.raises(CtkError, match="has changed since"):
        place.send(dataset)


@pytest.mark.linux
def test_files_are_copied_where_hard_links_are_refused(place, tmp_path, monkeypatch):
    first = place.upload()
    write({"d/twin": LARGE, "d/small twin": b"one"})
    tar = tmp_path / "bin/tar"  # only the tar that makes links has no -C
    write({tar: f'#!/bin/bash\n[[ $* == *-C* ]] && exec {shutil.which("tar")} "$@"'.encode()})
    tar.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tar.parent}:{os.environ['PATH']}")

    second = place.upload()

    assert contents(second) == contents("d") and place.host.sent < 10_000
    assert not (first / "large").samefile(second / "large")


@pytest.mark.full
def test_a_version_that_gc_removes_meanwhile_is_not_missed(place):
    first = place.upload()
    write({"d/sub/small": b"two"})
    place.host.before_step = lambda step: step == "link" and shutil.rmtree(first, True)

    assert contents(place.upload()) == contents("d")


@pytest.mark.linux
def test_a_copy_from_before_versions_gives_its_files_and_stays_as_it_is(place):
    new = place.resolve()
    old = Path(shutil.copytree("d", place.datasets / new.upload_folder.stem))
    write({old / "sub/small": b"old"})
    before = contents(old)

    assert place.send(new.model_copy(update={"path": str(old)})) == old and not place.host.steps
    assert contents(place.send(new)) == contents("d")
    assert contents(old) == before and place.host.sent < 5000


@pytest.mark.linux
@pytest.mark.parametrize("machines", ["same", *only_in_full("apart")])
def test_uploads_at_the_same_time_do_no_harm(place, tmp_path, machines):
    code = (
        "import sys, pathlib; from ctk.clusters import host, uploads\n"
        "uploads.send(host.Host('sim'), pathlib.Path('d').absolute(), pathlib.Path(sys.argv[1]))"
    )
    folder = place.resolve().upload_folder
    folders = [folder, folder if machines == "same" else folder.with_stem("0" * 16)]

    senders = [subprocess.Popen([sys.executable, "-c", code, each]) for each in folders]

    assert [sender.wait() for sender in senders] == [0, 0]
    assert [contents(each) for each in folders] == [contents("d")] * 2
    assert not list(place.datasets.glob("*.part*"))
