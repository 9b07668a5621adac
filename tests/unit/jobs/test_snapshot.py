import os
import subprocess
import tarfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ctk import CtkError
from ctk.common import selection
from ctk.jobs import snapshot
from ctk.runs.launch import read_request


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def contents(layer):
    with tarfile.open(snapshot.layer_path(layer)) as archive:
        return {m.name: m.linkname or archive.extractfile(m).read().decode() for m in archive}


@pytest.mark.parametrize("with_git", [False, True])
def test_ignore_files_are_honoured(project, with_git):
    ignored = (
        ".env",
        "a.log",
        "sub/local",
        "data/x",
        "sub/b.csv",
        "env/lib",
        "env/pyvenv.cfg",
        "x.sif",
        "__pycache__/a",
    )
    kept = ("keep.log", "local", "b.csv", "sub/é f.py", "clone/inner.py")
    write(project, dict.fromkeys([*ignored, *kept], ""))
    lists = {".gitignore": ".env\n*.log\n!keep.log\n", "sub/.gitignore": "/local"}
    lists |= {".ctkignore": "\ufeffdata/\r\n", "sub/.ctkignore": "*.csv"}
    write(project, lists)
    for folder in (project, project / "clone") if with_git else ():
        subprocess.run(["git", "init", "-q", folder], check=True)

    assert set(selection.code_files(project)) == {"train.py", *kept, *lists}


def test_a_layer_holds_only_what_changed(project):
    write(project, {"same": "1", "edited": "1"})
    first = snapshot.take(project)
    (project / "same").touch()
    assert snapshot.take(project) == first

    before = (project / "edited").stat()
    write(project, {"edited": "2"})
    os.utime(project / "edited", ns=(before.st_atime_ns, before.st_mtime_ns))
    base, change = snapshot.take(project)

    assert [base] == first
    assert contents(change) == {"edited": "2"}


def unpacked(layers):
    return {name: text for layer in layers for name, text in contents(layer).items()}


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from(["1", "2", None]))))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_the_layers_hold_todays_files_and_none_that_was_deleted(project, edits):
    for edit in edits:
        for name, text in edit.items():
            (project / name).unlink(missing_ok=True)
            write(project, {name: text} if text else {})
        expected = {path.name: path.read_text() for path in project.iterdir()}
        assert unpacked(snapshot.take(project)) == expected


def test_deleting_a_new_file_keeps_the_layers_before_it(project):
    first = snapshot.take(project)
    write(project, {"token": "1"})
    snapshot.take(project)
    (project / "token").unlink()
    assert snapshot.take(project) == first


def test_an_env_file_is_not_code_under_any_name(project, tmp_path):
    write(project, {"a.env": "A=1", "b.env": "B=1", "../c.env": "C=1"})
    write(project, {"ctk.toml": '[clusters.other]\nenv_file = ["b.env"]'})
    (project / "link").symlink_to(tmp_path / "c.env")

    experiment, _ = read_request(["true"], {"env_file": ["a.env", "../c.env"]})

    assert unpacked(experiment.code_layers).keys() == {"train.py", "ctk.toml"}
    assert experiment.file_env == {"A": "1", "C": "1"}


def test_only_its_owner_can_enter_the_state_folder(project, tmp_path):
    (tmp_path / "ctk/state").mkdir(mode=0o755, parents=True)
    snapshot.take(project)
    assert (tmp_path / "ctk/state").stat().st_mode & 0o777 == 0o700


def test_a_folder_that_becomes_a_link_starts_a_new_base(project):
    write(project, {"a/file": "1", "b/file": "2"})
    snapshot.take(project)
    (project / "a/file").unlink()
    (project / "a").rmdir()
    (project / "a").symlink_to(project / "b")
    (project.parent / "outside.py").write_text("shared")
    (project / "shared.py").symlink_to("../outside.py")

    (layer,) = snapshot.take(project)

    assert contents(layer).items() >= {"a": "b", "b/file": "2", "shared.py": "shared"}.items()


def test_a_huge_snapshot_is_refused_naming_the_largest_files(project):
    with (project / "model.ckpt").open("wb") as file:
        file.truncate(20 * snapshot.MAX_BYTES)
    with pytest.raises(CtkError, match=r"(?s)10\.0 GB  model\.ckpt.*\.ctkignore"):
        snapshot.take(project)


def test_an_ignored_script_is_refused(project):
    write(project, {".gitignore": "train.py"})
    with pytest.raises(CtkError, match=r"train\.py is ignored"):
        snapshot.take(project, script=project / "train.py")
