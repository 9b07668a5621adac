import json
from pathlib import Path

import pytest

from ctk.common import stored
from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.images import digests, garbage, sources, store
from ctk.images.embedded import Embedded
from ctk.images.recipes import lock, tested
from ctk.images.sif import header

FORMATS = Path(__file__).with_name("formats")


def add(folder, content, name, project=None, **facts):
    path = folder.write("new.sif", content)
    image = Image(name=name, digest=digests.of_file(path), path=path, size=len(content), **facts)
    return store.tag(store.add(path, image), name, project)


def test_a_name_belongs_to_its_project(folder):
    mine, theirs = (add(folder, owner, "model", Path("/", owner)) for owner in ("mine", "theirs"))
    assert store.find("model", Path("/mine")) == mine
    assert store.find(theirs.digest[:19]) == theirs
    with pytest.raises(UsageError, match="several projects"):
        store.find("model", Path("/third"))


def test_only_the_latest_of_each_kind_is_kept(folder):
    first, second = (add(folder, content, "model") for content in ("first", "second"))
    other = add(folder, "for another cluster", "model", cuda="12.6")
    assert {image.digest for image in store.images()} == {second.digest, other.digest}
    assert garbage.find([first.digest]) == []
    assert garbage.find() == [(first.path, 5, "superseded image")]
    garbage.discard(first.path)
    assert store.find(first.digest) is None


def test_a_damaged_record_hides_only_its_own_image(folder):
    good, bad = add(folder, "good", "good"), add(folder, "bad", "bad")
    bad.path.with_suffix(".json").write_text("{")
    assert store.images() == [good]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("pytorch", "recipe"),
        ("a.toml", "recipe"),
        ("gpu.Dockerfile", "dockerfile"),
        ("a.def", "definition"),
        ("a.sif", "sif"),
        ("docker://debian", "uri"),
        ("model", "stored"),
    ],
)
def test_kinds_of_source(folder, text, kind):
    add(folder, "image", "model")
    for name in ("a.toml", "gpu.Dockerfile", "a.def", "a.sif", "pytorch/__init__.py"):
        folder.write(name, "")
    assert sources.classify(folder.request(text)).kind == kind


@pytest.mark.parametrize(
    ("text", "advice"), [("pytorhc", "Did you mean 'pytorch'"), ("ubuntu:24.04", "docker://ubuntu")]
)
def test_an_unknown_source_gets_advice(folder, text, advice):
    with pytest.raises(UsageError, match=advice):
        sources.classify(folder.request(text))


def test_a_sif_that_is_cut_short_or_is_none_is_refused(folder):
    filesystem = bytes(20) + b"\6\0" + bytes(4074)
    whole = header.make(arch="aarch64", filesystem_bytes=4096, definition=b"") + filesystem
    contents = header.read(folder.write("a.sif", whole))
    assert (contents.arch, contents.compression) == ("aarch64", "zstd")
    for content, message in ((whole[:-1], "cut short"), (b"<html>" * 99, "not a SIF")):
        with pytest.raises(CtkError, match=message):
            header.read(folder.write("a.sif", content))


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("ctk-1.lock", lock.Lock),
        ("embedded-1.json", Embedded),
        ("entry-1.json", store.Entry),
        ("name-1.json", store.Pointer),
        ("tested-1.json", tested.PassedOn),
    ],
)
def test_stored_formats_open_whole(name, model):
    record = stored.load(model, FORMATS / name).model_dump(mode="json", exclude_unset=True)
    assert {"format": 1, **record} == json.loads((FORMATS / name).read_text())
