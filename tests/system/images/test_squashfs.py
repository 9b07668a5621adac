"""Joined filesystems, as the real tools read them."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.layout import SOFTWARE

from ctk.images.sif import packing, splicing, squashfs, squashtools

pytestmark = pytest.mark.usefixtures("real_tools")

NAMES = st.sampled_from(["a", "b", "B", "a b", "é", "x" * 255])
FILES = st.one_of(
    st.binary(max_size=20),
    st.sampled_from([bytes(300_000), b"text " * 60_000, bytes(range(256)) * 512]),
)
LINKS = st.sampled_from(["a", "/absent", "../" * 100])
TREES = st.dictionaries(
    NAMES,
    st.recursive(FILES | LINKS, lambda inner: st.dictionaries(NAMES, inner), max_leaves=8),
)


@pytest.fixture
def real_tools(testbed, monkeypatch):
    monkeypatch.setenv("PATH", f"{SOFTWARE}/apptainer/usual/bin:{os.environ['PATH']}")


def write(folder, tree):
    """A tree maps names to bytes (a file), text (a link's target) or another tree."""
    folder.mkdir()
    for name, node in tree.items():
        if isinstance(node, dict):
            write(folder / name, node)
        elif isinstance(node, str):
            (folder / name).symlink_to(node)
        else:
            (folder / name).write_bytes(node)


def read(path):
    if path.is_symlink():
        return str(os.readlink(path))  # noqa: PTH115 (Path would drop a final slash)
    return (
        {child.name: read(child) for child in path.iterdir()}
        if path.is_dir()
        else path.read_bytes()
    )


def overlay(lower, upper):
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {name: overlay(lower.get(name), node) for name, node in upper.items()}


def joined(folder, trees, compression="zstd"):
    inputs = [folder / f"{number}.squashfs" for number in range(len(trees))]
    for tree, file in zip(trees, inputs, strict=True):
        write(file.with_suffix(""), tree)
        squashtools.make(file.with_suffix(""), file, compression, *squashfs.INPUT_OPTIONS)
    splicing.write(folder / "joined", squashfs.join(inputs))
    return folder / "joined"


def unpacked(file):
    subprocess.run(["unsquashfs", "-quiet", "-dest", file.with_name("out"), file], check=True)
    return file.with_name("out")


@given(st.lists(TREES, min_size=1, max_size=3), st.sampled_from(packing.COMPRESSIONS))
def test_the_join_holds_each_tree_laid_over_the_ones_before(trees, compression):
    expected = {}
    for tree in trees:
        expected = overlay(expected, tree)
    with tempfile.TemporaryDirectory() as folder:
        assert read(unpacked(joined(Path(folder), trees, compression))) == expected


def test_a_whiteout_deletes_and_files_are_for_everybody(tmp_path):
    old_umask = os.umask(0o077)
    try:
        lower = {"d": {"gone": {"x": b""}, "kept": b"1"}}
        result = joined(tmp_path, [lower, {"d": {".wh.gone": b""}}])
    finally:
        os.umask(old_umask)
    tree = unpacked(result)
    assert read(tree) == {"d": {"kept": b"1"}}
    assert [(tree / name).stat().st_mode & 0o777 for name in ("d", "d/kept")] == [0o755, 0o644]


def test_a_small_input_more_leaves_the_start_of_the_join_as_it_was(tmp_path):
    large = {"d": {f"file{n}": b"" for n in range(2100)}, "large": os.urandom(4_200_000)}
    before = joined(tmp_path, [large]).read_bytes()
    (tmp_path / "after").mkdir()
    after = joined(tmp_path / "after", [large, {"d": {"new": b"1"}}]).read_bytes()
    assert before != after and before[:4_200_000] == after[:4_200_000]


@pytest.mark.parametrize("mount", [["squashfuse"], ["mount", "-t", "squashfs", "-o", "loop"]])
def test_a_folder_of_many_files_from_two_layers_can_be_mounted(tmp_path, mount):
    halves = [{f"file{n:05}": b"%d" % n for n in range(start, 6000, 2)} for start in (0, 1)]
    large = os.urandom(17_000_000)  # large enough to be spliced the quick way
    result = joined(tmp_path, [{"d": halves[0]}, {"d": halves[1], "large": large}])
    (tmp_path / "mounted").mkdir()
    script = '"$@" mounted && cp -r mounted copy; status=$?; umount mounted; exit $status'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *mount, result]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert read(tmp_path / "copy") == {"d": halves[0] | halves[1], "large": large}
